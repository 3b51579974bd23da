package upgrade

import (
	"cmp"
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (p *Plan) describe(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, view model.View) {
	// A preview that failed is already among the findings.
	last := p.Hops[len(p.Hops)-1]
	p.Changes, _ = facts.Changes(last)
	future, errFuture := facts.Future(last)
	if published, err := facts.Published(); err == nil && errFuture == nil {
		p.Addons = addonPlans(published.Addons, future.Addons)
	}
	for _, group := range view.Groups {
		planned := GroupPlan{
			Name: group.Name, Role: group.Role, Instances: len(group.Instances), Versions: view.KubeletsOf(group),
			view: group,
		}
		if group.Role == model.Worker && group.Exists {
			// If AWS will not tell, the estimate goes by the group's own settings.
			hooks, _ := upgrade.Roller.Cloud.TerminationHooks(ctx, group.Group)
			planned.hasHooks = len(hooks) > 0
		}
		planned.Replacements, planned.Replaced = p.replacements(view, group)
		if from, to := group.CurrentImage(), future.Groups[group.Name].MachineImage; from != "" && to != "" && from != to {
			planned.Image = &ImageChange{From: from, To: to}
		}
		p.Groups = append(p.Groups, planned)
	}
	p.EstimatedMinutes = int(p.estimate(upgrade.Options.Parallel).Minutes())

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
	p.Notices = append(planNotices(upgrade, facts), p.parallelNotice(upgrade)...)
}

func (p *Plan) replacements(view model.View, group model.GroupView) (count int, names []string) {
	rolls := 0
	for _, hop := range p.Hops {
		if hop.Version != group.Config.Version && hop.Replaces(group.Group) {
			rolls++
		}
	}
	replaced := group.Instances
	if rolls == 0 && !slices.ContainsFunc(p.Changes, func(c model.Change) bool { return c.ChangesTemplateOf(group.Group) }) {
		replaced = view.Stale(group)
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
		if change.Name = image.Repository; i < len(now) {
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
