package upgrade

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Outcome is how a command that may write ended. Status is nil if it never took the lease, and Plan if it made none.
type Outcome struct {
	Plan   *Plan
	Status *Status
}

// Upgrade starts a run, or continues the unfinished one.
func (s Service) Upgrade(ctx context.Context, request Request) (Outcome, error) {
	pauses := s.watchForPause(ctx)
	free, err := s.awaitFree(ctx)
	if err != nil {
		return Outcome{}, err
	}
	last := s.ownRun(free)
	if request.OnlyResume && last != nil && hasReached(last, request.Target) {
		// A resume after a crash cannot know that the run had just finished.
		return Outcome{Status: s.status(free)}, nil
	}
	upgrade, plan, err := s.prepare(ctx, last, request)
	if err != nil || plan.NothingToDo {
		return Outcome{Plan: plan}, err
	}
	if err := checkAllGiven(upgrade); err != nil {
		return Outcome{}, err
	}
	if err := plan.refuseRetry(); err != nil && !request.Retry {
		return Outcome{Plan: plan}, err
	}
	if err := request.Approve(*plan); err != nil {
		return Outcome{Plan: plan}, err
	}

	run := last
	if !request.continues(last) {
		run = s.newRun(upgrade, plan)
		if err := s.keepPlan(ctx, run, plan); err != nil {
			return Outcome{Plan: plan}, err
		}
		if last != nil {
			succeed(run, last, plan)
		}
	} else {
		redirect(run, upgrade.Options, plan)
	}
	run.Environment, run.Aborting = s.Environment(run.ID), false
	machine := newMachine(upgrade, request)
	machine.Steps, machine.StopAfter = upgrade.Steps(), request.StopAfter
	run.Options, run.Steps = upgrade.Options, orchestrator.Records(machine.Steps, run)

	notices := &notifier{Service: s, run: run, send: request.Notify}
	upgrade.PauseRequest, upgrade.GateClosed = pauses.request, notices.gateClosed
	machine.BeforeStep = func(ctx context.Context, session *orchestrator.Session, step orchestrator.Step) error {
		if err := upgrade.BeforeStep(ctx, session, step); err != nil {
			return err
		}
		notices.stepBegins(step)
		return nil
	}
	return s.withLease(ctx, free, run, request, func(ctx context.Context, session *orchestrator.Session) error {
		notices.started(plan.Resumes)
		return machine.Run(ctx, session)
	})
}

// succeed gives a new run what the last has left: what was rejected and seen, the workloads that are short, and larger groups.
func succeed(run, last *state.Run, plan *Plan) {
	carryRejections(run, last, plan)
	run.EtcdPin, run.BootedEtcd, run.Detached = last.EtcdPin, last.BootedEtcd, last.Detached
	if run.Seen = last.Seen; last.State != state.Done {
		run.Grown, run.Losses = slices.Clone(last.Grown), steps.Inherited(last.Losses)
	}
	if !last.Finished() {
		takeOver(run, last)
	}
}

func newMachine(upgrade *steps.Upgrade, request Request) orchestrator.Machine {
	machine := orchestrator.Machine{RetryFor: max(upgrade.Options.ValidationTimeout.Duration, fault.OutageTimeout), BeforeStop: upgrade.BeforeStop}
	machine.Before = func(ctx context.Context, session *orchestrator.Session) error {
		if err := upgrade.NoteBootedEtcd(ctx, session); err != nil || !request.AcceptChanges {
			return err
		}
		return upgrade.AcceptChanges(ctx, session)
	}
	return machine
}

func (s Service) newRun(upgrade *steps.Upgrade, plan *Plan) *state.Run {
	now := plan.startedAt
	run := &state.Run{
		Kind: plan.Kind, Restore: plan.restore, Targets: plan.targets, Addons: plan.addons,
		ID:      now.Format("20060102-150405-") + strings.ToLower(rand.Text()[:6]),
		Cluster: s.Cluster.Name, ClusterCreated: s.Cluster.Created, ManagedAutoscaler: s.Cluster.ManagedAutoscaler,
		From: plan.From.String(), To: plan.To.String(), KopsVersion: plan.KopsVersion, StartedAt: now,
		Progress: state.Progress{Paces: plannedPaces(plan.Groups, upgrade.Options.Parallel)},
	}
	if upgrade.Shown == nil {
		upgrade.Shown = &state.Shown{Changes: plan.Changes.Seals(), Waived: plan.Checks.SubjectsOf(upgrade.Options.SkipChecks)}
	}
	run.Shown = upgrade.Shown
	for _, hop := range upgrade.Hops {
		run.Hops = append(run.Hops, state.Hop{Version: hop.Version.String(), RollsWorkers: hop.RollsWorkers})
	}
	return run
}

