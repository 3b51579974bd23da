package upgrade

import (
	"cmp"
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// isOtherEtcd reports whether a digest is known to differ from that of the manifests which a group ran then.
func (p *point) isOtherEtcd(group, digest string) bool {
	before := p.saved.Groups[group].EtcdDigest
	return before != "" && digest != before
}

// hasLeftOtherEtcd holds if the run was to change a group, and its manifests or a machine's are not what they were.
func (p *point) hasLeftOtherEtcd(group model.GroupView) bool {
	runsOther := func(instance model.Instance) bool { return p.isOtherEtcd(group.Name, group.EtcdOf(instance)) }
	return p.run.Targets[group.Name].IsNew && (p.isOtherEtcd(group.Name, group.Config.Etcd.Digest()) || slices.ContainsFunc(group.Instances, runsOther))
}

// hasTriedOtherEtcd holds if a group's manifests are not what they were, and one of its machines has booted them.
func (p *point) hasTriedOtherEtcd(group model.GroupView) bool {
	published := group.Config.Etcd.Digest()
	return p.isOtherEtcd(group.Name, published) && slices.ContainsFunc(group.Instances, func(i model.Instance) bool { return group.EtcdOf(i) == published })
}

func untriedEtcd() error {
	return fault.New(fault.Blocked, "the spec has settings of etcd that no member has tried, and a rollback must not bring them").
		WithFix("Revert spec.etcdClusters first. To go forward with them, use `kops-safe-upgrade roll`, or in an unfinished run `resume --accept-changes`.")
}

// checkEtcdSettings says beforehand what becomes of those. They follow the spec, and no saved file tells what that had.
func (p *point) checkEtcdSettings(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, plan *Plan) error {
	groups, errGroups := facts.Groups()
	lastKops, errKops := upgrade.Store.LastKopsVersion(ctx)
	// Another kops renders other manifests from the same settings.
	if err := cmp.Or(errGroups, errKops); err != nil || lastKops != upgrade.KopsVersion {
		return err
	}
	// A preview that failed is among the findings.
	future, _ := facts.Future(upgrade.Hops[len(upgrade.Hops)-1])
	stays := false
	for _, group := range groups {
		switch rendered := future.Groups[group.Name].Etcd.Digest(); {
		case rendered == "", !p.isOtherEtcd(group.Name, rendered):
		case rendered == group.Config.Etcd.Digest():
			stays = p.saved.Kops == lastKops
		default:
			return untriedEtcd()
		}
	}
	if !stays {
		return nil
	}
	if len(plan.Changes) == 0 && !slices.ContainsFunc(plan.Groups, func(g GroupPlan) bool { return g.Replacements > 0 }) {
		return fault.New(fault.Usage, "%s has changed nothing but etcd's settings, which follow the spec", titleOf(p.run)).WithFix("Revert spec.etcdClusters, and run this again.")
	}
	if !slices.ContainsFunc(groups, p.hasTriedOtherEtcd) {
		return untriedEtcd()
	}
	plan.Notices = append(plan.Notices, "ETCD'S SETTINGS STAY: they follow the spec, and are not what they were before that run. If they are at fault, revert spec.etcdClusters first.")
	return nil
}
