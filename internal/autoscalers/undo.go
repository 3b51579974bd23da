package autoscalers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// StopsScaleUp reports whether an undo record is for a change that keeps nodes from being added.
func StopsScaleUp(undo state.Undo) bool {
	return undo.Kind == state.UndoReplicas || undo.Kind == state.UndoPoolLimit
}

// ResumeScaleUp lets the cluster scale up again. What holds scale-down stays.
func (c Control) ResumeScaleUp(ctx context.Context) error { return c.undo(ctx, StopsScaleUp) }

// Restore undoes everything that this package has done.
func (c Control) Restore(ctx context.Context) error {
	if err := c.ResumeScaleUp(ctx); err != nil {
		return err
	}
	return c.undo(ctx, func(state.Undo) bool { return true })
}

func (c Control) undo(ctx context.Context, selects func(state.Undo) bool) error {
	for _, undo := range c.Session.Run().Undo {
		if !selects(undo) {
			continue
		}
		if err := c.applyUndo(ctx, undo); err != nil {
			return err
		}
		if err := c.Session.Record(func(run *state.Run) { run.Undo = slices.DeleteFunc(run.Undo, sameTarget(undo)) }); err != nil {
			return err
		}
	}
	c.Memory.forgetCorrections()
	return nil
}

func (c Control) applyUndo(ctx context.Context, undo state.Undo) error {
	switch undo.Kind {
	case state.UndoReplicas:
		what := fmt.Sprintf("Scaling %s/%s back to %d", undo.Namespace, undo.Name, undo.Replicas)
		return c.Session.Change(ctx, what, changeTimeout, func(ctx context.Context) error {
			return c.Kube.Scale(ctx, undo.Namespace, undo.Name, undo.Replicas)
		})
	case state.UndoPoolLimit, state.UndoPoolDisruption:
		what := fmt.Sprintf("Putting %s of %s %s back to %s", undo.Field, undo.PoolKind, undo.Name, cmp.Or(undo.Original, "unset"))
		return c.Session.Change(ctx, what, changeTimeout, func(ctx context.Context) error {
			return c.Kube.SetPoolField(ctx, model.PoolKind(undo.PoolKind), undo.Name, undo.Field, undo.Original)
		})
	case state.UndoLentBudgets:
		return c.Session.Change(ctx, "Deleting the disruption budgets that were lent", changeTimeout, c.Kube.DeleteLentBudgets)
	case state.UndoScaleDownHold:
		return c.eachNode(ctx, c.Kube.Nodes, "Enabling scale-down again on ", func(node model.Node) bool { return node.ScaleDownHeld }, c.Kube.ReleaseScaleDown)
	}
	return fmt.Errorf("this release cannot undo a change of the kind %.40q", undo.Kind)
}

// recordUndo keeps the first record of a field: a later one would describe our own change, or a revert of it.
func (c Control) recordUndo(undo state.Undo) error {
	if slices.ContainsFunc(c.Session.Run().Undo, sameTarget(undo)) {
		return nil
	}
	return c.Session.Record(func(run *state.Run) { run.Undo = append(run.Undo, undo) })
}

// sameTarget matches the records that are about the same thing as undo.
func sameTarget(undo state.Undo) func(state.Undo) bool {
	return func(other state.Undo) bool {
		return undo.Kind == other.Kind && undo.Namespace == other.Namespace && undo.Name == other.Name &&
			undo.PoolKind == other.PoolKind && topField(undo.Field) == topField(other.Field)
	}
}
