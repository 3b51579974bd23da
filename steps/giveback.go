package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// giveBack has the old nodes that a rollback keeps serve again, before it changes anything else.
func (h hop) giveBack(ctx context.Context, s *orchestrator.Session) error {
	view, err := h.reader().View(ctx, h.Cluster.Restored())
	if err != nil {
		return err
	}
	kept := slices.Clone(view.Groups)
	for i, group := range kept {
		kept[i].Instances = view.Kept(group)
	}
	if err := h.marks().clear(ctx, s, model.NewView(kept, view.Nodes), hasRollMarks); err != nil {
		return err
	}
	// A workload that stays short is no reason to stop: replacing the new nodes may be its cure.
	if failed := h.engine(s, idGiveBack).Recover(ctx, model.View.Kept); failed != nil {
		if fault.IsTransient(failed) || ctx.Err() != nil {
			return failed
		}
		s.Log().Warn("Note that " + failed.Error() + ".")
	}
	return s.Record(func(run *state.Run) { run.Losses = Inherited(run.Losses) })
}

// Inherited returns losses as a run has them that only keeps the other replicas.
func Inherited(losses []state.Loss) []state.Loss {
	losses = slices.Clone(losses)
	for i := range losses {
		losses[i].Inherited = true
	}
	return losses
}