// withLease takes the lease for run, and gives work a session, which work must end.
func (s Service) withLease(ctx context.Context, free state.Reading, run *state.Run, request Request, work func(context.Context, *orchestrator.Session) error) (Outcome, error) {
	recordCommand(run, s.caller(ctx), request)
	run.State, run.Stop, run.Paused = state.Running, nil, nil
	run.Progress.SetActivity("")
	lease, err := s.Journal.Acquire(ctx, free, s.Holder, run)
	if err != nil {
		return Outcome{}, explain(err)
	}
	stop := request.Follow(func() Status { return *s.statusOf(lease.Run(), state.Reading{}) })
	err = work(ctx, orchestrator.NewSession(lease, s.Log, s.Redact))
	stop()

	run = lease.Run()
	if run.State == state.Running {
		// The end could not be saved.
		run.State = state.Failed
	}
	if errors.Is(err, state.ErrJournalGone) {
		err = fault.New(fault.Failed, "%w", err).WithFix("If the bucket keeps versions, restore that object and resume. Otherwise put back any autoscaler named above, and start again.")
	}
	return Outcome{Status: s.statusOf(run, state.Reading{})}, err
}

// Abort ends the unfinished run, and undoes what can be undone.
func (s Service) Abort(ctx context.Context, request Request) (Outcome, error) {
	free, err := s.awaitFree(ctx)
	if err != nil {
		return Outcome{}, err
	}
	run := s.unfinished(free)
	if run == nil {
		s.Log.Info("There is no unfinished run to abort.")
		return Outcome{Status: s.status(free)}, nil
	}
	if err := steps.CheckCanAbort(run); err != nil {
		return Outcome{}, err
	}
	upgrade, err := s.reopen(ctx, run, request)
	if err != nil {
		return Outcome{}, err
	}
	if err := s.checkSameRendering(run, upgrade, request); err != nil {
		return Outcome{}, err
	}
	// Of the hooks, an abort runs only the one after a render.
	if slices.Contains(upgrade.Options.Hooks, string(model.AfterRender)) {
		if err := refuseLacking(hooksLacking(upgrade, []string{string(model.AfterRender)})); err != nil {
			return Outcome{}, err
		}
	}
	if err := request.Approve(Plan{Cluster: run.Cluster, Kind: run.Purpose(), To: upgrade.Hops[len(upgrade.Hops)-1].Version}); err != nil {
		return Outcome{}, err
	}

	if err := s.rejectAborted(ctx, upgrade, run); err != nil {
		return Outcome{}, err
	}
	run.Aborting, run.Options = true, upgrade.Options
	return s.withLease(ctx, free, run, request, func(ctx context.Context, session *orchestrator.Session) error {
		return newMachine(upgrade, request).Abort(ctx, session, func(ctx context.Context) error {
			remarks, err := upgrade.Abort(ctx, session)
			if err != nil {
				return err
			}
			return session.Record(func(run *state.Run) { run.Remarks = remarks })
		})
	})
}

// Unlock takes the lease away from its holder, and frees it when that process must have stopped.
func (s Service) Unlock(ctx context.Context, approve func(holder string) error) (*Status, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	if reading.Lease == nil {
		s.Log.Info("The cluster is not locked.")
		return s.status(reading), nil
	}
	if err := approve(reading.Lease.Name); err != nil {
		return nil, err
	}
	s.Log.Info("Taking the lock from " + reading.Lease.Name + ". Waiting 45s for it to stop.")
	if err := s.Journal.Unlock(ctx, reading, s.caller(ctx).String()); err != nil {
		return nil, explain(err)
	}
	return s.Status(ctx)
}
