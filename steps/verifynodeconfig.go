package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// verifyNodeConfig proves that every group boots at the target, and replaces what was launched between the two writes.
func (h updates) verifyNodeConfig(ctx context.Context, s *orchestrator.Session) error {
	if err := h.publisher().Confirm(ctx, s, model.NodesPhase); err != nil {
		return err
	}
	if err := h.Revisions().keep(ctx); err != nil {
		return err
	}
	if err := h.publisher().AwaitNodeClasses(ctx, s); err != nil {
		return err
	}
	return h.replaceStranded(ctx, s)
}

func (h updates) replaceStranded(ctx context.Context, s *orchestrator.Session) error {
	_, err := h.engine(s, idVerifyNodeConfig).ReplaceStranded(ctx, h.Cluster.KubeletGroups())
	return err
}
