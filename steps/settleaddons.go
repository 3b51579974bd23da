package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) addonsAreSettled(ctx context.Context, run *state.Run) (bool, error) {
	if run.Started(idUpdateNodes, h.id()) {
		return true, nil
	}
	lagging, err := h.laggingAddons(ctx)
	return lagging == "", err
}

// settleAddons comes before any worker is rolled, because applying some addons marks every node for replacement.
func (u *Upgrade) settleAddons(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "kops's addons to be applied", u.timeout(), u.laggingAddons)
}

func (u *Upgrade) laggingAddons(ctx context.Context) (string, error) {
	wanted, err := u.Store.Addons(ctx)
	if err != nil {
		return "", err
	}
	applied, err := u.Kube.AppliedAddons(ctx)
	var lagging []string
	for _, addon := range wanted {
		if !slices.Contains(applied, addon) {
			lagging = append(lagging, addon.Name)
		}
	}
	return model.Brief(lagging), err
}
