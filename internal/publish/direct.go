package publish

import (
	"context"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// direct lets kops change AWS.
type direct struct{ *Publisher }

func (direct) Titles(phase model.Phase) (update, apply string) {
	return "publish " + configurationOf(phase), ""
}

func (direct) Apply(context.Context, *orchestrator.Session, model.Phase) error { return nil }

// RevertPhase is the second where only a full update gives kops's cluster-autoscaler its node groups back.
func (p direct) RevertPhase() model.Phase {
	if p.CanHoldGroups() {
		return model.ControlPlanePhase
	}
	return model.NodesPhase
}

func (p direct) Preview(ctx context.Context, _ func(string, error)) (model.Changes, error) {
	if p.restores() {
		return p.restoreChanges(ctx)
	}
	changes, err := p.Kops.PreviewDryRun(ctx, p.Version)
	return workersPolicy(p).judge(ctx, p.withoutHeld(changes), err)
}

func (p direct) Remaining(ctx context.Context, _ *orchestrator.Session) (model.Changes, error) {
	if p.restores() {
		return p.restoreChanges(ctx)
	}
	return p.dryRun(ctx, p.workersScope())
}

func (p direct) dryRun(ctx context.Context, scope model.Scope) (model.Changes, error) {
	changes, err := p.Kops.DryRun(ctx, scope)
	return workersPolicy(p).judge(ctx, changes, err)
}

func (p direct) Update(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	if p.restores() {
		return p.restore(ctx, s, phase)
	}
	scope, err := p.scopeOf(ctx, phase)
	if err != nil {
		return err
	}
	changes, err := p.dryRun(ctx, scope)
	if err != nil {
		return err
	}
	if phase == model.ControlPlanePhase && p.DropsNodeGroups() {
		if skipped, err := p.skipIfOnlyWorkersChange(ctx, s, changes); err != nil || skipped {
			return err
		}
	}
	if err := p.Approvals.approve(s, "kops's dry run", changes); err != nil {
		return err
	}
	// kops reads the spec again, and the dry run took time.
	if err := p.CheckUnchanged(ctx, s); err != nil {
		return err
	}
	err = p.publish(ctx, s, "Publishing "+configurationOf(phase)+" with kops update", func(ctx context.Context) error {
		return p.Kops.Update(ctx, scope)
	})
	if err == nil {
		err = p.confirmPinned(ctx, scope)
	}
	if err != nil {
		return err
	}
	return p.Confirm(ctx, s, phase)
}

// skipIfOnlyWorkersChange spares cluster-autoscaler its node groups when the first phase has nothing to do.
func (p direct) skipIfOnlyWorkersChange(ctx context.Context, s *orchestrator.Session, changes model.Changes) (bool, error) {
	missing, err := p.Unpublished(ctx, model.ControlPlanePhase)
	if err != nil {
		return false, err
	}
	skip := missing == "" && !p.needsFirstPhase(s.Run(), changes) && !s.Run().Publishing && p.RollsWorkers
	err = s.Record(func(run *state.Run) { run.KeptNodeGroups = skip })
	if err != nil || !skip {
		return false, err
	}
	s.Log().Info("The control plane needs no update, so all changes are published in the workers' update.")
	return true, p.Confirm(ctx, s, model.ControlPlanePhase)
}

// needsFirstPhase reports whether the changes cannot wait for the workers' update. etcd's manifests reach a node without a
// change to its launch template, and the run does not get past an addon that is broken.
func (p *Publisher) needsFirstPhase(run *state.Run, changes model.Changes) bool {
	return run.Addons.IsCorrected || slices.ContainsFunc(changes, func(c model.Change) bool {
		return strings.Contains(c.Address, "etcd") || slices.ContainsFunc(p.groupsOf(model.ControlPlanePhase), c.ChangesTemplateOf)
	})
}
