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
	upgrade, err := s.newRollback(ctx, last, request)
	if err != nil {
		return nil, nil, err
	}
	back, err := s.findWayBack(ctx, upgrade, last)
	if err != nil {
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
		plan.startedAt, plan.restore, plan.rejects = time.Now().UTC(), back.Restore, back.rejections()
		plan.Notices = append(back.notices(last, plan), plan.Notices...)
		if steps.AutoscalerHasNoGroups(last) {
			plan.Notices = append(plan.Notices, steps.NoGroupsUntilAnUpdate)
		}
	}
	return upgrade, plan, err
}

func (s Service) newRollback(ctx context.Context, last *state.Run, request Request) (*steps.Upgrade, error) {
	if last == nil {
		return nil, fault.New(fault.Usage, "%s has no recorded run to roll back", s.Cluster.Name).WithFix("Check --name and --state.")
	}
	// The way to the cluster is the last run's. What that was told to do is not.
	options := DefaultOptions()
	options.Mode, options.Terraform = last.Options.Mode, last.Options.Terraform
	options.LifecycleOverrides = last.Options.LifecycleOverrides
	options.APIServer, options.UseKubeconfig, options.Context = last.Options.APIServer, last.Options.UseKubeconfig, last.Options.Context
	request.Override(&options)
	upgrade, err := s.newUpgrade(ctx, options, request, last.Expected)
	if err != nil {
		return nil, err
	}
	upgrade.Kind = request.Kind
	upgrade.Recall(last)
	return upgrade, checkChoice(upgrade)
}

// takeOver ends an unfinished run, and gives the rollback what that had yet to put right.
func takeOver(rollback, unfinished *state.Run) {
	rollback.Losses, rollback.Swap = unfinished.Losses, unfinished.Swap
	rollback.Undo, rollback.TerraformCalls, rollback.Publishing = unfinished.Undo, unfinished.TerraformCalls, unfinished.Publishing
	unfinished.State, unfinished.EndedAt, unfinished.Stop, unfinished.Undo = state.Aborted, rollback.StartedAt, nil, nil
	unfinished.Paused = nil
	unfinished.Remarks = []string{"The rollback " + rollback.ID + " took its place."}
}

func (p *Plan) describeRollback(upgrade *steps.Upgrade, facts checks.Facts) {
	p.Notices = append(groupNotices(upgrade), "The control plane stays at "+p.To.String()+". Old workers that are still running are kept.",
		"The spec is not changed, so the next `kops update`, or a roll or upgrade with --retry, moves the workers forward again.")
	// A spec that cannot be rendered must not stand in the way.
	lines, _ := facts.SpecToRevert()
	p.Notices = slices.Concat(p.Notices, lines, karpenterNotices(upgrade, facts))
}

func isRolledBack(last *state.Run) bool {
	return last.Kind == state.KindRollback && last.State == state.Done
}
