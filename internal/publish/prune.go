package publish

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// Prune makes kops's deferred deletions if asked to, after listing them: they include rules that people added by hand.
// It reports whether it has.
func (p *Publisher) Prune(ctx context.Context, s *orchestrator.Session, changes model.Changes) (bool, error) {
	deferred := changes.Of(model.Deferred)
	// A filtered update would list what the other groups need.
	if len(deferred) == 0 || slices.ContainsFunc(p.Cluster.Groups, isHeld) {
		return false, nil
	}
	if !p.Options.Prune {
		return false, s.Note("Left in place, since --prune was not given: " + model.Brief(deferred.Strings()))
	}
	// Pruning is an update too, and makes every other change with it.
	if err := p.Approvals.approve(s, "kops's dry run", changes); err != nil {
		return false, err
	}
	for _, change := range deferred {
		if err := s.Note("To be pruned: " + change.Address); err != nil {
			return false, err
		}
	}
	if _, err := p.Expect(ctx, s, Changing(model.NodesPhase)); err != nil {
		return false, err
	}
	if err := p.publish(ctx, s, "Pruning with kops update", p.Kops.Prune); err != nil {
		return false, err
	}
	return true, p.Confirm(ctx, s, model.NodesPhase)
}
