package inspect

import (
	"bytes"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/util/yaml"
)

// Tree is a YAML object. It has no type, so that it keeps the fields which only a later kops knows.
type Tree map[string]any

// TreeOf is nil for a value that is no object.
func TreeOf(value any) Tree {
	tree, _ := value.(map[string]any)
	return tree
}

// Section is nil if there is no object at that path.
func (t Tree) Section(path ...string) Tree {
	for _, key := range path {
		t = TreeOf(t[key])
	}
	return t
}

// Documents splits a cluster's stored spec. It has each group's by its name, and the cluster's by "".
func Documents(spec []byte) (map[string]Tree, error) {
	documents := map[string]Tree{}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(spec)); ; {
		var document Tree
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		switch name, _ := document.Section("metadata")["name"].(string); document["kind"] {
		case "Cluster":
			documents[""] = document
		case "InstanceGroup":
			documents[name] = document
		}
	}
}
