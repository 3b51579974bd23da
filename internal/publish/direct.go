package publish

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// direct lets kops change AWS.
type direct struct{ *Publisher }

func (direct) Titles(phase model.Phase) (update, apply string) { return "publish " + whose(phase), "" }

func (direct) Apply(context.Context, *orchestrator.Session, model.Phase) error { return nil }

// RevertPhase is the second, since only a full update gives kops's cluster-autoscaler its node groups back.
func (direct) RevertPhase() model.Phase { return model.NodesPhase }

func (p direct) Preview(ctx context.Context, _ func(string, error)) (model.Changes, error) {
	return p.Kops.PreviewDryRun(ctx, p.Version)
}

func (p direct) Remaining(ctx context.Context, _ *orchestrator.Session) (model.Changes, error) {
	return p.Kops.DryRun(ctx, model.Scope{Phase: model.NodesPhase})
}

func (p direct) Update(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	scope, err := p.scopeOf(ctx, phase)
	if err != nil {
		return err
	}
	changes, err := p.Kops.DryRun(ctx, scope)
	if err != nil {
		return err
	}
	if err := p.approve(s, "kops's dry run", changes); err != nil {
		return err
	}
	// kops reads the spec again, and the dry run took time.
	if err := p.CheckUnchanged(ctx, s); err != nil {
		return err
	}
	err = p.publish(ctx, s, "Publishing "+whose(phase)+" with kops update", func(ctx context.Context) error {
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
