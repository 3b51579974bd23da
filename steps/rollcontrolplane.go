package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) controlPlaneIsRolled(ctx context.Context, run *state.Run) (bool, error) {
	if run.Started(idUpdateNodes, h.id()) {
		return true, nil
	}
	view, err := h.reader().View(ctx, h.Cluster.APIGroups())
	return len(view.GroupsWith(model.View.Outdated)) == 0, err
}

// rollControlPlane leaves a node that an addon marks meanwhile to roll-nodes, by when the addons have settled.
func (h hop) rollControlPlane(ctx context.Context, s *orchestrator.Session) error {
	if err := h.catchUpHooks(ctx, s); err != nil {
		return err
	}
	if err := h.engine(s, idRollControlPlane).RollControlPlane(ctx, model.View.Outdated); err != nil {
		return err
	}
	return h.awaitServers(ctx, s)
}

func (h hop) awaitServers(ctx context.Context, s *orchestrator.Session) error {
	return h.await(ctx, s, "every API server to be at "+h.id(), h.Cluster.APIGroups(), func(view model.View) (string, error) {
		return model.Brief(view.ServersBehind(h.Version)), nil
	})
}
