package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// verifyNodeConfig proves that every group boots at the target, and replaces what was launched between the two writes.
func (h hop) verifyNodeConfig(ctx context.Context, s *orchestrator.Session) error {
	if err := h.confirmPublished(ctx, s, model.NodesPhase); err != nil {
		return err
	}
	if err := h.awaitNodeClasses(ctx, s); err != nil {
		return err
	}
	return h.replaceAllStranded(ctx, s)
}

func (u *Upgrade) replaceAllStranded(ctx context.Context, s *orchestrator.Session) error {
	view, err := u.observe(ctx, u.Cluster.KubeletGroups())
	if err == nil {
		_, err = u.replaceStranded(ctx, s, view)
	}
	return err
}
