package checks

import (
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func renders(facts Facts, hop model.Hop) (Finding, error) {
	_, err := facts.Future(hop)
	switch {
	case err == nil:
		return found(Pass, "kops %s accepts the spec at %s", facts.KopsVersion, hop.Version), nil
	// An outage or a missing permission says nothing about the spec.
	case fault.IsTransient(err), fault.KindOf(err) == fault.Usage, strings.Contains(err.Error(), "StatusCode: 403"):
		return Finding{}, err
	}
	return found(Fail, "the cluster cannot be rendered at %s: %v", hop.Version, err).withFix("Mend what kops names, with `%s`.", facts.kopsEdit("")), nil
}

func groupsRoll(facts Facts) (Finding, error) {
	groups, err := facts.Groups()
	var stuck problems
	for _, group := range groups {
		// kops has validated the settings.
		unavailable, _ := group.RollingUpdate.Unavailable(len(group.Instances))
		switch {
		case len(group.Instances) == 0:
		case !group.RollingUpdate.Replaces():
			stuck.add(Fail, run(facts.kopsEdit(group.Name, set("spec.rollingUpdate.drainAndTerminate", "true"))),
				"the group %s has drainAndTerminate off, so kops would leave its nodes as they are", group.Name)
		case surges(group.Group) && group.RollingUpdate.ForbidsSurge() && unavailable == 0:
			stuck.add(Fail, run(facts.kopsEdit(group.Name, set("spec.rollingUpdate.maxUnavailable", "1"))),
				"the group %s has both maxSurge and maxUnavailable at zero", group.Name)
		}
	}
	return stuck.or("kops will replace the nodes of every group"), err
}

// pendingChanges previews an update at the version that the cluster already has. That shows apart from the upgrade
// what an edit that nobody applied, or a newer kops, brings along.
func pendingChanges(facts Facts) (Finding, error) {
	view, err := facts.View()
	if err != nil {
		return Finding{}, err
	}
	versions := versionsIn(view)
	if len(versions) != 1 {
		return found(Pass, "the cluster is partway through an upgrade, so what is pending is part of this one"), nil
	}
	current := versions[0]
	if current.Minor < oldestKubernetes[facts.KopsVersion.Minor] {
		return found(Unknown, "kops %s no longer renders %s, so its own changes cannot be told from the upgrade's", facts.KopsVersion, current), nil
	}
	changes, err := facts.DryRunAt(current)
	if err != nil {
		return Finding{}, err
	}
	pending := slices.DeleteFunc(slices.Clone(changes), func(c model.Change) bool {
		if facts.Options.Mode != state.Direct {
			// On a cluster that terraform built, a direct update differs a little in all but these files.
			return c.Kind != model.Content || strings.HasPrefix(c.Address, "ManagedFile/nodeupconfig-")
		}
		// kops never reads a warm pool back, and makes deferred deletions only on request.
		return c.Kind == model.Deferred || slices.Equal(c.Fields, []string{"WarmPool"})
	})
	if len(pending) == 0 {
		return found(Pass, "nothing is pending at %s", current), nil
	}
	return found(Warn, "%s would be made even at %s, from edits that were never applied or from a newer kops", model.Count(len(pending), "change"), current).
		about(pending.Strings()).withFix("Review them: they go out with the upgrade."), nil
}
