package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// prune makes kops's deferred deletions if asked to, after listing them: they include rules that people added by hand.
func (h hop) prune(ctx context.Context, s *orchestrator.Session, changes model.Changes) error {
	deferred := changes.Of(model.Deferred)
	if len(deferred) == 0 {
		return nil
	}
	if !h.Options.Prune {
		return s.Note("Left in place, since --prune was not given: " + model.Brief(deferred.Strings()))
	}
	// Pruning is an update too, and makes every other change with it.
	if err := h.approve(s, "kops's dry run", changes); err != nil {
		return err
	}
	for _, change := range deferred {
		if err := s.Note("To be pruned: " + change.Address); err != nil {
			return err
		}
	}
	if _, err := h.expect(ctx, s, string(model.NodesPhase)); err != nil {
		return err
	}
	if err := h.publish(ctx, s, "Pruning with kops update", h.Kops.Prune); err != nil {
		return err
	}
	if err := h.confirmPublished(ctx, s, model.NodesPhase); err != nil {
		return err
	}
	return h.awaitComplete(ctx, s)
}
