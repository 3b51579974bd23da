// Package specdiff compares two copies of a cluster's spec without showing values that may be secret.
package specdiff

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// Difference is one field that is not the same in both copies.
type Difference struct {
	// Object is "Cluster/NAME" or "InstanceGroup/NAME".
	Object string
	// Path is empty when the whole object came or went.
	Path           string
	Added, Removed bool
	before, after  string
}

func (d Difference) String() string {
	where := strings.TrimSpace(d.Object + " " + d.Path)
	switch {
	case d.Added:
		return where + " was added"
	case d.Removed:
		return where + " was removed"
	case d.before != "" && d.after != "":
		return fmt.Sprintf("%s changed from %s to %s", where, d.before, d.after)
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
		for _, path := range keysOfBoth(old[object], current[object]) {
			was, existed := old[object][path]
			is, exists := current[object][path]
			if was != is || existed != exists {
				differences = append(differences, Difference{object, path, !existed, !exists, was.shown, is.shown})
			}
		}
	}
	return differences, nil
}

func keysOfBoth[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// leaf is a scalar, and the form in which it may be shown: "" for none.
type leaf struct {
	value, shown string
}

// harmless are the text fields whose values may be shown. Others hold scripts, tokens and keys.
var harmless = []string{"kubernetesVersion", "image", "machineType", "version", "channel", "role"}

var bookkeeping = []string{"metadata.generation", "metadata.creationTimestamp"}

func flatten(stream []byte) (map[string]map[string]leaf, error) {
	objects := map[string]map[string]leaf{}
	for document := range bytes.SplitSeq(stream, []byte("\n---\n")) {
		var tree any
		if err := yaml.Unmarshal(document, &tree); err != nil {
			return nil, fmt.Errorf("comparing specs: %w", err)
		}
		leaves := map[string]leaf{}
		collect(leaves, "", tree)
		objects[leaves["kind"].value+"/"+leaves["metadata.name"].value] = leaves
	}
	return objects, nil
}

func collect(leaves map[string]leaf, path string, tree any) {
	if slices.Contains(bookkeeping, path) {
		return
	}
	switch node := tree.(type) {
	case nil:
	case map[string]any:
		// An empty object can be a choice in itself, as in `networking: {calico: {}}`.
		if len(node) == 0 {
			leaves[path] = leaf{value: "{}"}
		}
		for key, child := range node {
			collect(leaves, strings.TrimPrefix(path+"."+key, "."), child)
		}
	case []any:
		for i, child := range node {
			collect(leaves, fmt.Sprintf("%s[%d]", path, i), child)
		}
	case string:
		text := leaf{value: node}
		if slices.Contains(harmless, path[strings.LastIndex(path, ".")+1:]) {
			text.shown = fmt.Sprintf("%.100s", node)
		}
		leaves[path] = text
	default:
		leaves[path] = leaf{value: fmt.Sprint(node), shown: fmt.Sprint(node)}
	}
}
