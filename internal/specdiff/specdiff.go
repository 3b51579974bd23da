// Package specdiff compares kops's specs and configurations without showing values that may be secret.
package specdiff

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Difference is one field that is not the same in both copies.
type Difference struct {
	// Object is "Cluster/NAME" or "InstanceGroup/NAME".
	Object string
	// Path is empty when the whole object came or went.
	Path           string
	Added, Removed bool
	Before, After  Setting
}

func (d Difference) String() string {
	where := strings.TrimSpace(d.Object + " " + d.Path)
	switch {
	case d.Added:
		return where + " was added"
	case d.Removed:
		return where + " was removed"
	case !d.Before.Secret && !d.After.Secret:
		return fmt.Sprintf("%s changed from %s to %s", where, d.Before, d.After)
	}
	return where + " changed"
}

// Compare reads two YAML streams of kops objects. Layout, order and kops's own bookkeeping make no difference.
func Compare(before, after []byte) ([]Difference, error) {
	old, err := flatten(before)
	if err != nil {
		return nil, err
	}
	current, err := flatten(after)
	if err != nil {
		return nil, err
	}
	var differences []Difference
	for _, object := range keysOfBoth(old, current) {
		if old[object] == nil || current[object] == nil {
			differences = append(differences, Difference{Object: object, Added: old[object] == nil, Removed: current[object] == nil})
			continue
		}
		for _, difference := range Diff(old[object], current[object]) {
			difference.Object = object
			differences = append(differences, difference)
		}
	}
	return differences, nil
}

// Diff compares the settings of one object.
func Diff(before, after Settings) (differences []Difference) {
	for _, path := range keysOfBoth(before, after) {
		was, existed := before[path]
		is, exists := after[path]
		if !was.Equal(is) {
			differences = append(differences, Difference{Path: path, Added: !existed, Removed: !exists, Before: was, After: is})
		}
	}
	return differences
}

func keysOfBoth[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func flatten(stream []byte) (map[string]Settings, error) {
	objects := map[string]Settings{}
	for document := range bytes.SplitSeq(stream, []byte("\n---\n")) {
		settings, err := Read(document)
		if err != nil {
			return nil, fmt.Errorf("comparing specs: %w", err)
		}
		delete(settings, "metadata.generation")
		delete(settings, "metadata.creationTimestamp")
		objects[settings["kind"].String()+"/"+settings["metadata.name"].String()] = settings
	}
	return objects, nil
}
