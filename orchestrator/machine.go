// Package orchestrator walks a list of steps under a lease, journals each one, and retries a step whose error is retryable.
// It knows nothing of kops.
package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Step is one stage of an upgrade.
type Step struct {
	ID    string
	Hop   string
	Title string
	// Holds looks at the world and reports whether the goal of a step that the journal calls done is still met.
	Holds func(ctx context.Context, run *state.Run) (bool, error)
	// Run reaches the goal from wherever an earlier attempt stopped, and proves it.
	Run func(ctx context.Context, session *Session) error
}

// Named reports whether name, a step ID with or without "@HOP", means this step.
func (s Step) Named(name string) bool { return name == s.ID || name == s.ID+"@"+s.Hop }

// Machine runs steps in order.
type Machine struct {
	Steps []Step
	// StopAfter names a step after which the run waits for the user. If several hops have it, the run passes
	// those that were done before, but never the last.
	StopAfter string
	// RetryFor is how long a step may keep failing with retryable errors, and how long a lapsed lease is waited for.
	RetryFor time.Duration
	// Before, if set, runs once, ahead of the first step or of an abort.
	Before func(ctx context.Context, session *Session) error
	// BeforeStep, if set, is called for each step that is about to run. With an error, the step does not begin.
	BeforeStep func(ctx context.Context, session *Session, step Step) error
	// BeforeStop makes the cluster safe to leave when the run stops short, if the lease is still ours.
	BeforeStop func(ctx context.Context, session *Session) error
}

// Run walks the steps, records the outcome, and releases the session's lease.
// When ctx ends, it stops at the next safe point. If the lease lapses, it waits for the state store and walks again.
func (m Machine) Run(ctx context.Context, session *Session) error {
	earlier := session.Run()
	return m.runAndRecord(ctx, session, state.Done, func(ctx context.Context) error { return m.walk(ctx, session, earlier) })
}

// Abort is Run with undo in place of the steps. If that succeeds, the run ends as aborted.
func (m Machine) Abort(ctx context.Context, session *Session, undo func(context.Context) error) error {
	return m.runAndRecord(ctx, session, state.Aborted, func(ctx context.Context) error {
		return session.retry(ctx, m.RetryFor, func() error { return undo(ctx) })
	})
}

func (m Machine) runAndRecord(ctx context.Context, session *Session, finished state.RunState, work func(context.Context) error) error {
	var err error
	if m.Before != nil {
		err = session.whileLeased(ctx, m.RetryFor, func(ctx context.Context) error {
			return session.retry(ctx, m.RetryFor, func() error { return m.Before(ctx, session) })
		})
	}
	if err == nil {
		err = session.whileLeased(ctx, m.RetryFor, work)
	}
	err = session.explain(ctx, err)
	if session.lease.Context().Err() != nil && err != nil {
		return session.end(finished, err)
	}

	var endErr error
	_ = session.whileLeased(ctx, m.RetryFor, func(context.Context) error {
		if err != nil {
			m.cleanUp(session)
		}
		endErr = session.end(finished, err)
		return endErr
	})
	return endErr
}

// cleanUp goes on through an interrupt, since that is one of the stops that it is for.
func (m Machine) cleanUp(session *Session) {
	if m.BeforeStop == nil {
		return
	}
	const tidyTimeout = time.Minute
	ctx, cancel := context.WithTimeout(session.lease.Context(), tidyTimeout)
	defer cancel()
	if err := m.BeforeStop(ctx, session); err != nil {
		session.log.Warn("Cleanup failed: " + err.Error())
	}
}

// walk is given the run as earlier processes left it.
func (m Machine) walk(ctx context.Context, session *Session, earlier *state.Run) error {
	for i, step := range m.Steps {
		session := session.in(step, m.RetryFor)
		session.Doing(step.Title)
		heading := fmt.Sprintf("[%d/%d] %s: %s", i+1, len(m.Steps), step.ID, step.Title)
		if err := session.retry(ctx, m.RetryFor, func() error { return m.advance(ctx, session, step, heading) }); err != nil {
			return fmt.Errorf("%s: %w", step.ID, err)
		}
		// Running a job again must not carry it through the approval that it stopped for.
		namedLater := slices.ContainsFunc(m.Steps[i+1:], func(later Step) bool { return later.Named(m.StopAfter) })
		if step.Named(m.StopAfter) && (!earlier.Completed(step.ID, step.Hop) || !namedLater) && i < len(m.Steps)-1 {
			return fault.New(fault.Waiting, "stopped after %s, as asked", step.ID)
		}
	}
	return nil
}

// advance skips a step only if the journal and the world agree that it is done.
func (m Machine) advance(ctx context.Context, session *Session, step Step, heading string) error {
	if run := session.Run(); run.Completed(step.ID, step.Hop) {
		holds, err := step.Holds(ctx, run)
		if err != nil {
			return err
		}
		if holds {
			session.log.Info(heading + " (already done)")
			return nil
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if m.BeforeStep != nil {
		if err := m.BeforeStep(ctx, session, step); err != nil {
			return err
		}
	}
	session.log.Info(heading)
	if err := mark(session, step, state.StepRunning); err != nil {
		return err
	}
	if err := step.Run(ctx, session); err != nil {
		return err
	}
	return mark(session, step, state.StepDone)
}

func mark(session *Session, step Step, to state.StepState) error {
	if session.Run().Step(step.ID, step.Hop) == nil {
		return errors.New("the journal does not list this step")
	}
	return session.Record(func(run *state.Run) {
		record, now := run.Step(step.ID, step.Hop), time.Now().UTC()
		record.State, record.EndedAt = to, time.Time{}
		if record.StartedAt.IsZero() {
			record.StartedAt = now
		}
		if to == state.StepDone {
			record.EndedAt = now
		}
	})
}

// Records returns the journal entries for steps, with whatever progress run has made on each.
func Records(steps []Step, run *state.Run) []state.Step {
	records := make([]state.Step, len(steps))
	for i, step := range steps {
		records[i] = state.Step{ID: step.ID, Hop: step.Hop, State: state.StepPending}
		if earlier := run.Step(step.ID, step.Hop); earlier != nil {
			records[i] = *earlier
		}
	}
	return records
}

func stepFields(step Step) []zap.Field {
	return []zap.Field{zap.String("step", step.ID), zap.String("hop", step.Hop)}
}
