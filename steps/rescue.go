package steps

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// replaceUnvalidated replaces a group's instances one by one, with our look at the control plane in place of kops's validation.
func (u *Upgrade) replaceUnvalidated(ctx context.Context, s *orchestrator.Session, group model.Group, selects selector) error {
	view, stale, err := u.prepareRoll(ctx, s, group, selects)
	if err != nil {
		return err
	}
	for i, instance := range stale {
		if i > 0 {
			if err := u.awaitControlPlane(ctx, s); err != nil {
				return err
			}
		}
		what := fmt.Sprintf("Replacing %s in %s", instance.ID, group.Name)
		if err := u.deleteInstance(ctx, s, view, group, instance, what); err != nil {
			return err
		}
	}
	return nil
}

// deleteInstance replaces one instance through kops, with no surge and no validation.
func (u *Upgrade) deleteInstance(ctx context.Context, s *orchestrator.Session, view model.View, group model.Group, instance model.Instance, what string) error {
	remove := u.Kops.DeleteInstance
	if group.MayHoldEtcd() {
		remove = u.Kops.DrainInstance
	}
	// This command of kops's has no drain timeout of its own. The rest is for leaving the load balancer.
	err := s.Change(ctx, what, u.Options.DrainTimeout.Duration+10*time.Minute, func(ctx context.Context) error {
		return remove(ctx, instance.ID)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		node, _ := view.NodeOf(instance)
		return fault.New(fault.Failed, "node %s did not drain in time", node.Name).WithFix("`kops-safe-upgrade diagnose` says what holds it.")
	}
	if err == nil && group.MayHoldEtcd() {
		err = u.terminateDrained(ctx, s, group, instance.ID)
	}
	if err != nil {
		return err
	}
	return u.confirmGone(ctx, s, group, []model.Instance{instance})
}
