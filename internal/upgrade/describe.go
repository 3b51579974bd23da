package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (p *Plan) describe(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, view model.View) {
	p.describeGroups(ctx, upgrade, facts, view)
	p.EstimatedMinutes = int(p.estimate(upgrade.Options.Parallel).Minutes())
	p.describePause(upgrade, facts)
	if facts.TakesServersBack {
		p.describeServersBack(upgrade, facts)
		return
	}
	if facts.OnlyRestores {
		p.describeRollback(upgrade, facts)
		return
	}
	// A preview that failed is already among the findings.
	future, errFuture := facts.Future(p.Hops[len(p.Hops)-1])
	if published, err := facts.Published(); err == nil && errFuture == nil {
		p.Addons = addonPlans(published.Addons, future.Addons)
	}
	p.Settings, _ = facts.SettingChanges()
	p.Settings = append(inspect.UserDataEdits(view.Groups, future), p.Settings...)
	p.PointOfNoReturn, p.WayBack = wayBack(facts, view)
	p.Notices = slices.Concat(groupNotices(upgrade), planNotices(upgrade, facts), p.parallelNotice(upgrade))
}

// wayBack follows what abort does.
func wayBack(facts checks.Facts, view model.View) (pointOfNoReturn, way string) {
	next, servers := facts.Hops[0].Version, view.Kubelets(model.ControlPlane, model.APIServer)
	if len(servers) == 0 {
		return "", ""
	}
	const workersGoBack = "`kops-safe-upgrade rollback` takes the workers back"
	const serversGoBack = "`kops-safe-upgrade rollback --control-plane` takes the control plane back too"
	if facts.KeepsVersion {
		return "None for the nodes. What a newer kops does to addons stays.",
			"`kops-safe-upgrade abort` puts back what new instances boot, and " + workersGoBack + ", also after the roll has finished. " + serversGoBack + "."
	}
	afterwards := workersGoBack + ". " + serversGoBack + "."
	if facts.Hops[len(facts.Hops)-1].Version.Minor > servers[0].Minor {
		afterwards += " That goes one minor version at most, and only if the older API server takes the cluster's objects. " +
			"It keeps etcd's version, and cannot know what your operators have adapted to."
	}
	if !checks.KopsAccepts(facts.KopsVersion, servers[0]) {
		return fmt.Sprintf("When update-control-plane begins, since kops %s cannot publish %s again.", facts.KopsVersion, servers[0]),
			"Until then, `kops-safe-upgrade abort` puts the spec back. After that the control plane stays, and " + workersGoBack + "."
	}
	if !servers[len(servers)-1].Before(next) {
		return fmt.Sprintf("It has passed for `abort`: a control-plane node runs %s.", next), "`kops-safe-upgrade abort` ends the run, and leaves each node as it is. " + afterwards
	}
	return fmt.Sprintf("For `abort`, when the first control-plane node boots %s, in roll-control-plane.", next),
		fmt.Sprintf("Until then, `kops-safe-upgrade abort` puts the spec and the published configuration back at %s. After that, %s", servers[0], afterwards)
}

func (p *Plan) describeGroups(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, view model.View) {
	last := p.Hops[len(p.Hops)-1]
	p.Changes, _ = facts.Changes(last)
	future, _ := facts.Future(last)
	for _, group := range view.Groups {
		planned := GroupPlan{
			Name: group.Name, Role: group.Role, Instances: len(group.Instances), Versions: view.KubeletsOf(group),
			LeftOut: group.Goal.LeftOut, New: group.IsNew() && !group.Goal.Held, view: group,
		}
		image := future.Groups[group.Name].MachineImage
		if restore := group.Goal.Restore; restore != nil {
			image = restore.Image
		}
		if !planned.LeftOut {
			planned.To = group.Goal.VersionIn(last.Version)
		}
		if group.Role == model.Worker && group.Exists {
			// If AWS will not tell, the estimate goes by the group's own settings.
			hooks, _ := upgrade.Roller.Cloud.TerminationHooks(ctx, group.Group)
			planned.hasHooks = len(hooks) > 0
			planned.leavesServicesIn, _ = facts.DeregistrationDelay()
		}
		planned.Replacements, planned.Replaced = p.replacements(facts.Hops, view, group)
		if from, to := group.CurrentImage(), image; from != "" && to != "" && from != to && !group.Goal.Held {
			planned.Image = &ImageChange{From: from, To: to}
		}
		p.Groups = append(p.Groups, planned)
	}
}

func (p *Plan) describePause(upgrade *steps.Upgrade, facts checks.Facts) {
	if autoscalers, _ := facts.Autoscalers(); upgrade.Options.PauseAutoscalers != state.PauseNever {
		for _, autoscaler := range autoscalers {
			if autoscaler.Kind == model.ClusterAutoscaler {
				p.Paused = append(p.Paused, autoscaler.String())
			}
		}
		pools, _ := facts.Pools()
		for _, pool := range pools {
			p.Paused = append(p.Paused, pool.String())
		}
	}
}

func (p *Plan) replacements(hops []model.Hop, view model.View, group model.GroupView) (count int, names []string) {
	rolls := 0
	for _, hop := range hops {
		if hop.Version != group.Config.Version && hop.Replaces(group.Group) && group.Goal.Restore == nil {
			rolls++
		}
	}
	replaced := view.Replaced(group, rolls > 0 || slices.ContainsFunc(p.Changes, func(c model.Change) bool { return c.ChangesTemplateOf(group.Group) }))
	if slices.ContainsFunc(p.Changes, func(c model.Change) bool { return c.ChangesEtcdOf(group.Group) }) {
		replaced = model.Where(group.Instances, func(i model.Instance) bool { return slices.Contains(replaced, i) || !group.RunsRestoredEtcd(i) })
	}
	for _, instance := range replaced {
		node, _ := view.NodeOf(instance)
		names = append(names, cmp.Or(node.Name, instance.ID))
	}
	return max(rolls, 1) * len(replaced), names
}

func addonPlans(now, next []inspect.Addon) []AddonPlan {
	before := map[string]inspect.Addon{}
	for _, addon := range now {
		before[addon.Name] = addon
	}
	var plans []AddonPlan
	for _, addon := range next {
		old, exists := before[addon.Name]
		delete(before, addon.Name)
		if !exists {
			plans = append(plans, AddonPlan{Name: addon.Name, Action: "add", Images: imageChanges(nil, addon.Images)})
		} else if old.Hash != addon.Hash {
			plans = append(plans, AddonPlan{Name: addon.Name, Action: "update", Images: imageChanges(old.Images, addon.Images)})
		}
	}
	for _, name := range inspect.SortedKeys(before) {
		plans = append(plans, AddonPlan{Name: name, Action: "drop"})
	}
	return plans
}

// imageChanges goes by tags, since kops looks digests up anew at each render.
func imageChanges(now, next []string) []ImageChange {
	byName := map[string]ImageChange{}
	for i, reference := range slices.Concat(now, next) {
		image := model.ParseImage(reference)
		change := byName[image.Repository]
		change.Name = image.Repository
		if i < len(now) {
			change.From = cmp.Or(image.Tag, image.Digest)
		} else {
			change.To = cmp.Or(image.Tag, image.Digest)
		}
		byName[image.Repository] = change
	}
	var changes []ImageChange
	for _, name := range inspect.SortedKeys(byName) {
		if change := byName[name]; change.From != change.To {
			changes = append(changes, change)
		}
	}
	return changes
}
