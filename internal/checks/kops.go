package checks

import (
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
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
	return found(Fail, "the cluster cannot be rendered at %s: %v", hop.Version, err).withFix("Fix what kops names, with `%s`.", facts.kopsEdit("")).causedBy(err), nil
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
