package checks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// firstSafeEtcd is the first 3.5 that repairs its list of members for 3.6, which otherwise brings removed members back.
// Source: the post "zombie_members_upgrade" in etcd-io/website, pull request 1095.
var firstSafeEtcd = model.Version{Major: 3, Minor: 5, Patch: 26}

// etcdMove is what one hop does to one etcd cluster.
type etcdMove struct {
	name           string
	now, next      model.Version
	before, future inspect.Config
}

func etcdVersion(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	before, errBefore := facts.Published()
	if i := slices.Index(facts.Hops, hop); i > 0 {
		before, errBefore = facts.future(facts.Hops[i-1])
	}
	if err := cmp.Or(errFuture, errBefore); err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, running := range before.Completed.EtcdClusters {
		now, _ := before.EtcdVersion(running.Name)
		next, stays := future.EtcdVersion(running.Name)
		if !stays {
			continue
		}
		if now.IsZero() || next.IsZero() || len(future.EtcdBinaries[running.Name]) == 0 {
			return Finding{}, errors.New("the versions of etcd " + running.Name + " cannot be read from kops's files")
		}
		move := etcdMove{name: running.Name, now: now, next: next, before: before, future: future}
		// What was published takes effect only once etcd-manager's leader has restarted. A backup shows what runs.
		if running.Backups != nil && hop == facts.Hops[0] {
			backups, _ := facts.Backups(running.Backups.BackupStore) // The check etcd-backup reports that error.
			if !backups.Version.IsZero() && backups.Version.Minor+1 < next.Minor {
				move.now = backups.Version
			}
		}
		move.judge(facts, &wrong)
	}
	return wrong.or("new control-plane nodes can run today's etcd"), nil
}

func (m etcdMove) judge(facts Facts, wrong *problems) {
	switch {
	// etcd-manager starts the version that wrote the data, and only then moves on.
	case !m.offers(m.future, m.now):
		wrong.add(Fail, "Move etcd to a version that both have with the kops that built the cluster, or use a later patch of this kops.",
			"etcd %s runs %s, which the manifest of kops %s lacks, so a new member could not start", m.name, m.now, facts.KopsVersion)
	// For these two, etcd-manager stops every member and copies the keys into a new cluster.
	case m.next.Minor < m.now.Minor:
		wrong.add(Fail, run(pinEtcd(facts, m.now)), "etcd %s would go back from %s to %s", m.name, m.now, m.next)
	case m.next.Minor > m.now.Minor+1:
		wrong.add(Fail, m.goByOneMinor(facts),
			"etcd %s would skip a minor version, from %s to %s, for which etcd-manager stops the whole cluster", m.name, m.now, m.next)
	case m.next.Minor > firstSafeEtcd.Minor && m.oldestBinaryToMove().Before(firstSafeEtcd):
		wrong.add(Fail, m.rollSafeEtcdFirst(facts),
			"etcd %s would move from %s to %s, which can leave it without a quorum unless it has run %s or a later 3.5", m.name, m.now, m.next, firstSafeEtcd)
	case m.next.Minor > m.now.Minor:
		wrong.add(Warn, "Have a fresh backup, or hold etcd back with `"+pinEtcd(facts, m.now)+"`.",
			"etcd %s moves from %s to %s, which cannot be undone", m.name, m.now, m.next)
	}
}

func (m etcdMove) offers(config inspect.Config, version model.Version) bool {
	return slices.Contains(config.EtcdBinaries[m.name], version.String())
}

// oldestBinaryToMove is the oldest that a member may really be running when etcd-manager moves it. A new machine first
// starts today's version with the binary of its own manifest. An old machine is moved only if it has the next version too.
func (m etcdMove) oldestBinaryToMove() model.Version {
	binaryIn := func(config inspect.Config) model.Version {
		linked, _ := model.ParseVersion(config.EtcdLinks[m.name][m.now.String()])
		return cmp.Or(linked, m.now)
	}
	if m.offers(m.before, m.next) && binaryIn(m.before).Before(binaryIn(m.future)) {
		return binaryIn(m.before)
	}
	return binaryIn(m.future)
}

// newestOf is zero if the future manifest has no patch of that minor version.
func (m etcdMove) newestOf(minor int) (newest model.Version) {
	for _, binary := range m.future.EtcdBinaries[m.name] {
		if version, _ := model.ParseVersion(binary); version.Minor == minor && newest.Before(version) {
			newest = version
		}
	}
	return newest
}

func (m etcdMove) goByOneMinor(facts Facts) string {
	between := m.newestOf(m.now.Minor + 1)
	if between.IsZero() {
		return fmt.Sprintf("First upgrade with a kops that has etcd %d.%d.", m.now.Major, m.now.Minor+1)
	}
	return run(pinEtcd(facts, between)) + " Take the next minor version of etcd in a later run."
}

// rollSafeEtcdFirst marks the nodes, because a new etcd version alone changes no launch template.
func (m etcdMove) rollSafeEtcdFirst(facts Facts) string {
	newest := m.newestOf(firstSafeEtcd.Minor)
	if newest.Before(firstSafeEtcd) {
		return fmt.Sprintf("Use a later kops, with etcd %s or a later 3.5. Or hold etcd back with `%s`.", firstSafeEtcd, pinEtcd(facts, newest))
	}
	return fmt.Sprintf("Roll etcd %s first: `%s`, `kubectl annotate nodes --selector node-role.kubernetes.io/control-plane kops.k8s.io/needs-update=`, "+
		"and `kops-safe-upgrade --to %s`. Then remove spec.etcdClusters[*].version again.", newest, pinEtcd(facts, newest), facts.Cluster.Version)
}

func pinEtcd(facts Facts, version model.Version) string {
	return facts.kopsEdit("", set("spec.etcdClusters[*].version", version.String()))
}
