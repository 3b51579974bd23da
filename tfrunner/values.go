package tfrunner

import (
	"encoding/json"
	"reflect"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"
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

// changedFields names the attributes that an update changes. It leaves out those that terraform only computes anew.
func changedFields(change *tfjson.Change) []string {
	before, _ := change.Before.(map[string]any)
	after, _ := change.After.(map[string]any)
	var fields []string
	for name, value := range after {
		if !reflect.DeepEqual(before[name], value) {
			fields = append(fields, name)
		}
	}
	slices.Sort(fields)
	return fields
}

// isUnknown reports whether an attribute will be known only after the apply.
func isUnknown(change *tfjson.Change, attribute string) bool {
	unknown, _ := change.AfterUnknown.(map[string]any)
	return unknown[attribute] == true
}
