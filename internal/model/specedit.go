package model

import (
	"encoding/json"
	"strings"
)

// SpecEdit sets or removes one field of a spec.
type SpecEdit struct {
	// Group is "" for the cluster's own.
	Group string
	// Path is below "spec". In a list, it has an item's name.
	Path []string
	// Value is nil to remove the field. It may be secret.
	Value json.RawMessage
}

// SetInSpec is an edit to a text.
func SetInSpec(group, text string, path ...string) SpecEdit {
	value, _ := json.Marshal(text) // Any text can be.
	return SpecEdit{Group: group, Path: path, Value: value}
}

// EtcdVersionPath is where the spec pins an etcd cluster's version.
func EtcdVersionPath(cluster string) []string { return []string{"etcdClusters", cluster, "version"} }

// PinsEtcd reports whether that is the field which it sets.
func (e SpecEdit) PinsEtcd() bool { return e.Path[0] == "etcdClusters" && e.Value != nil }

// Field is its name.
func (e SpecEdit) Field() string { return "spec." + strings.Join(e.Path, ".") }
