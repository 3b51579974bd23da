package upgrade

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// prepareRollback plans one that undoes the last run, for the workers.
func (s Service) prepareRollback(ctx context.Context, last *state.Run, request Request) (*steps.Upgrade, *Plan, error) {
	source, err := s.rollbackSource(last)
	if err != nil {
		return nil, nil, err
	}
	saved, err := steps.ReadSaved(ctx, s.Journal, source)
	if err != nil {
		return nil, nil, err
	}
	// The way to the cluster is the last run's. What that was told to do is not.
	options := DefaultOptions()
	options.Mode, options.Terraform = last.Options.Mode, last.Options.Terraform
	options.APIServer, options.UseKubeconfig, options.Context = last.Options.APIServer, last.Options.UseKubeconfig, last.Options.Context
	request.Override(&options)
	upgrade, err := s.newUpgrade(ctx, options, request, last.Expected)
	if err != nil {
		return nil, nil, err
	}
	upgrade.Kind = state.KindRollback
	if err := checkChoice(upgrade); err != nil {
		return nil, nil, err
	}
	restore, err := s.groupsToRestore(ctx, upgrade, source, saved)
	if err != nil {
		return nil, nil, err
	}
	if err := upgrade.SetGoals(ctx, &state.Run{Restore: restore}); err != nil {
		return nil, nil, err
	}

	s.Log.Info("Checking whether the workers of " + s.Cluster.Name + " can go back. Nothing is written.")
	facts := upgrade.Facts(ctx)
	view, _ := facts.View()
	version, err := s.todaysVersion(view, "a rollback")
	if err != nil {
		return nil, nil, err
	}
	upgrade.Hops = []model.Hop{{Version: version, RollsWorkers: true}}
	request.mustRun = !last.Finished()
	plan, err := s.assess(ctx, upgrade, facts, version, request)
	if plan != nil {
		plan.startedAt, plan.restore = time.Now().UTC(), restore
		if steps.AutoscalerHasNoGroups(last) {
			plan.Notices = append(plan.Notices, steps.NoGroupsUntilAnUpdate)
		}
	}
	return upgrade, plan, err
}

// rollbackSource is the ID of the run that saved what the workers are to boot again.
func (s Service) rollbackSource(last *state.Run) (string, error) {
	switch {
	case last == nil:
		return "", fault.New(fault.Usage, "%s has no recorded run to roll back", s.Cluster.Name).WithFix("Check --name and --state.")
	case last.Kind == state.KindRollback:
		return last.Restore.Run, nil
	case !steps.ChangedWorkers(last) && !last.Finished():
		return "", fault.New(fault.Usage, "the unfinished %s has not changed the workers", last.Purpose()).WithFix("End it with `kops-safe-upgrade abort`.")
	case !last.SavedBoots:
		return "", fault.New(fault.Usage, "the last run did not save what the workers booted before it").
			WithFix("An earlier release began it, or it ended before its first change. To go back, revert the spec and run `kops-safe-upgrade roll`.")
	}
	return last.ID, nil
}

func (s Service) groupsToRestore(ctx context.Context, upgrade *steps.Upgrade, source string, saved steps.Saved) (state.Restore, error) {
	restore := state.Restore{Run: source}
	lastKops, err := upgrade.Store.LastKopsVersion(ctx)
	if err != nil {
		return restore, err
	}
	for _, group := range model.Where(s.Cluster.GroupsOf(model.Worker), func(g model.Group) bool { return steps.IsChosen(upgrade.Options, g) }) {
		switch boot, isSaved := saved.Groups[group.Name]; {
		case !isSaved && len(upgrade.Options.Groups) > 0:
			return restore, fault.New(fault.Usage, "the group %s was not there, or could not boot, before the run %s", group.Name, source).WithFix("Leave it out.")
		case !isSaved:
		case group.Karpenter && s.Cluster.HasGeneratedPools(upgrade.KopsVersion) && (boot.Addon == nil || saved.Kops != lastKops):
			return restore, fault.New(fault.Usage, "Karpenter's classes are in one addon with Karpenter itself, which a newer kops has changed").
				WithFix("Leave its groups out with --skip-group %s. To take those back, revert their spec and run `kops-safe-upgrade roll`.", group.Name)
		default:
			restore.Groups = append(restore.Groups, group.Name)
		}
	}
	if len(restore.Groups) == 0 {
		return restore, fault.New(fault.Usage, "no worker group is left to roll back").WithFix("Check --group and --skip-group.")
	}
	return restore, nil
}

// takeOver ends an unfinished run, and gives the rollback what that had yet to put right.
func takeOver(rollback, unfinished *state.Run) {
	rollback.Undo, rollback.TerraformCalls, rollback.Publishing = unfinished.Undo, unfinished.TerraformCalls, unfinished.Publishing
	unfinished.State, unfinished.EndedAt, unfinished.Stop, unfinished.Undo = state.Aborted, rollback.StartedAt, nil, nil
	unfinished.Paused = nil
	unfinished.Remarks = []string{"The rollback " + rollback.ID + " took its place."}
}

func (p *Plan) describeRollback(upgrade *steps.Upgrade, facts checks.Facts) {
	p.Notices = append(groupNotices(upgrade), "The control plane stays at "+p.To.String()+". Old workers that are still running are kept.",
		"The spec is not changed, so the next `kops update`, roll or upgrade moves the workers forward again.")
	// A spec that cannot be rendered must not stand in the way.
	lines, _ := facts.SpecToRevert()
	p.Notices = slices.Concat(p.Notices, lines, karpenterNotices(upgrade, facts))
}
