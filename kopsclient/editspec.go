package kopsclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// EditSpec has kops replace the documents that the edits are for, the cluster's first and in one write. `kops edit --set`
// cannot remove one key of a map, or replace a list.
func (c *Client) EditSpec(ctx context.Context, spec []byte, edits []model.SpecEdit) error {
	edited, err := editedDocuments(spec, edits)
	if err != nil {
		return err
	}
	file := filepath.Join(c.config.Scratch, "edited-spec.yaml")
	if err := os.WriteFile(file, edited, 0o600); err != nil {
		return err
	}
	defer func() { _ = os.Remove(file) }()
	err = c.write(ctx, "replace", "--filename="+file, "--name="+c.config.Cluster, "--state="+c.config.StateStore)
	if errors.Is(err, context.DeadlineExceeded) {
		return fault.Transient(fmt.Errorf("kops replace: %w", err))
	}
	return err
}

func editedDocuments(spec []byte, edits []model.SpecEdit) ([]byte, error) {
	documents, err := inspect.Documents(spec)
	if err != nil {
		return nil, err
	}
	var stream [][]byte
	for _, group := range inspect.SortedKeys(documents) {
		own := model.Where(edits, func(edit model.SpecEdit) bool { return edit.Group == group })
		for _, edit := range own {
			setField(documents[group].Section("spec"), edit.Path, edit.Value)
		}
		if len(own) == 0 {
			continue
		}
		text, err := yaml.Marshal(documents[group])
		if err != nil {
			return nil, err
		}
		stream = append(stream, text)
	}
	return bytes.Join(stream, []byte("\n---\n")), nil
}

func setField(node inspect.Tree, path []string, value json.RawMessage) {
	key := path[0]
	items, isList := node[key].([]any)
	switch {
	case len(path) == 1 && value == nil:
		delete(node, key)
	case len(path) == 1:
		node[key] = value
	case isList:
		if i := slices.IndexFunc(items, func(item any) bool { return inspect.TreeOf(item)["name"] == path[1] }); i >= 0 {
			setField(inspect.TreeOf(items[i]), path[2:], value)
		}
	default:
		if node[key] == nil {
			node[key] = map[string]any{}
		}
		setField(node.Section(key), path[1:], value)
	}
}
