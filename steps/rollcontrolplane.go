package steps

import (
	"context"
	"slices"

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

// rollServers replaces the groups that run API servers one at a time, with a healthy control plane before, between and after.
func (u *Upgrade) rollServers(ctx context.Context, s *orchestrator.Session, selects selector) error {
	if err := u.awaitControlPlane(ctx, s); err != nil {
		return err
	}
	view, err := u.observe(ctx, u.Cluster.APIGroups())
	if err != nil {
		return err
	}
	if view.HasWorkersAhead() {
		s.Log().Info("Workers that are too new fail kops's validation, so each replacement is gated on the control plane alone.")
	}
	for _, group := range needingRoll(view, selects) {
		if len(u.Cluster.APIGroups()) == 1 {
			s.Log().Warn("This is the only control-plane node: the API is down until its replacement is up. Workloads keep running.")
		}
		roll := u.rollGroup
		// kops would choose which of several instances to drain, and we must terminate that very one.
		hasSeveral := func(g model.GroupView) bool { return g.Name == group.Name && len(g.Instances) > 1 }
		if view.HasWorkersAhead() || group.MayHoldEtcd() && slices.ContainsFunc(view.Groups, hasSeveral) {
			roll = u.replaceUnvalidated
		}
		if err := roll(ctx, s, group, selects); err != nil {
			return err
		}
		if err := u.awaitControlPlane(ctx, s); err != nil {
			return err
		}
	}
	return nil
}
