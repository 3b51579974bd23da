package steps

import (
	"context"
	"errors"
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
	return policy == state.PauseEarly || policy != state.PauseNever && u.Options.Mode != state.External
}

// FreezesEarly reports whether that pause begins before the first write.
func (u *Upgrade) FreezesEarly() bool {
	return u.Options.PauseAutoscalers == state.PauseEarly || u.Freezes() && u.anyPublisher().PinsKarpenter()
}

func (h hop) pauseHolds(ctx context.Context, run *state.Run) (bool, error) {
	if run.Completed(idVerifyNodeConfig, h.id()) {
		return true, nil
	}
	if !h.Freezes() {
		return len(run.Undo) == 0, nil
	}
	return autoscalers.IsPaused(ctx, h.Kube)
}

func (u *Upgrade) pauseAutoscalers(ctx context.Context, s *orchestrator.Session) error {
	if !u.Freezes() {
		s.Log().Info("Autoscalers are left running.")
		// An earlier process may have had another policy.
		return u.control(s).Restore(ctx)
	}
	return u.ensurePaused(ctx, s)
}

func (u *Upgrade) ensurePaused(ctx context.Context, s *orchestrator.Session) error {
	if paused, err := autoscalers.IsPaused(ctx, u.Kube); err != nil || paused {
		return err
	}
	if err := u.anyPublisher().CheckCredentialsLast(ctx, s, "a pause"); err != nil {
		return err
	}
	return u.control(s).Pause(ctx)
}

// whileAutoscalersPaused makes sure of the pause before a step, and puts it back whenever something undoes it meanwhile.
func (u *Upgrade) whileAutoscalersPaused(run runFunc) runFunc {
	if !u.Freezes() {
		return run
	}
	return func(ctx context.Context, s *orchestrator.Session) error {
		if err := u.ensurePaused(ctx, s); err != nil {
			return err
		}
		return s.Alongside(ctx, u.control(s).KeepPaused, func(ctx context.Context) error { return run(ctx, s) })
	}
}

// BeforeStop leaves the autoscalers fit to be alone when a run stops short.
func (u *Upgrade) BeforeStop(ctx context.Context, s *orchestrator.Session) error {
	return errors.Join(u.control(s).StopDrift(ctx), u.resumeScaleUpIfSafe(ctx, s))
}

// resumeScaleUpIfSafe lets the cluster scale up again, provided that a new worker would boot safely.
func (u *Upgrade) resumeScaleUpIfSafe(ctx context.Context, s *orchestrator.Session) error {
	if !ScalingIsPaused(s.Run()) {
		return nil
	}
	view, err := u.reader().View(ctx, u.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	cannotBoot := func(g model.GroupView) bool { return g.Role == model.Worker && g.Config.Raw != nil && !g.Bootable() }
	if view.LaunchesWorkersAhead() || slices.ContainsFunc(view.Groups, cannotBoot) {
		return nil
	}
	if stale, err := u.anyPublisher().StaleClasses(ctx, view.Groups); err != nil || stale != "" {
		return err
	}
	return u.control(s).ResumeScaleUp(ctx)
}

// ScalingIsPaused reports whether the run keeps an autoscaler from adding nodes.
func ScalingIsPaused(run *state.Run) bool {
	return slices.ContainsFunc(run.Undo, autoscalers.StopsScaleUp)
}
