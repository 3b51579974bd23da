package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) rollControlPlaneStep(title string) step {
	return step{idRollControlPlane, title, h.controlPlaneIsRolled, h.rollControlPlane}.until(idUpdateNodes, h.id())
}

func (h hop) controlPlaneIsRolled(ctx context.Context, _ *state.Run) (bool, error) {
	view, err := h.reader().View(ctx, h.Cluster.APIGroups())
	return len(view.GroupsWith(model.View.Outdated)) == 0, err
}

// rollControlPlane leaves a node that a late addon marks meanwhile to roll-nodes, by when the addons have settled.
func (h hop) rollControlPlane(ctx context.Context, s *orchestrator.Session) error {
	if err := h.hooks().catchUp(ctx, s); err != nil {
		return err
	}
	if err := h.addons().awaitMarking(ctx, s, preflight{h}.isPastChecking); err != nil {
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

// prepareServers brings the API back first, without which no corrected addon is applied.
func (h hop) prepareServers(ctx context.Context, s *orchestrator.Session) error {
	return inTurn(h.NoteBootedEtcd, onlyServer{h}.replaceIfDead, h.addons().awaitCorrection)(ctx, s)
}
