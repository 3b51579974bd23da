package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// maxPasses bounds how often nodes that turn stale again are replaced.
const maxPasses = 3

func (h hop) workersAreRolled(ctx context.Context, _ *state.Run) (bool, error) {
	view, err := h.reader().View(ctx, h.Cluster.Groups)
	return h.isRolled(view), err
}

func (h hop) isRolled(view model.View) bool {
	return len(view.GroupsWith(model.View.Stale)) == 0 && len(view.Drifted(h.Version)) == 0
}

// rollNodes turns scale-up back on first: in a full cluster, evicted pods need new nodes.
func (h hop) rollNodes(ctx context.Context, s *orchestrator.Session) error {
	hold := h.control(s).HoldScaleDown
	if h.Options.PauseAutoscalers == state.PauseNever {
		hold = func(context.Context) error { return nil }
	}
	if err := hold(ctx); err != nil {
		return err
	}
	if err := h.control(s).ResumeScaleUp(ctx); err != nil {
		return err
	}
	return s.Alongside(ctx, hold, func(ctx context.Context) error { return h.rollUntilFresh(ctx, s) })
}

func (h hop) rollUntilFresh(ctx context.Context, s *orchestrator.Session) error {
	if err := h.catchUpHooks(ctx, s); err != nil {
		return err
	}
	engine := h.engine(s, idRollNodes)
	for pass := 0; ; pass++ {
		if err := h.settleAddons(ctx, s); err != nil {
			return err
		}
		view, err := engine.View(ctx)
		if err != nil || h.isRolled(view) {
			return err
		}
		if pass == maxPasses {
			return fault.New(fault.Failed, "nodes keep becoming outdated, and were replaced %d times", maxPasses).
				WithFix("Find what sets the annotation kops.k8s.io/needs-update on them.")
		}
		if pass > 0 {
			s.Log().Warn("Some nodes became outdated again while others were replaced.")
		}
		if err := engine.RollNodes(ctx, view); err != nil {
			return err
		}
	}
}
