package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// ofServersBack leaves every node and launch template as it is.
func (a abort) ofServersBack(ctx context.Context, view model.View) ([]string, error) {
	s, sets := a.session, statefulSets{a.hop}
	run := s.Run()
	a.HoldOtherSide(run)
	hasPublished := run.Started(idUpdateControlPlane, run.To)
	if err := a.finishRestore(ctx); err != nil {
		return nil, err
	}
	const toFinish = "To finish, run `kops-safe-upgrade rollback --control-plane` again."
	if hasPublished {
		return []string{"The spec and the control plane's configuration stay at " + run.To + ", and every node stays as it is. " + toFinish +
			" To go forward, run the upgrade again with --retry."}, nil
	}
	// With the spec set back, anyone's `kops update` would take the control plane there with no guard.
	if servers := view.Kubelets(model.ControlPlane); len(servers) > 0 && run.Started(idSetVersion, run.To) {
		a.Hop = model.Hop{Version: a.From}
		if err := a.setVersion(ctx, s); err != nil {
			return nil, err
		}
	}
	return []string{"The control plane stays as it is, and so do the workers and their launch templates. " + toFinish}, sets.release(ctx, s)
}

// CheckCanAbort refuses an abort that would do harm which finishing does not.
func CheckCanAbort(run *state.Run) error {
	if len(run.HeldSets) == 0 || !run.Started(idUpdateControlPlane, run.To) {
		return nil
	}
	return fault.New(fault.Blocked, "a control-plane node can boot %s now, and without this run its controller manager would restart the pods of %s",
		run.To, model.Count(len(run.HeldSets), "StatefulSet")).
		WithFix("Finish the rollback with `kops-safe-upgrade resume`. You can upgrade again afterwards.")
}

// finishRestore completes one that was cut short, since half of one cannot boot.
func (a abort) finishRestore(ctx context.Context) error {
	if !a.session.Run().Publishing {
		return nil
	}
	groups, err := a.Groups(ctx, a.Cluster.KubeletGroups())
	if err != nil || !slices.ContainsFunc(groups, func(g model.GroupView) bool { return cannotBoot(g) || isServer(g.Group) && !g.Bootable() }) {
		return err
	}
	return inTurn(a.update(second), a.apply(second), a.replaceStranded)(ctx, a.session)
}
