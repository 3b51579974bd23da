package steps

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func nothingToSwap(_ context.Context, run *state.Run) (bool, error) {
	return run.Swap == state.Swap{}, nil
}

// reattachNodes undoes the surge of a roll that has stopped. An old instance that was detached, and not drained, goes back
// into its group, and a new one is detached in its place, for roll-nodes to drain.
func (h hop) reattachNodes(ctx context.Context, s *orchestrator.Session) error {
	tried := map[string]bool{}
	for {
		if err := h.finishSwap(ctx, s, false); err != nil {
			return err
		}
		view, err := h.reader().View(ctx, h.Cluster.Restored())
		if err != nil {
			return err
		}
		swap := nextSwap(view, tried)
		if swap == (state.Swap{}) {
			return nil
		}
		tried[swap.Old], tried[swap.New] = true, true
		if err := s.Record(func(run *state.Run) { run.Swap = swap }); err != nil {
			return err
		}
	}
}

func nextSwap(view model.View, tried map[string]bool) state.Swap {
	for _, group := range view.Groups {
		isOld := func(instance model.Instance) bool { return instance.LaunchedAt.Before(group.Goal.Restore.SavedAt) }
		old := slices.IndexFunc(group.Instances, func(instance model.Instance) bool {
			node, _ := view.NodeOf(instance)
			return instance.State == model.Detached && isOld(instance) && node.Ready && !node.Draining && !tried[instance.ID] &&
				!group.Goal.Restore.Version.Before(node.Kubelet)
		})
		// Those that must go anyway come first.
		newer := model.Where(slices.Concat(view.Outdated(group), group.Instances), func(instance model.Instance) bool {
			return instance.State == model.InService && !isOld(instance) && !tried[instance.ID]
		})
		if old >= 0 && len(newer) > 0 {
			return state.Swap{Group: group.Name, Old: group.Instances[old].ID, New: newer[0].ID, MaxSize: group.MaxSize}
		}
	}
	return state.Swap{}
}

// finishSwap makes the recorded swap from wherever it was left. A group is often at its maximum size, and at its minimum too.
// With giveUp, an old instance that is still detached stays so.
func (u *Upgrade) finishSwap(ctx context.Context, s *orchestrator.Session, giveUp bool) error {
	swap := s.Run().Swap
	if swap == (state.Swap{}) {
		return nil
	}
	group := u.groupNamed(swap.Group)
	what := fmt.Sprintf("Putting %s back into %s, in place of %s", swap.Old, swap.Group, swap.New)
	// Each look asks for the next write that is lacking. A write may take a moment to show.
	made, isBack := map[string]bool{}, false
	err := s.Wait(ctx, "an old instance to be back in its group", u.timeout(), func(ctx context.Context) (string, error) {
		found, err := u.Cloud.ScalingGroups(ctx, []model.Group{group})
		if err != nil {
			return "", err
		}
		lacking, write := u.nextWrite(group, found[swap.Group], swap, giveUp)
		isBack = slices.ContainsFunc(found[swap.Group].Members(), func(member model.Instance) bool { return member.ID == swap.Old })
		if write != nil && !made[lacking] {
			err = s.Change(ctx, what+": "+lacking, smallChangeTimeout, write)
			made[lacking] = err == nil
		}
		return lacking, err
	})
	if err == nil && isBack {
		err = s.Change(ctx, "Removing the tag of a detached instance from "+swap.Old, smallChangeTimeout, func(ctx context.Context) error {
			return u.Restorer.Untag(ctx, swap.Old)
		})
	}
	if err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.Swap = state.Swap{} })
}

func (u *Upgrade) nextWrite(group model.Group, scaling model.ScalingGroup, swap state.Swap, giveUp bool) (string, func(context.Context) error) {
	is := func(id string, wanted model.InstanceState) bool {
		return slices.ContainsFunc(scaling.Instances, func(instance model.Instance) bool { return instance.ID == id && instance.State == wanted })
	}
	switch toAttach := is(swap.Old, model.Detached) && !giveUp; {
	case toAttach && scaling.Desired >= scaling.MaxSize:
		return "raising the maximum size", func(ctx context.Context) error { return u.Restorer.SetMaxSize(ctx, group, scaling.Desired+1) }
	case toAttach:
		return "attaching the old one", func(ctx context.Context) error { return u.Restorer.Attach(ctx, group, swap.Old) }
	case is(swap.Old, model.Pending):
		return "the old one is not in service yet", nil
	case is(swap.Old, model.InService) && is(swap.New, model.InService):
		return "detaching the new one", func(ctx context.Context) error { return u.Restorer.DetachAndShrink(ctx, group, swap.New) }
	// A lower limit than the desired capacity would have AWS terminate an instance, with no drain.
	case scaling.MaxSize > max(swap.MaxSize, scaling.Desired):
		return "lowering the maximum size", func(ctx context.Context) error {
			return u.Restorer.SetMaxSize(ctx, group, max(swap.MaxSize, scaling.Desired))
		}
	}
	return "", nil
}
