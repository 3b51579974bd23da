package checks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func etcdMembers(facts Facts) (Finding, error) {
	members, err := facts.EtcdMembers()
	var wrong problems
	for _, text := range members.Down {
		wrong.add(Fail, "Repair etcd first, since etcd could lose quorum if another member is replaced. See /var/log/etcd.log on that node.", "%s", text)
	}
	for _, text := range members.Unreachable {
		wrong.add(Fail, "Allow pods/portforward in kube-system, as docs/permissions.md shows, or run from inside the VPC. "+
			"No control-plane node is replaced while the etcd members on another cannot be checked.", "%s", text)
	}
	return wrong.or("every etcd member answers its API server"), err
}

// firstSafeEtcd is the first 3.5 that repairs its list of members for 3.6, which otherwise brings removed members back.
// Source: the post "zombie_members_upgrade" in etcd-io/website, pull request 1095.
var firstSafeEtcd = model.Version{Major: 3, Minor: 5, Patch: 26}

// rollSafeEtcdFirst marks the nodes, because a new etcd version alone changes no launch template.
func rollSafeEtcdFirst(facts Facts, binaries []string) string {
	var newest model.Version
	for _, binary := range binaries {
		if version, _ := model.ParseVersion(binary); version.Series() == firstSafeEtcd.Series() && newest.Before(version) {
			newest = version
		}
	}
	if newest.Before(firstSafeEtcd) {
		return fmt.Sprintf("Use a later kops, with etcd %s or a later 3.5. Or hold etcd back with `%s`.",
			firstSafeEtcd, facts.kopsEdit("", set("spec.etcdClusters[*].version", newest.String())))
	}
	return fmt.Sprintf("Roll etcd %s first: `%s`, `kubectl annotate nodes --selector node-role.kubernetes.io/control-plane kops.k8s.io/needs-update=`, "+
		"and `kops-safe-upgrade --to %s`. Then remove spec.etcdClusters[*].version again.",
		newest, facts.kopsEdit("", set("spec.etcdClusters[*].version", newest.String())), facts.Cluster.Version)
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
		i := slices.IndexFunc(future.Completed.EtcdClusters, func(etcd v1alpha2.EtcdClusterSpec) bool { return etcd.Name == running.Name })
		if i < 0 {
			continue
		}
		now, errNow := model.ParseVersion(running.Version)
		next, errNext := model.ParseVersion(future.Completed.EtcdClusters[i].Version)
		binaries := future.EtcdBinaries[running.Name]
		if errNow != nil || errNext != nil || len(binaries) == 0 {
			return Finding{}, errors.New("the versions of etcd " + running.Name + " cannot be read from kops's files")
		}
		switch {
		// etcd-manager starts the version that wrote the data, and only then moves on.
		case !slices.Contains(binaries, now.String()):
			wrong.add(Fail, "Move etcd to a version that both have with the kops that built the cluster, or use a later patch of this kops.",
				"etcd %s runs %s, which the manifest of kops %s lacks, so a new member could not start", running.Name, now, facts.KopsVersion)
		case next.Minor < now.Minor:
			wrong.add(Fail, run(facts.kopsEdit("", set("spec.etcdClusters[*].version", now.String()))), "etcd %s would go back from %s to %s", running.Name, now, next)
		case next.Minor > firstSafeEtcd.Minor && now.Before(firstSafeEtcd):
			wrong.add(Fail, rollSafeEtcdFirst(facts, binaries),
				"etcd %s would move from %s to %s, which can leave it without a quorum unless it has run %s or a later 3.5", running.Name, now, next, firstSafeEtcd)
		case next.Minor > now.Minor:
			wrong.add(Warn, "Have a fresh backup, or hold etcd back with `"+facts.kopsEdit("", set("spec.etcdClusters[*].version", now.String()))+"`.",
				"etcd %s moves from %s to %s, which cannot be undone", running.Name, now, next)
		}
	}
	return wrong.or("new control-plane nodes can run today's etcd"), nil
}

func etcdBackup(facts Facts) (Finding, error) {
	published, err := facts.Published()
	if err != nil {
		return Finding{}, err
	}
	const fix = "Find out why in /var/log/etcd.log on the control plane: a backup is the only way back from a lost quorum."
	var stale problems
	for _, etcd := range published.Completed.EtcdClusters {
		if etcd.Backups == nil {
			stale.add(Warn, fix, "etcd %s has no backup store", etcd.Name)
			continue
		}
		// etcd-manager takes one every 15 minutes unless told otherwise.
		fresh := time.Hour
		if etcd.Manager != nil && etcd.Manager.BackupInterval != nil {
			fresh = max(fresh, 2*etcd.Manager.BackupInterval.Duration)
		}
		switch last, err := facts.LastBackup(etcd.Backups.BackupStore); {
		case err != nil:
			return Finding{}, err
		case last.IsZero():
			stale.add(Warn, fix, "etcd %s has no backup in %s", etcd.Name, etcd.Backups.BackupStore)
		case time.Since(last) > fresh:
			stale.add(Warn, fix, "the last backup of etcd %s is from %s", etcd.Name, last.UTC().Format(time.RFC3339))
		}
	}
	return stale.or("each etcd cluster has a fresh backup"), nil
}

func singleControlPlane(facts Facts) (Finding, error) {
	groups := facts.Cluster.GroupsOf(model.ControlPlane)
	if len(groups) == 1 {
		return found(Warn, "there is one control-plane node, so the API is down while it is replaced").about([]string{groups[0].Name}).
			withFix("Announce the outage; running pods are not affected."), nil
	}
	return found(Pass, "the control plane has %s", model.Count(len(groups), "node")), nil
}

func spotControlPlane(facts Facts) (Finding, error) {
	spec, err := facts.Spec()
	var spot problems
	for _, group := range facts.Cluster.GroupsOf(model.ControlPlane) {
		written := spec.Groups[group.Name]
		var onDemand []string
		if written.MaxPrice != nil {
			onDemand = append(onDemand, unset("spec.maxPrice"))
		}
		if mixed := written.MixedInstancesPolicy; mixed != nil && ptr.Deref(mixed.OnDemandBase, 0) == 0 && ptr.Deref(mixed.OnDemandAboveBase, 100) < 100 {
			onDemand = append(onDemand, set("spec.mixedInstancesPolicy.onDemandBase", "1"))
		}
		if onDemand != nil {
			spot.add(Warn, run(facts.kopsEdit(group.Name, onDemand...)),
				"the group %s runs on spot instances, which can be reclaimed while another member is down", group.Name)
		}
	}
	return spot.or("the control plane runs on demand"), err
}
