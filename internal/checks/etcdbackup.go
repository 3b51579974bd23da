package checks

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// etcdBackup blocks a run that puts etcd at risk. etcd-manager's backups cannot be turned off, so a healthy cluster has them.
func etcdBackup(facts Facts) (Finding, error) {
	published, err := facts.Published()
	if err != nil {
		return Finding{}, err
	}
	clusters := published.Completed.EtcdClusters
	const fix = "Find out why in /var/log/etcd.log on the control plane: a backup is the only way back from a lost quorum."
	var stale problems
	var unlisted error
	for _, etcd := range clusters {
		if etcd.Backups == nil {
			stale.add(Fail, fix, "etcd %s has no backup store", etcd.Name)
			continue
		}
		backups, err := facts.Backups(etcd.Backups.BackupStore)
		switch last := backups.Newest.Taken(); {
		// The store may be in another account. That is no sign of trouble, but too little for what cannot be undone.
		case err != nil && raisesEtcdMinor(facts, clusters):
			unknown := found(Unknown, "etcd moves to a new minor version for good, and the backups of %s cannot be listed: %v", etcd.Name, err).
				withFix("%s", cmp.Or(fault.FixOf(err), "Allow s3:ListBucket on the backup store, or look for a fresh backup yourself and add --skip-check etcd-backup."))
			unknown.essential = true
			return unknown.causedBy(err), nil
		case err != nil:
			unlisted = err
		case last.IsZero():
			stale.add(Fail, fix, "etcd %s has no backup in %s", etcd.Name, etcd.Backups.BackupStore)
		case time.Since(last) > backupIsFreshFor(etcd):
			stale.add(Fail, fix, "the last backup of etcd %s is from %s", etcd.Name, last.UTC().Format(time.RFC3339))
		}
	}
	if len(stale) == 0 && unlisted != nil {
		return Finding{}, unlisted
	}
	finding := stale.or("each etcd cluster has a fresh backup")
	if finding.Result == Fail && !replacesEtcdMachine(facts) && !raisesEtcdMinor(facts, clusters) {
		finding.Result = Warn
	}
	return finding, nil
}

func backupIsFreshFor(etcd v1alpha2.EtcdClusterSpec) time.Duration {
	// etcd-manager takes one every 15 minutes unless told otherwise.
	if etcd.Manager == nil || etcd.Manager.BackupInterval == nil {
		return time.Hour
	}
	return max(time.Hour, 2*etcd.Manager.BackupInterval.Duration)
}

// raisesEtcdMinor is false without a render, which the check "render" then blocks on.
func raisesEtcdMinor(facts Facts, published []v1alpha2.EtcdClusterSpec) bool {
	future, _ := facts.Future(facts.lastHop())
	return slices.ContainsFunc(published, func(etcd v1alpha2.EtcdClusterSpec) bool {
		now, _ := model.ParseVersion(etcd.Version)
		next, _ := future.EtcdVersion(etcd.Name)
		return next.Minor > now.Minor
	})
}

// replacesEtcdMachine is true unless every control-plane node is known to stay.
func replacesEtcdMachine(facts Facts) bool {
	view, err := facts.View()
	if err != nil || !slices.Equal(view.Kubelets(model.ControlPlane), []model.Version{facts.lastHop().Version}) {
		return true
	}
	// For a control plane that has the target already, an upgrade is a roll.
	facts.KeepsVersion = true
	staying := stayingNodes(facts)
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.MayHoldEtcd() }) {
		for _, instance := range group.Instances {
			if node, _ := view.NodeOf(instance); !staying[node.Name] {
				return true
			}
		}
	}
	return false
}
