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
	view, err := h.observe(ctx, h.Cluster.APIGroups())
	return len(needingRoll(view, model.View.Outdated)) == 0, err
}

// rollControlPlane leaves a node that an addon marks meanwhile to roll-nodes, by when the addons have settled.
func (h hop) rollControlPlane(ctx context.Context, s *orchestrator.Session) error {
	if err := h.rollServers(ctx, s, model.View.Outdated); err != nil {
		return err
	}
	return s.Wait(ctx, "every API server to be at "+h.id(), h.timeout(), h.serversBehind)
}

// rollServers replaces the groups that run API servers one at a time, with the gate before, between and after.
func (u *Upgrade) rollServers(ctx context.Context, s *orchestrator.Session, selects selector) error {
	if err := u.gate(ctx, s); err != nil {
		return err
	}
	view, err := u.observe(ctx, u.Cluster.APIGroups())
	if err != nil {
		return err
	}
	roll := u.rollGroup
	if view.HasWorkersAhead() {
		roll = u.replaceUnvalidated
	}
	for _, group := range needingRoll(view, selects) {
		if len(u.Cluster.APIGroups()) == 1 {
			s.Log().Warn("This is the only control-plane node: the API is down until its replacement is up. Workloads keep running.")
		}
		if err := roll(ctx, s, group, selects); err != nil {
			return err
		}
		if err := u.gate(ctx, s); err != nil {
			return err
		}
	}
	return nil
}
