package steps

import (
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) setVersionStep(title string) step {
	return step{idSetVersion, title, h.versionIsSet, h.setVersion}
}

func (h hop) versionIsSet(ctx context.Context, _ *state.Run) (bool, error) {
	cluster, err := h.Store.Cluster(ctx)
	return cluster.Version == h.Version, err
}

func (h hop) setVersion(ctx context.Context, s *orchestrator.Session) error {
	cluster, err := h.publisher().Expect(ctx, s, publish.Spec)
	if err != nil {
		return err
	}
	if cluster.Version != h.Version {
		err := s.ChangeWhole(ctx, "Setting spec.kubernetesVersion to "+h.id(), smallChangeTimeout, func(ctx context.Context) error {
			return h.Kops.SetVersion(ctx, h.Version)
		})
		if err != nil {
			return err
		}
	}
	if cluster, err = h.publisher().Expect(ctx, s, publish.Nothing); err != nil {
		return err
	}
	if cluster.Version != h.Version {
		return fmt.Errorf("kops reported success, but the spec still says %s", cluster.Version)
	}
	return nil
}

func (h hop) remindOfGit(_ context.Context, s *orchestrator.Session) error {
	s.Log().Info("If you keep the spec in git, commit this line, or the next `kops replace` undoes it: kubernetesVersion: " + h.id())
	return nil
}
