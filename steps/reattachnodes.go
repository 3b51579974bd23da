package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// swaps exchanges the members of a group.
type swaps struct {
	cluster  model.Cluster
	view     func(context.Context, []model.Group) (model.View, error)
	cloud    Cloud
	restorer Restorer
	detached *detachments
	timeout  time.Duration
}

func (u *Upgrade) swaps() swaps {
	return swaps{u.Cluster, u.View, u.Cloud, u.Restorer, &u.detached, u.timeout()}
}

func nothingToSwap(_ context.Context, run *state.Run) (bool, error) {
	return run.Swap == state.Swap{}, nil
}

// reattach undoes the surge of a roll that has stopped. An old instance that was detached, and not drained, goes back
// into its group, and a new one is detached in its place, for roll-nodes to drain.
func (w swaps) reattach(ctx context.Context, s *orchestrator.Session) error {
	tried := map[string]bool{}
	for {
		if err := w.finish(ctx, s, false); err != nil {
			return err
		}
		view, err := w.view(ctx, w.cluster.Restored())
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
		for _, old := range view.Kept(group) {
			node, _ := view.NodeOf(old)
			if old.State != model.Detached || tried[old.ID] {
				continue
			}
			if !node.Ready || group.Goal.Restore.Version.Before(node.Kubelet) {
				continue
			}
			// Those that must go anyway come first. One of another zone would have AWS rebalance the group, with no drain.
			leavers := model.Where(slices.Concat(view.Outdated(group), group.Instances), func(instance model.Instance) bool {
				return instance.State == model.InService && instance.Zone == old.Zone && !tried[instance.ID] &&
					(instance.LaunchedAt.After(group.Goal.Restore.SavedAt) || !group.Goal.Restore.Launched(instance))
			})
			if len(leavers) > 0 {
				return state.Swap{Group: group.Name, Old: old.ID, New: leavers[0].ID, MaxSize: group.MaxSize, Desired: group.Desired}
			}
		}
	}
	return state.Swap{}
}

// finish makes the recorded swap from wherever it was left. A group is often at its maximum size, and at its minimum too.
// With giveUp, an old instance that is still detached stays so.
func (w swaps) finish(ctx context.Context, s *orchestrator.Session, giveUp bool) error {
	swap := s.Run().Swap
	if swap == (state.Swap{}) {
		return nil
	}
	group := groupNamed(w.cluster, swap.Group)
	what := fmt.Sprintf("Putting %s back into %s, in place of %s", swap.Old, swap.Group, swap.New)
	// Each look asks for the next write that is lacking. A write may take a moment to show.
	made, isBack := map[string]bool{}, false
	err := s.Wait(ctx, "an old instance to be back in its group", w.timeout, func(ctx context.Context) (string, error) {
		found, err := w.cloud.ScalingGroups(ctx, []model.Group{group})
		if err != nil {
			return "", err
		}
		if swap, err = followScaling(s, swap, found[swap.Group]); err != nil {
			return "", err
		}
		lacking, write := w.nextWrite(s, group, found[swap.Group], swap, giveUp)
		isBack = found[swap.Group].HasMember(swap.Old)
		// A scale-up can make the same write necessary again.
		if key := fmt.Sprint(lacking, found[swap.Group].Desired); write != nil && !made[key] {
			err = s.Change(ctx, what+": "+lacking, smallChangeTimeout, write)
			made[key] = err == nil
		}
		return lacking, err
	})
	if err == nil && isBack {
		err = s.Change(ctx, "Removing the tag of a detached instance from "+swap.Old, smallChangeTimeout, func(ctx context.Context) error {
			return cmp.Or(w.restorer.Untag(ctx, swap.Old), w.detached.forget(s, swap.Old))
		})
	}
	if err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.Swap = state.Swap{} })
}

// followScaling has the swap take out the successor of a new instance that was lost before it could be detached.
func followScaling(s *orchestrator.Session, swap state.Swap, scaling model.ScalingGroup) (state.Swap, error) {
	isListed := slices.ContainsFunc(scaling.Instances, func(instance model.Instance) bool { return instance.ID == swap.New })
	others := model.Where(scaling.Members(), func(instance model.Instance) bool { return instance.ID != swap.Old })
	switch {
	case isListed, len(others) == 0:
		return swap, nil
	// A run of journal format 2 has not recorded the capacity.
	case swap.Desired == 0, scaling.Desired <= swap.Desired:
		return swap, nil
	}
	swap.New = slices.MaxFunc(others, func(a, b model.Instance) int { return a.LaunchedAt.Compare(b.LaunchedAt) }).ID
	return swap, s.Record(func(run *state.Run) { run.Swap = swap })
}

func (w swaps) nextWrite(s *orchestrator.Session, group model.Group, scaling model.ScalingGroup, swap state.Swap, giveUp bool) (string, func(context.Context) error) {
	is := func(id string, wanted model.InstanceState) bool {
		return slices.ContainsFunc(scaling.Instances, func(instance model.Instance) bool { return instance.ID == id && instance.State == wanted })
	}
	switch toAttach := is(swap.Old, model.Detached) && !giveUp; {
	case toAttach && scaling.Desired >= scaling.MaxSize:
		return "raising the maximum size", func(ctx context.Context) error { return w.restorer.SetMaxSize(ctx, group, scaling.Desired+1) }
	case toAttach:
		return "attaching the old one", func(ctx context.Context) error { return w.restorer.Attach(ctx, group, swap.Old) }
	case is(swap.Old, model.Pending):
		return "the old one is not in service yet", nil
	case is(swap.Old, model.InService) && is(swap.New, model.Pending):
		return "the new one is not in service yet", nil
	case is(swap.Old, model.InService) && is(swap.New, model.InService):
		return "detaching the new one", func(ctx context.Context) error { return w.detached.shrink(ctx, s, w.restorer, group, swap.New) }
	// A lower limit than the desired capacity would have AWS terminate an instance, with no drain.
	case scaling.MaxSize > max(swap.MaxSize, scaling.Desired):
		return "lowering the maximum size", func(ctx context.Context) error {
			return w.restorer.SetMaxSize(ctx, group, max(swap.MaxSize, scaling.Desired))
		}
	}
	return "", nil
}
