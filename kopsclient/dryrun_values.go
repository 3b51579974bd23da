package kopsclient

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// parseChange reads the two sides of a field in a dry run. Each is a list, a map, one value, or JSON. JSON gives a field for
// each of its own.
func parseChange(name, before, after string) map[string]verdict.Field {
	before, after = strings.TrimSpace(before), strings.TrimSpace(after)
	fields := map[string]verdict.Field{}
	for path, values := range parseSide(name, before) {
		fields[path] = verdict.Field{Before: values}
	}
	for path, values := range parseSide(name, after) {
		fields[path] = verdict.Field{Before: fields[path].Before, After: values}
	}
	// kops lists only what changes, and does not print every difference.
	if before == after {
		fields[name] = verdict.Field{Opaque: true}
	}
	return fields
}

// parseSide has the values by path, each in order.
func parseSide(name, side string) map[string][]string {
	var disks []map[string]json.RawMessage
	var object map[string]json.RawMessage
	values := map[string][]string{}
	addAll := func(prefix string, object map[string]json.RawMessage) {
		for key, value := range object {
			values[prefix+"."+key] = items(strings.ReplaceAll(strings.ReplaceAll(string(value), `","`, ", "), `"`, ""))
		}
	}
	switch {
	case json.Unmarshal([]byte(side), &disks) == nil && len(disks) > 0:
		for _, disk := range disks {
			addAll(name+"["+strings.Trim(string(disk["DeviceName"]), `"`)+"]", disk)
		}
	// That one is text to kops.
	case name != "EventPattern" && json.Unmarshal([]byte(side), &object) == nil && len(object) > 0:
		addAll(name, object)
	default:
		values[name] = items(side)
	}
	return values
}

// reference is how kops prints another task: by its name or its ID, or by both where it knows both.
var reference = regexp.MustCompile(`^(?:name:\S+ )?(?:id|name):(\S+)$`)

func items(side string) []string {
	values := strings.Split(strings.Trim(side, " []{}"), ", ")
	// Tags come in no fixed order, and one with an empty value ends in a space unless it is the last.
	for i, value := range values {
		values[i] = reference.ReplaceAllString(strings.TrimSpace(value), "$1")
	}
	slices.Sort(values)
	return model.Where(values, func(value string) bool { return !slices.Contains([]string{"", "<nil>", "null"}, value) })
}
