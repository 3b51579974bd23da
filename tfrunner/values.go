package tfrunner

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// values are the attributes that the guard looks at, of any resource.
type values struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	Content  string `json:"content"`
	UserData string `json:"user_data"`
	Policy   string `json:"policy"`
}

// valuesOf reads one side of a change. An attribute of another shape, or one not known yet, stays empty.
func valuesOf(side any) values {
	var read values
	if encoded, err := json.Marshal(side); err == nil {
		_ = json.Unmarshal(encoded, &read)
	}
	return read
}

// fieldsOf has the attributes on both sides of a change. The items of a list share one path, since sets have no order,
// except for disks.
func fieldsOf(change *tfjson.Change) map[string]verdict.Field {
	fields := map[string]verdict.Field{}
	collect := func(side any, add func(field *verdict.Field, value string)) {
		eachValue("", side, func(path, value string) {
			field := fields[path]
			add(&field, value)
			fields[path] = field
		})
	}
	collect(change.Before, func(field *verdict.Field, value string) { field.Before = withValue(field.Before, value) })
	collect(change.After, func(field *verdict.Field, value string) { field.After = withValue(field.After, value) })
	collect(change.AfterUnknown, func(field *verdict.Field, _ string) { field.Opaque = true })
	// Where a tag is empty, as some of kops's are, the provider works tags_all out only when it applies. tags shows the change.
	if fields["tags_all"].Opaque {
		maps.DeleteFunc(fields, func(path string, _ verdict.Field) bool { return strings.HasPrefix(path, "tags_all") })
	}
	for _, marks := range []any{change.BeforeSensitive, change.AfterSensitive} {
		eachValue("", marks, func(marked, _ string) { hide(fields, marked) })
	}
	return fields
}

// hide marks as secret all that is under a path. Disks cannot be told apart there, and so are hidden together.
func hide(fields map[string]verdict.Field, marked string) {
	marked, _, _ = strings.Cut(marked, "[")
	for path, field := range fields {
		if strings.HasPrefix(path, marked) {
			field.Secret = true
			fields[path] = field
		}
	}
}

// withActions has the actions of an IAM policy in place of its text.
func withActions(fields map[string]verdict.Field, before, after values) map[string]verdict.Field {
	policy, isThere := fields["policy"]
	if !isThere {
		return fields
	}
	actions := verdict.Field{Before: verdict.ActionsIn(before.Policy), After: verdict.ActionsIn(after.Policy), Secret: policy.Secret, Document: after.Policy}
	actions.Opaque = policy.Changes() && !actions.Changes()
	fields = maps.Clone(fields)
	fields["policy"] = actions
	return fields
}

// diskPath tells the items of block_device_mappings apart. kops lists the root volume first. It returns "" for an
// instance store, which comes and goes with the machine type.
func diskPath(path string, index int, disk any) string {
	attributes, _ := disk.(map[string]any)
	name, _ := attributes["device_name"].(string)
	switch store, _ := attributes["virtual_name"].(string); {
	case store != "":
		return ""
	case index == 0:
		return path + verdict.RootDevice
	}
	return path + "[" + name + "]"
}

func withValue(values []string, value string) []string {
	if i, found := slices.BinarySearch(values, value); !found {
		return slices.Insert(values, i, value)
	}
	return values
}

// eachValue skips zero values, which the AWS provider does not tell from null. A tag may be empty and still count.
func eachValue(path string, tree any, visit func(path, value string)) {
	switch node := tree.(type) {
	case nil:
	case map[string]any:
		if key, isTag := node["key"].(string); isTag && path == "tag" {
			visit(path, fmt.Sprintf("%s: %v", key, node["value"]))
			return
		}
		for key, child := range node {
			if child == "" && (strings.HasSuffix(path, "tags") || path == "tags_all") {
				child = "(empty)"
			}
			eachValue(strings.TrimPrefix(path+"."+key, "."), child, visit)
		}
	case []any:
		for i, child := range node {
			if path != "block_device_mappings" {
				eachValue(path, child, visit)
			} else if disk := diskPath(path, i, child); disk != "" {
				eachValue(disk, child, visit)
			}
		}
	default:
		if value := fmt.Sprint(node); !slices.Contains([]string{"", "0", "false"}, value) {
			visit(path, value)
		}
	}
}

// changedAttributes names those at the top level. It leaves out what terraform only computes anew.
func changedAttributes(fields map[string]verdict.Field) (names []string) {
	for path, field := range fields {
		if name, _, isNested := strings.Cut(path, "."); field.Changes() && (isNested || !field.Opaque) {
			name, _, _ = strings.Cut(name, "[")
			names = withValue(names, name)
		}
	}
	return names
}
