package checks

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func awsCredentials(facts Facts) (Finding, error) {
	return JudgeCredentials(facts.Credentials(), facts.Estimate), nil
}

// JudgeCredentials compares how long credentials last with how long a run may take. It calls estimate only if it must.
func JudgeCredentials(credentials model.Credentials, estimate func() time.Duration) Finding {
	if !credentials.Temporary {
		return found(Pass, "the AWS credentials do not expire, or renew themselves")
	}
	needed := estimate()
	if credentials.Expires.IsZero() {
		return found(Warn, "the AWS session keys cannot be renewed and often last an hour, and the run may take %d minutes", int(needed.Minutes())).
			withFix("%s If you know when they end, set AWS_CREDENTIAL_EXPIRATION, and the run stops in time.", model.HowToRenew)
	}
	left := max(0, int(time.Until(credentials.Expires).Round(time.Minute).Minutes()))
	message := fmt.Sprintf("the AWS session keys expire in %s, and the run may take %d", model.Count(left, "minute"), int(needed.Minutes()))
	switch {
	case credentials.EndWithin(model.ExpiryMargin):
		return found(Fail, "%s", message).withFix(model.HowToRenew)
	case credentials.EndWithin(needed + model.ExpiryMargin):
		return found(Warn, "%s", message).withFix(model.HowToRenew)
	}
	return found(Pass, "%s", message)
}

// publishActions are called by kops's update or by terraform, and not by us.
var publishActions = []inspect.Action{inspect.CreateLaunchTemplateVersion, inspect.ModifyLaunchTemplate, inspect.UpdateGroup, inspect.RunInstances, inspect.PassRole}

func awsPermissions(facts Facts) (Finding, error) {
	groups, err := facts.Groups()
	if err != nil {
		return Finding{}, err
	}
	own, errHooks := growthNeeds(facts, groups)
	others := model.Where(slices.Concat(needsOf(groups, facts.Options), launchNeeds(facts, groups)), func(need inspect.Need) bool { return !hasNeed(own, need) })
	denials, err := facts.Denials(slices.Concat(others, own))
	if err = cmp.Or(err, errHooks); len(denials) == 0 && err != nil {
		return Finding{}, err
	}
	const fix = "Run with credentials that have the policies in docs/permissions.md."
	var denied problems
	for _, denial := range denials {
		result := Fail
		// A plan is often made with a read-only role, and terraform's provider may have a role of its own.
		isTerraforms := facts.Options.Mode == state.Terraform && slices.Contains(publishActions, denial.Action) && !hasNeed(own, denial.Need)
		if facts.PlanOnly || isTerraforms {
			result = Warn
		}
		denied.add(result, fix, "AWS would deny %s for %s: %s", denial.Action, denial.Group.Name, denial.Reason)
	}
	return denied.or("AWS would allow the calls that it can be asked about"), nil
}

// needsOf lets one group of each role stand for the rest, since IAM limits how fast it can be asked.
func needsOf(groups []model.GroupView, options state.Options) (needs []inspect.Need) {
	for _, role := range []model.Role{model.ControlPlane, model.Worker} {
		i := slices.IndexFunc(groups, func(g model.GroupView) bool { return g.Role == role && g.Exists && len(g.Instances) > 0 })
		if i < 0 {
			continue
		}
		group, actions := groups[i], []inspect.Action{inspect.TerminateInstances, inspect.DeregisterTargets}
		switch options.Mode {
		case state.Direct:
			actions = append(actions, inspect.CreateLaunchTemplateVersion, inspect.ModifyLaunchTemplate)
		case state.Terraform:
			actions = append(actions, inspect.CreateLaunchTemplateVersion, inspect.UpdateGroup)
		}
		if role == model.Worker && !group.RollingUpdate.ForbidsSurge() {
			actions = append(actions, inspect.CreateTags, inspect.DetachInstances)
		}
		if limits, _ := roller.LimitsFor(group, false, model.Parallel{}); role == model.Worker && limits.InPlace {
			actions = append(actions, inspect.TerminateInGroup)
		}
		for _, action := range actions {
			needs = append(needs, inspect.Need{Action: action, Group: group.Group, Instance: group.Instances[0].ID})
		}
	}
	putsBack := func(g model.GroupView) bool {
		return g.Goal.Restore != nil && slices.ContainsFunc(g.Instances, func(i model.Instance) bool { return i.State == model.Detached })
	}
	if i := slices.IndexFunc(groups, putsBack); i >= 0 {
		needs = append(needs, inspect.Need{Action: inspect.AttachInstances, Group: groups[i].Group})
	}
	return needs
}

// launchNeeds are terraform's. AWS lets a group name another template version only if the caller could launch that itself.
func launchNeeds(facts Facts, groups []model.GroupView) []inspect.Need {
	i := slices.IndexFunc(groups, func(g model.GroupView) bool { return g.Role == model.Worker && g.Exists })
	if i < 0 || !facts.publishing().RunsTerraform {
		return nil
	}
	needs := []inspect.Need{{Action: inspect.RunInstances, Group: groups[i].Group}}
	if future, _ := facts.Future(facts.lastHop()); future.WorkerRole != "" {
		needs = append(needs, inspect.Need{Action: inspect.PassRole, Group: groups[i].Group, Role: future.WorkerRole})
	}
	return needs
}

func hasNeed(needs []inspect.Need, wanted inspect.Need) bool {
	return slices.ContainsFunc(needs, func(need inspect.Need) bool {
		return need.Action == wanted.Action && need.Group.Name == wanted.Group.Name
	})
}

// growthNeeds are those of a worker group that is made larger for a moment: for its termination hook, or else for a load
// balancer's only target.
func growthNeeds(facts Facts, groups []model.GroupView) (needs []inspect.Need, err error) {
	for _, group := range groups {
		if group.Role != model.Worker || group.Karpenter || group.Goal.LeftOut || group.RollingUpdate.ForbidsSurge() || len(group.Instances) == 0 {
			continue
		}
		need := func(action inspect.Action) inspect.Need {
			return inspect.Need{Action: action, Group: group.Group, Instance: group.Instances[0].ID}
		}
		switch hooks, err := facts.TerminationHooks(group.Group); {
		case err != nil:
			return needs, err
		case len(hooks) > 0:
			return []inspect.Need{need(inspect.UpdateGroup), need(inspect.TerminateInGroup), need(inspect.AttachInstances)}, nil
		case group.LoadBalancers.Any() && len(group.Instances) == 1:
			needs = []inspect.Need{need(inspect.UpdateGroup), need(inspect.TerminateInGroup)}
		}
	}
	return needs, nil
}
