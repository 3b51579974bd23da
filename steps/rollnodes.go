package steps

import (
	"context"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// maxPasses bounds how often nodes that turn stale again are replaced.
const maxPasses = 3

// workers replaces every node that is still outdated after the control plane's turn.
type workers struct{ hop }

func (h workers) step(title string, watch wrapper) step {
	return step{idRollNodes, title, h.areRolled, func(ctx context.Context, s *orchestrator.Session) error { return h.roll(ctx, s, watch) }}
}

func (h workers) areRolled(ctx context.Context, _ *state.Run) (bool, error) {
	view, err := h.reader().View(ctx, h.Cluster.Groups)
	return h.isRolled(view), err
}

func (h workers) isRolled(view model.View) bool {
	return len(view.GroupsWith(model.View.Stale)) == 0 && len(view.Drifted(h.Version)) == 0
}

// roll does not leave a drain half done when a finding, or an autoscaler that cannot be held, cuts the roll short.
func (h workers) roll(ctx context.Context, s *orchestrator.Session, watch wrapper) error {
	wasCut := false
	err := watch(scaling(h).whileHoldingScaleDown(func(ctx context.Context, s *orchestrator.Session) error {
		err := h.rollUntilFresh(ctx, s)
		wasCut = ctx.Err() != nil
		return err
	}))(ctx, s)
	if err == nil || !wasCut || ctx.Err() != nil {
		return err
	}
	if failed := h.engine(s, idRollNodes).Recover(ctx, model.View.Stale); failed != nil {
		return fault.New(fault.KindOf(err), "%w; %s", err, failed).WithFix("%s", strings.TrimSpace(fault.FixOf(err)+" "+fault.FixOf(failed)))
	}
	return err
}

func (h workers) rollUntilFresh(ctx context.Context, s *orchestrator.Session) error {
	if err := h.hooks().catchUp(ctx, s); err != nil {
		return err
	}
	if err := (groupSizes{h.Upgrade, s}).settle(ctx, false); err != nil {
		return err
	}
	if err := h.proveNewGroups(ctx, s); err != nil {
		return err
	}
	autoscalers, err := h.Kube.Autoscalers(ctx)
	if err != nil {
		return err
	}
	engine := h.engine(s, idRollNodes)
	engine.Autoscaled = slices.ContainsFunc(autoscalers, func(a model.Autoscaler) bool { return a.Kind == model.ClusterAutoscaler && a.Replicas > 0 })
	for pass := 0; ; pass++ {
		if err := h.addons().settle(ctx, s); err != nil {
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
