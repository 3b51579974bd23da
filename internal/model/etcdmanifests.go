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

// EtcdOf is the digest of the EtcdManifests that an instance has booted. One that no run has seen goes by its age.
func (g GroupView) EtcdOf(instance Instance) string {
	if booted, isSeen := g.Goal.BootedEtcd[instance.ID]; isSeen {
		return booted
	}
	if g.Goal.LastEtcd != "" && instance.LaunchedAt.Before(g.Config.EtcdWritten) {
		return g.Goal.LastEtcd
	}
	return g.Config.Etcd.Digest()
}

// RunsRestoredEtcd holds for an instance that has the EtcdManifests from before the run that is being taken back.
func (g GroupView) RunsRestoredEtcd(instance Instance) bool {
	return g.Goal.Restore != nil && g.EtcdOf(instance) == g.Goal.Restore.EtcdDigest
}

// BootedOtherEtcd reports whether an instance is outdated by its group's EtcdManifests. A rollback must not spread the
// very settings that it has been unable to take back.
func (g GroupView) BootedOtherEtcd(instance Instance) bool {
	return g.EtcdOf(instance) != g.Config.Etcd.Digest() && !g.RunsRestoredEtcd(instance)
}
