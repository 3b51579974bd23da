package steps

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// pauses decides where a run may stop for a while.
type pauses struct{ *Upgrade }

// BeforeStep pauses the run between two steps, if someone has asked for that or the deadline is too near.
func (u *Upgrade) BeforeStep(ctx context.Context, s *orchestrator.Session, step orchestrator.Step) error {
	if step.ID != idRollNodes {
		if err := (groupSizes{u, s}).settle(ctx, true); err != nil {
			return err
		}
	}
	return pauses{u}.before(ctx, s, step)
}

// BeforeStop leaves the nodes, the groups and the autoscalers fit to be alone when a run stops short.
func (u *Upgrade) BeforeStop(ctx context.Context, s *orchestrator.Session) error {
	return errors.Join(u.control(s).StopDrift(ctx), u.marks().openNodes(ctx, s), groupSizes{u, s}.settle(ctx, true),
		scaling{u.lastHop()}.resumeScaleUpIfSafe(ctx, s), u.NoteBootedEtcd(ctx, s), u.noteSeen(ctx, s, u.Cluster.KubeletGroups()))
}

func (u pauses) before(ctx context.Context, s *orchestrator.Session, step orchestrator.Step) error {
	run := s.Run()
	// What an earlier process left half done must be finished first.
	isHalfDone := run.Publishing || run.Swap != state.Swap{} || run.Started(idUpdateNodes, step.Hop) && !run.Completed(idVerifyNodeConfig, step.Hop)
	// Once the control plane is done, the second update gives cluster-autoscaler its node groups back, and touches no node.
	lacksGroups := AutoscalerHasNoGroups(run) && run.Completed(idRollControlPlane, step.Hop)
	if isHalfDone || lacksGroups || !declared(step.ID).isPausePoint {
		return nil
	}
	work, takes := u.workFrom(run, step)
	return u.pausable(func(ctx context.Context, s *orchestrator.Session) error {
		// From here on a closed gate would keep the cluster from scaling up, perhaps during the very incident that closed it.
		if step.ID != idPreflight && u.StopsScaleUpEarly() && u.startsControlPlane(run, step) && len(u.Gates) > 0 {
			return u.awaitGates(ctx, s, func(ctx context.Context) error { return u.pauseIfAsked(ctx, run, work, takes) })
		}
		return u.pauseIfAsked(ctx, run, work, takes)
	})(ctx, s)
}

func (u pauses) startsControlPlane(run *state.Run, step orchestrator.Step) bool {
	servers, _ := progress.Remaining(run, idRollControlPlane)
	return servers > 0 && run.Step(idRollControlPlane, step.Hop) != nil && !run.Started(idRollControlPlane, step.Hop)
}

// workFrom says what a run commits itself to at a pause point. To publish is of no use without time for a node.
func (u pauses) workFrom(run *state.Run, step orchestrator.Step) (work string, takes time.Duration) {
	const publishing = 3 * progress.StepAllowance
	pace := progress.PaceOf(run.Progress, true)
	servers, _ := progress.Remaining(run, idRollControlPlane)
	switch {
	case step.ID == idPreflight:
		return "", 0
	case !u.startsControlPlane(run, step):
		return "publishing the configuration", publishing
	case u.StopsScaleUpEarly():
		return "replacing the whole control plane, during which the cluster cannot scale up,", 2*publishing + u.wholeControlPlane(servers, pace)
	}
	return "publishing the configuration and replacing a control-plane node", publishing + pace.Boot + pace.Drain
}

// wholeControlPlane is the time that its roll takes, with the waits that the user has asked for.
func (u pauses) wholeControlPlane(servers int, pace roller.Pace) time.Duration {
	return time.Duration(servers)*(pace.Boot+pace.Drain+u.Options.ControlPlaneInterval.Duration) + u.Options.Bake.Duration
}

// StopsScaleUpEarly reports whether an autoscaler cannot add nodes from the first update until the control plane is done.
// kops's cluster-autoscaler may have no node groups then, and Karpenter's nodes would get too new a kube-proxy.
func (u *Upgrade) StopsScaleUpEarly() bool {
	return u.DropsNodeGroups() || u.putsKarpenterAhead()
}

