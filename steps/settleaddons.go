package steps

import (
	"context"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) addonsAreSettled(ctx context.Context, run *state.Run) (bool, error) {
	if run.Started(idUpdateNodes, h.id()) {
		return true, nil
	}
	lagging, err := h.laggingAddons(ctx, run)
	return lagging == "", err
}

// settleAddons comes before any worker is rolled, because applying some addons marks every node for replacement.
func (u *Upgrade) settleAddons(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "kops's addons to be applied", u.timeout(), func(ctx context.Context) (string, error) {
		return u.laggingAddons(ctx, s.Run())
	})
}

// laggingAddons leaves out what the user has waived, and a cluster-autoscaler that the run has stopped: kops records an addon only once it is healthy.
func (u *Upgrade) laggingAddons(ctx context.Context, run *state.Run) (string, error) {
	// An addon may be unhealthy on just the nodes that a rollback replaces.
	if u.rollsBack() {
		return "", nil
	}
	waived, wasChecked := run.Baseline.Waived[checks.AddonsApplied]
	// The waiver was given too late for any check, so it is for whatever the run is stuck on.
	if !wasChecked && slices.Contains(u.Options.SkipChecks, checks.AddonsApplied) {
		return "", nil
	}
	stopped := slices.ContainsFunc(run.Undo, func(record state.Undo) bool { return record.Kind == state.UndoReplicas })
	wanted, err := u.Store.Addons(ctx)
	if err != nil {
		return "", err
	}
	applied, err := u.Kube.AppliedAddons(ctx)
	var lagging []string
	for _, addon := range wanted {
		if !slices.Contains(applied, addon) && !slices.Contains(waived, addon.Name) && (!stopped || !strings.HasPrefix(addon.Name, "cluster-autoscaler")) {
			lagging = append(lagging, addon.Name)
		}
	}
	return model.Brief(lagging), err
}
