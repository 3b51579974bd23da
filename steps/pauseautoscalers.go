package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (u *Upgrade) control(s *orchestrator.Session) autoscalers.Control {
	return autoscalers.Control{
		Kube: u.Kube, WatchedNodes: u.watched().Nodes, Session: s, Memory: &u.autoscalers, Timeout: u.timeout(),
		Servers: len(u.Cluster.GroupsOf(model.ControlPlane)), Insists: slices.Contains(u.Options.SkipChecks, checks.AutoscalerManagers),
	}
}

// Freezes reports whether the run stops autoscalers while the workers' configuration changes.
// With an external apply that would last through a code review, so it does so only on request.
func (u *Upgrade) Freezes() bool {
	policy := u.Options.PauseAutoscalers
	return policy == state.PauseEarly || policy != state.PauseNever && !u.Publishing().AwaitsUser
}

// FreezesEarly reports whether that pause begins before the first write.
func (u *Upgrade) FreezesEarly() bool {
	return u.Options.PauseAutoscalers == state.PauseEarly || u.Freezes() && u.anyPublisher().PinsKarpenter()
}

// scaling stops the autoscalers, and lets them go again.
type scaling struct{ hop }

func (h scaling) pauseStep() step {
	return step{idPauseAutoscalers, "pause the autoscalers", h.pauseHolds, h.pause}
}

func (h scaling) resumeStep() step {
	nothingToUndo := func(_ context.Context, run *state.Run) (bool, error) { return len(run.Undo) == 0, nil }
	return step{idResumeAutoscalers, "restore the autoscalers", nothingToUndo, h.restore}
}

func (h scaling) restore(ctx context.Context, s *orchestrator.Session) error {
	return h.control(s).Restore(ctx)
}

func (h scaling) pauseHolds(ctx context.Context, run *state.Run) (bool, error) {
	if run.Completed(idVerifyNodeConfig, h.id()) {
		return true, nil
	}
	if !h.Freezes() {
		return len(run.Undo) == 0, nil
	}
	return autoscalers.IsPaused(ctx, h.Kube)
}

func (h scaling) pause(ctx context.Context, s *orchestrator.Session) error {
	if !h.Freezes() {
		s.Log().Info("Autoscalers are left running.")
		// An earlier process may have had another policy.
		return h.control(s).Restore(ctx)
	}
	return h.ensurePaused(ctx, s)
}

func (h scaling) ensurePaused(ctx context.Context, s *orchestrator.Session) error {
	if paused, err := autoscalers.IsPaused(ctx, h.Kube); err != nil || paused {
		return err
	}
	if err := h.publisher().CheckCredentialsLast(ctx, s, "a pause"); err != nil {
		return err
	}
	return h.control(s).Pause(ctx)
}

// whilePaused makes sure of the pause before a step, and puts it back whenever something undoes it meanwhile.
func (h scaling) whilePaused(run runFunc) runFunc {
	if !h.Freezes() {
		return run
	}
	return func(ctx context.Context, s *orchestrator.Session) error {
		if err := h.ensurePaused(ctx, s); err != nil {
			return err
		}
		return s.Alongside(ctx, h.control(s).KeepPaused, func(ctx context.Context) error { return run(ctx, s) })
	}
}

// whileHoldingScaleDown turns scale-up back on first: in a full cluster, evicted pods need new nodes.
func (h scaling) whileHoldingScaleDown(run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		hold := h.control(s).HoldScaleDown
		if h.Options.PauseAutoscalers == state.PauseNever {
			hold = func(context.Context) error { return nil }
		}
		if err := hold(ctx); err != nil {
			return err
		}
		if err := h.control(s).ResumeScaleUp(ctx); err != nil {
			return err
		}
		return s.Alongside(ctx, hold, func(ctx context.Context) error { return run(ctx, s) })
	}
}

// resumeScaleUpIfSafe lets the cluster scale up again, provided that a new worker would boot safely.
func (h scaling) resumeScaleUpIfSafe(ctx context.Context, s *orchestrator.Session) error {
	if !ScalingIsPaused(s.Run()) {
		return nil
	}
	view, err := h.reader().View(ctx, h.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	if view.LaunchesWorkersAhead() || slices.ContainsFunc(view.Groups, cannotBoot) {
		return nil
	}
	if stale, err := h.publisher().StaleClasses(ctx, view.Groups); err != nil || stale != "" {
		return err
	}
	return h.control(s).ResumeScaleUp(ctx)
}

func cannotBoot(g model.GroupView) bool {
	// Its earlier image may be for another architecture than the instance types that it still has.
	if boot := g.Goal.Restore; boot != nil && g.HasTemplateOf(*boot) && !g.HasTypesOf(*boot) {
		return true
	}
	return g.Role == model.Worker && g.Config.Raw != nil && !g.Bootable()
}

// ScalingIsPaused reports whether the run keeps an autoscaler from adding nodes.
func ScalingIsPaused(run *state.Run) bool {
	return slices.ContainsFunc(run.Undo, autoscalers.StopsScaleUp)
}