func (u *Upgrade) putsKarpenterAhead() bool {
	return !u.program().publishing.KeepsVersion && u.anyPublisher().PinsKarpenter()
}

// mustGoOnToScaleUp holds once that time has begun.
func (u pauses) mustGoOnToScaleUp(run *state.Run) bool {
	isUnderWay := func(h state.Hop) bool {
		return run.Started(idUpdateControlPlane, h.Version) && !run.Completed(idRollControlPlane, h.Version)
	}
	return AutoscalerHasNoGroups(run) || u.putsKarpenterAhead() && slices.ContainsFunc(run.Hops, isUnderWay)
}

// deadline does not apply while a pause would leave the cluster unable to scale up until the next window.
func (u pauses) deadline(run *state.Run) time.Time {
	if u.mustGoOnToScaleUp(run) {
		return time.Time{}
	}
	return u.Until
}

func (u pauses) pauseIfAsked(ctx context.Context, run *state.Run, work string, takes time.Duration) error {
	if u.PauseRequest != nil {
		if request := u.PauseRequest(ctx); request != nil {
			return roller.RequestedPause(*request)
		}
	}
	if late := roller.DeadlinePause(u.deadline(run), work, takes); late != nil {
		return late
	}
	return nil
}

// pausable turns a pause within a step into a stop, once the cluster is fit to be left for days. The exit code is 5 unless
// something has gone wrong as well.
func (u pauses) pausable(run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		err := run(ctx, s)
		paused, isPause := errors.AsType[*roller.Paused](err)
		if !isPause {
			return err
		}
		fix, errTidy := u.cleanUpForPause(ctx, s)
		if errTidy != nil {
			return errTidy
		}
		// Any stop tries this once. A pause promises it, so here a failure is retried.
		if err := u.BeforeStop(ctx, s); err != nil {
			return err
		}
		fix = strings.TrimSpace(paused.Fix + " " + fix)
		if paused.IsFailure {
			return fault.New(fault.Failed, "stopped, since %s", paused.Reason).WithFix("%s", fix)
		}
		if err := s.Record(func(run *state.Run) { run.Paused = &paused.Pause }); err != nil {
			return err
		}
		return fault.New(fault.Waiting, "paused, since %w", err).WithFix("%s", fix)
	}
}

// cleanUpForPause leaves the taints, which only make the scheduler prefer new nodes, and Karpenter's budgets, without which it would drift on.
func (u pauses) cleanUpForPause(ctx context.Context, s *orchestrator.Session) (advice string, err error) {
	advice = "Resume when you are ready."
	hasRolled := slices.ContainsFunc(s.Run().Steps, func(step state.Step) bool {
		return (step.ID == idRollControlPlane || step.ID == idRollNodes) && !step.StartedAt.IsZero() && step.State != state.StepDone
	})
	if !hasRolled {
		return advice, nil
	}
	// Karpenter may launch again only once kops's addon has given its classes the new user data.
	if publisher := u.anyPublisher(); publisher.PinsKarpenter() && ScalingIsPaused(s.Run()) {
		if err := publisher.AwaitNodeClasses(ctx, s); err != nil {
			return "", err
		}
	}
	view, err := u.reader().View(ctx, u.Cluster.KubeletGroups())
	if err != nil {
		return "", err
	}
	// The cordon of a node that was set aside, or that an earlier process left half drained.
	if err := u.marks().clear(ctx, s, view, func(node model.Node) bool { return node.Draining }); err != nil {
		return "", err
	}
	var detached []string
	for _, group := range view.Groups {
		for _, instance := range model.Where(group.Instances, func(i model.Instance) bool { return i.State == model.Detached }) {
			detached = append(detached, instance.ID+" of "+group.Name)
		}
	}
	if len(detached) > 0 {
		advice += " Until then, these old instances are detached, and keep running beside their replacements: " + model.Brief(detached) + "."
	}
	return advice, u.control(s).ReleaseScaleDown(ctx)
}
