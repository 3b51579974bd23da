package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// hasUntried holds if the run is to give the cluster its first kops-channels pod, and the spec has addons of the
// user's own. Until then nothing shows whether those can be applied, so no check can block for them.
func (a addons) hasUntried(ctx context.Context) (bool, error) {
	if !model.HasAddonPod(a.kopsVersion) {
		return false, nil
	}
	pods, err := a.kube.StaticPods(ctx, []string{model.AddonPod})
	if err != nil || len(pods) > 0 {
		return false, err
	}
	spec, err := a.inspector.Kops.Spec(ctx)
	return len(spec.Cluster.Addons) > 0, err
}

// excusesPod holds if kops-channels may be unready for a fault that is older than the run. That pod cannot tell one
// addon from another; kops's own are still waited for by name.
func (a addons) excusesPod(ctx context.Context, run *state.Run) (bool, error) {
	if a.areIgnored || a.areWaived {
		return true, nil
	}
	if !run.SavedBoots {
		return false, nil
	}
	saved, err := ReadSaved(ctx, a.journal, run.ID)
	return saved.UntriedAddons, err
}

// withoutExcusedPod returns the failures of kops's validation that stand.
func (a addons) withoutExcusedPod(ctx context.Context, run *state.Run, failures []model.Failure) ([]model.Failure, error) {
	if !slices.ContainsFunc(failures, model.Failure.IsOfAddonPod) {
		return failures, nil
	}
	excused, err := a.excusesPod(ctx, run)
	if !excused {
		return failures, err
	}
	return slices.DeleteFunc(slices.Clone(failures), model.Failure.IsOfAddonPod), nil
}
