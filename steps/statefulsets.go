package steps

import (
	"context"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// statefulSets keeps a controller manager from before 1.34 from restarting the pods of those that a later one has written a revision for.
type statefulSets struct{ hop }

// HoldsStatefulSets reports whether the run goes back across that change.
func (u *Upgrade) HoldsStatefulSets() bool {
	const changedIn = 34
	return u.CheckScope().TakesServersBack && u.From.Minor >= changedIn && u.lastHop().Version.Minor < changedIn
}

func (h statefulSets) holdStep() step {
	return step{idHoldStatefulSets, "keep the StatefulSets from restarting", never, serversBack(h).unlessDown(h.hold)}.
		until(idRollControlPlane, h.id()).onlyIf(h.HoldsStatefulSets())
}

func (h statefulSets) releaseStep() step {
	return step{idReleaseStatefulSets, "give the StatefulSets the older revisions, and their partitions back", always, inTurn(h.adopt, h.release)}.
		onlyIf(h.HoldsStatefulSets())
}

func (h statefulSets) hold(ctx context.Context, s *orchestrator.Session) error {
	if !h.HoldsStatefulSets() {
		return nil
	}
	newer, err := h.Kube.NewerStatefulSets(ctx)
	if err != nil {
		return err
	}
	// Any partition but ours is the owner's latest word, also on a set that was held before.
	unheld := model.Where(newer, func(set state.HeldSet) bool { return ptr.Deref(set.Partition, 0) != model.HeldPartition })
	if len(unheld) > 0 {
		err := s.Record(func(run *state.Run) {
			run.HeldSets = append(model.Where(run.HeldSets, func(set state.HeldSet) bool { return !slices.ContainsFunc(unheld, set.IsSame) }), unheld...)
		})
		if err != nil {
			return err
		}
	}
	return h.each(ctx, s, "Raising the partition of", h.Kube.HoldStatefulSet)
}

func (h statefulSets) each(ctx context.Context, s *orchestrator.Session, doing string, change func(context.Context, state.HeldSet) error) error {
	held := s.Run().HeldSets
	if len(held) == 0 {
		return nil
	}
	return s.Change(ctx, doing+" "+model.Count(len(held), "StatefulSet"), h.timeout(), func(ctx context.Context) error {
		for _, set := range held {
			if err := change(ctx, set); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h statefulSets) adopt(ctx context.Context, s *orchestrator.Session) error {
	left := s.Run().HeldSets
	if len(left) == 0 {
		return nil
	}
	return s.Change(ctx, "Relabelling the pods of "+model.Count(len(left), "StatefulSet"), 2*h.timeout(), func(ctx context.Context) error {
		return s.Wait(ctx, "the older controller manager's revisions", h.timeout(), func(ctx context.Context) (string, error) {
			var pending []state.HeldSet
			var names []string
			for _, set := range left {
				isDone, err := h.Kube.AdoptOlderRevision(ctx, set)
				if err != nil {
					return "", err
				}
				if !isDone {
					pending, names = append(pending, set), append(names, "StatefulSet "+set.Namespace+"/"+set.Name)
				}
			}
			left = pending
			return model.Brief(names), nil
		})
	})
}

func (h statefulSets) release(ctx context.Context, s *orchestrator.Session) error {
	if len(s.Run().HeldSets) == 0 {
		return nil
	}
	if err := h.each(ctx, s, "Putting back the partition of", h.Kube.ReleaseStatefulSet); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.HeldSets = nil })
}
