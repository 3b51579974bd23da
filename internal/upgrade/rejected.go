package upgrade

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// maxRejected bounds the journal's list, from which the oldest go first.
const maxRejected = 1000

// rejection is empty if the run was to bring the group nothing.
func rejection(run *state.Run, group model.GroupView, before model.Boot) []state.Rejection {
	target := run.Targets[group.Name]
	if !target.IsNew || target.Rendered == "" {
		return nil
	}
	rejected := state.Rejection{Group: group.Name, Rendered: target.Rendered, Run: run.ID}
	if !group.HasTemplateOf(before) {
		rejected.Digest = group.Template.Digest
	}
	return []state.Rejection{rejected}
}

func reject(run *state.Run, rejected []state.Rejection) {
	for _, next := range rejected {
		if !slices.ContainsFunc(run.Rejected, matches(next.Group, next.Rendered)) {
			run.Rejected = append(run.Rejected, next)
		}
	}
	run.Rejected = run.Rejected[max(0, len(run.Rejected)-maxRejected):]
}

func matches(group, rendered string) func(state.Rejection) bool {
	return func(r state.Rejection) bool { return r.Group == group && r.Rendered == rendered }
}

// rejectAborted marks what a run was to bring. One that has only left-out groups to do is just closed.
func (s Service) rejectAborted(ctx context.Context, upgrade *steps.Upgrade, run *state.Run) error {
	if len(run.GroupsLeft) > 0 {
		return nil
	}
	// A control plane that is done stays, and has proved itself.
	stays := func(g model.Group) bool {
		return g.Goal.LeftOut || g.Role.ServesAPI() && steps.IsControlPlaneDone(run, run.To)
	}
	groups, err := upgrade.Groups(ctx, slices.DeleteFunc(slices.Clone(upgrade.Cluster.Groups), stays))
	if err != nil {
		return err
	}
	var saved steps.Saved
	if run.SavedBoots {
		// Without it, no template is known for the run's own.
		saved, _ = steps.ReadSaved(ctx, s.Journal, run.ID)
	}
	for _, group := range groups {
		before, isSaved := saved.Groups[group.Name]
		// A group that the run has created had nothing before.
		if _, wasThere := run.Baseline.Instances[group.Name]; !isSaved && (wasThere || group.Role != model.Worker || !run.SavedBoots) {
			before = group.Boot()
		}
		reject(run, rejection(run, group, before))
	}
	return nil
}

// describeRevisions notes what the run would bring to each group, and which of that has been taken back before.
func (p *Plan) describeRevisions(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, view model.View, rejected []state.Rejection) {
	future, _ := facts.Future(p.Hops[len(p.Hops)-1])
	// The notice is a courtesy: the snapshot step asks again, and does not pass over an error.
	running, _ := upgrade.Revisions().Running(ctx, view, rejected)
	p.targets, p.addons = map[string]state.Target{}, state.AddonsTarget{Rendered: addonsFingerprint(future)}
	for _, group := range view.Groups {
		isNew := group.Goal.LeftOut || p.bringsAnythingTo(group)
		p.targets[group.Name] = state.Target{Rendered: future.Groups[group.Name].Fingerprint, IsNew: isNew, IsHeld: group.Goal.Held}
		if group.Goal.LeftOut || !isNew {
			continue
		}
		if ran := running[group.Name]; len(ran) > 0 && ran[0].Config == nil {
			p.Notices = append(p.Notices, fmt.Sprintf("NO WAY BACK for %s: the nodeupconfig that its nodes run was overwritten, and the bucket has no earlier version.", group.Name))
		}
	}
	p.findTakenBack(upgrade.Cluster.Groups, rejected)
}

func (p *Plan) findTakenBack(groups []model.Group, rejected []state.Rejection) {
	for _, group := range model.Where(groups, func(g model.Group) bool { return !g.Goal.LeftOut }) {
		if target := p.targets[group.Name]; target.IsNew && slices.ContainsFunc(rejected, matches(group.Name, target.Rendered)) {
			p.TakenBack = append(p.TakenBack, group.Name)
		}
	}
	if len(p.TakenBack) > 0 {
		p.Notices = append(p.Notices, "TAKEN BACK BEFORE: "+p.describeTakenBack()+".")
	}
}

// bringsAnythingTo is false for a group whose nodes would only be replaced by their like, as for their age.
func (p *Plan) bringsAnythingTo(group model.GroupView) bool {
	isOutdated := func(instance model.Instance) bool {
		return instance.Digest != "" && instance.Digest != group.Template.Digest || !model.AdmitsType(group.Overrides, instance) || group.BootedOtherEtcd(instance)
	}
	isPending := func(c model.Change) bool {
		return c.IsOf(group.Group) && c.ChangesWhatBoots() || c.ChangesEtcdOf(group.Group)
	}
	return group.Config.Version != p.To || slices.ContainsFunc(p.Changes, isPending) || slices.ContainsFunc(group.Instances, isOutdated)
}

func (p *Plan) describeTakenBack() string {
	return "this would roll out again what a rollback or an abort has taken back, to " + model.Brief(p.TakenBack)
}

// refuseRetry is nil unless the plan repeats what was taken back.
func (p *Plan) refuseRetry() error {
	if len(p.TakenBack) == 0 {
		return nil
	}
	return fault.New(fault.Blocked, "%s", p.describeTakenBack()).WithFix("Correct the spec, or leave those groups out with --skip-group. To try the same again, add --retry.")
}

// carryRejections hands the list on to a run, less what that tries again, and what it goes on with because all of a group runs it.
func carryRejections(run, last *state.Run, plan *Plan) {
	run.Rejected = slices.DeleteFunc(slices.Clone(last.Rejected), func(r state.Rejection) bool {
		target := plan.targets[r.Group]
		return r.Rendered == target.Rendered && (!target.IsNew || slices.Contains(plan.TakenBack, r.Group))
	})
	reject(run, plan.rejects)
}
