package model

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// EtcdManifests are the static pods of a group's etcd members, by etcd cluster. A machine reads them as it boots, and
// neither its launch template nor its nodeupconfig changes with them.
type EtcdManifests map[string][]byte

// Digest is empty for a group that has none.
func (m EtcdManifests) Digest() string {
	if len(m) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, etcd := range slices.Sorted(maps.Keys(m)) {
		sum.Write([]byte(WithoutBookkeeping(string(m[etcd]))))
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

// EtcdKey is where kops publishes one, in the cluster's folder.
func (g Group) EtcdKey(etcd string) string { return "manifests/etcd/" + etcd + "-" + g.Name + ".yaml" }

// EtcdTask is kops's name for that file.
func (g Group) EtcdTask(etcd string) string { return "manifests-etcdmanager-" + etcd + "-" + g.Name }

// ChangesEtcdOf reports whether the change is to one of a group's EtcdManifests, in kops's spelling or terraform's.
func (c Change) ChangesEtcdOf(group Group) bool {
	asLabel := strings.NewReplacer(".", "-").Replace
	return c.Kind == Content && slices.ContainsFunc(group.Etcd, func(etcd string) bool {
		return strings.HasSuffix(asLabel(c.Address), asLabel(group.EtcdTask(etcd)))
	})
}

// BootedOtherEtcd reports whether an instance is known to run other EtcdManifests than its group has now.
func (g GroupView) BootedOtherEtcd(instance Instance) bool {
	booted, isKnown := g.Goal.BootedEtcd[instance.ID]
	// A rollback must not spread the very settings that it cannot take back.
	if restore := g.Goal.Restore; restore != nil && booted == restore.EtcdDigest {
		return false
	}
	return isKnown && booted != g.Config.Etcd.Digest()
}
