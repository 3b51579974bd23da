package tfrunner

import (
	"encoding/json"
	"fmt"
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
}

// valuesOf reads one side of a change. An attribute of another shape, or one not known yet, stays empty.
func valuesOf(side any) values {
	var read values
	if encoded, err := json.Marshal(side); err == nil {
		_ = json.Unmarshal(encoded, &read)
	}
	return read
}

// fieldsOf has the attributes on both sides of a change. The items of a list share one path, since sets have no order.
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
	return fields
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
		for key, child := range node {
			if child == "" && (strings.HasSuffix(path, "tags") || path == "tags_all") {
				child = "(empty)"
			}
			eachValue(strings.TrimPrefix(path+"."+key, "."), child, visit)
		}
	case []any:
		for _, child := range node {
			eachValue(path, child, visit)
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
			names = withValue(names, name)
		}
	}
	return names
}
