package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// maxPasses bounds how often nodes that turn stale again are replaced.
const maxPasses = 3

func (h hop) workersAreRolled(ctx context.Context, _ *state.Run) (bool, error) {
	view, err := h.observe(ctx, h.Cluster.Groups)
	return len(needingRoll(view, model.View.Stale)) == 0 && len(h.undrifted(view.Nodes)) == 0, err
}

// rollNodes turns scale-up back on first: in a full cluster, evicted pods need new nodes.
func (h hop) rollNodes(ctx context.Context, s *orchestrator.Session) error {
	hold := h.control(s).HoldScaleDown
	if h.Options.PauseAutoscalers == state.PauseNever {
		hold = func(context.Context) error { return nil }
	}
	if err := hold(ctx); err != nil {
		return err
	}
	if err := h.control(s).Thaw(ctx); err != nil {
		return err
	}
	return s.Alongside(ctx, hold, func(ctx context.Context) error { return h.rollUntilFresh(ctx, s) })
}

func (h hop) rollUntilFresh(ctx context.Context, s *orchestrator.Session) error {
	// Bastions go last, since the user may be reaching the cluster through one.
	groups := h.Cluster.GroupsOf(model.ControlPlane, model.APIServer, model.Worker, model.Bastion)
	for pass := 0; ; pass++ {
		if err := h.settleAddons(ctx, s); err != nil {
			return err
		}
		view, err := h.observe(ctx, groups)
		if err != nil {
			return err
		}
		stale := needingRoll(view, model.View.Stale)
		if len(stale) == 0 && len(h.undrifted(view.Nodes)) == 0 {
			return nil
		}
		if pass == maxPasses {
			return fault.New(fault.Failed, "nodes keep turning stale, and were replaced %d times", maxPasses).
				WithFix("Find what sets the annotation kops.k8s.io/needs-update on them.")
		}
		if pass > 0 {
			s.Log().Warn("Some nodes turned stale again while others were replaced.")
		}
		if err := h.rollPass(ctx, s, stale); err != nil {
			return err
		}
	}
}

func (h hop) rollPass(ctx context.Context, s *orchestrator.Session, stale []model.Group) error {
	if slices.ContainsFunc(stale, func(group model.Group) bool { return group.Role.ServesAPI() }) {
		s.Log().Info("The control plane has turned stale again, so it goes first.")
		if err := h.rollServers(ctx, s, model.View.Stale); err != nil {
			return err
		}
	}
	rolling := model.Cluster{Groups: stale}
	workers := slices.DeleteFunc(rolling.GroupsOf(model.Worker), func(group model.Group) bool { return group.Karpenter })
	if err := h.proveCanaries(ctx, s, workers); err != nil {
		return err
	}
	if err := h.rollWorkers(ctx, s, workers); err != nil {
		return err
	}
	if err := h.awaitDrift(ctx, s); err != nil {
		return err
	}
	// What drift does not replace is left to kops: the nodes of Karpenter 0.31, and any that an addon has marked.
	return h.rollInTurn(ctx, s, slices.Concat(rolling.KarpenterGroups(), rolling.GroupsOf(model.Bastion)))
}

func (h hop) rollWorkers(ctx context.Context, s *orchestrator.Session, groups []model.Group) error {
	if h.Options.Parallel == "" || len(groups) == 0 {
		return h.rollInTurn(ctx, s, groups)
	}
	if err := h.awaitWorkers(ctx, s); err != nil {
		return err
	}
	return h.rollInParallel(ctx, s, groups)
}

func (u *Upgrade) rollInTurn(ctx context.Context, s *orchestrator.Session, groups []model.Group) error {
	for _, group := range groups {
		if err := u.awaitWorkers(ctx, s); err != nil {
			return err
		}
		if err := u.rollGroup(ctx, s, group, model.View.Stale); err != nil {
			return err
		}
	}
	return nil
}

// awaitWorkers waits for every worker group to be at full strength. kops looks only at the group that it rolls,
// and terminates without a drain any instance that had no Node when it started.
func (u *Upgrade) awaitWorkers(ctx context.Context, s *orchestrator.Session) error {
	// In a cluster that keeps scaling up someone is always booting, so each group is waited for only up to
	// the instances that it had when it was first seen complete.
	awaited := map[string]model.ScalingGroup{}
	return s.Wait(ctx, "the workers", u.timeout(), func(ctx context.Context) (string, error) {
		view, err := u.observe(ctx, u.Cluster.GroupsOf(model.Worker))
		if err != nil {
			return "", err
		}
		if replaced, err := u.replaceStranded(ctx, s, view); err != nil || replaced != "" {
			return replaced, err
		}
		var faults []string
		for _, group := range view.Groups {
			if _, seen := awaited[group.Name]; seen {
				group.Desired = 0
			} else if len(inService(group.Instances)) >= group.Desired {
				awaited[group.Name] = group.ScalingGroup
			}
			faults = append(faults, unready(view, group, awaited[group.Name].Among(group.Instances))...)
		}
		return model.Brief(faults), nil
	})
}
