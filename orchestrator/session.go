package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Session is one process's turn at a run: the way in which steps reach the journal, change things and wait.
type Session struct {
	lease  *state.Lease
	log    *zap.Logger
	redact func(string) string
	step   Step
	// retryFor is how long the step may keep failing with retryable errors.
	retryFor time.Duration
}

// NewSession starts a turn at the run that lease holds. Every text passes through redact on its way to the journal.
func NewSession(lease *state.Lease, log *zap.Logger, redact func(string) string) *Session {
	return &Session{lease: lease, log: log, redact: redact}
}

func (s *Session) in(step Step, retryFor time.Duration) *Session {
	return &Session{lease: s.lease, log: s.log.With(stepFields(step)...), redact: s.redact, step: step, retryFor: retryFor}
}

// Log is where progress goes.
func (s *Session) Log() *zap.Logger { return s.log }

// Run returns a copy of the run as last saved.
func (s *Session) Run() *state.Run { return s.lease.Run() }

// Record saves a change to the run.
func (s *Session) Record(change func(*state.Run)) error { return s.lease.Update(change) }

// Observe changes the run's progress, which reaches the journal with its next write.
func (s *Session) Observe(change func(*state.Progress)) { s.lease.Observe(change) }

// Doing says what the run is busy with, or waiting for, right now.
func (s *Session) Doing(activity string) {
	activity = s.redact(activity)
	s.Observe(func(progress *state.Progress) { progress.SetActivity(activity) })
}

// doingTemporarily is Doing for a while. Afterwards the earlier activity is back, unless another has been named meanwhile.
func (s *Session) doingTemporarily(activity string) (over func()) {
	var earlier, ours state.Progress
	activity = s.redact(activity)
	s.Observe(func(progress *state.Progress) {
		earlier = *progress
		progress.SetActivity(activity)
		ours = *progress
	})
	return func() {
		s.Observe(func(progress *state.Progress) {
			if progress.Activity == ours.Activity {
				progress.Activity, progress.ActivitySince = earlier.Activity, earlier.ActivitySince
			}
		})
	}
}

// Found keeps findings for the run's report.
func (s *Session) Found(findings ...state.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	return s.Record(func(run *state.Run) {
		for _, finding := range findings {
			finding.Time, finding.Hop = time.Now().UTC(), s.step.Hop
			finding.Message, finding.Fix, finding.Details = s.redact(finding.Message), s.redact(finding.Fix), s.redact(finding.Details)
			run.AddFinding(finding)
		}
	})
}

// Note shows a message and keeps it in the run's history.
func (s *Session) Note(message string) error { return s.event(state.EventNote, message) }

func (s *Session) event(kind state.EventKind, message string) error {
	s.log.Info(message)
	return s.Record(func(run *state.Run) {
		run.AddEvent(state.Event{Time: time.Now().UTC(), Kind: kind, Hop: s.step.Hop, Step: s.step.ID, Message: s.redact(message)})
	})
}

// Change journals what is about to happen, which also proves that the lease is still ours, and then does it.
// An interrupt cancels it, so it must be safe to leave half done.
func (s *Session) Change(ctx context.Context, what string, timeout time.Duration, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer s.doingTemporarily(what)()
	if err := s.event(state.EventChange, what); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := do(limited)
	if err != nil && ctx.Err() == nil && limited.Err() != nil && !fault.IsTransient(err) {
		return fault.Permanent(fmt.Errorf("%q did not finish within %s: %w", what, timeout, err))
	}
	return err
}

// ChangeWhole is Change for a write that an interrupt must let finish. Only the loss of the lease stops it.
func (s *Session) ChangeWhole(ctx context.Context, what string, timeout time.Duration, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.Change(s.lease.Context(), what, timeout, do)
}

// whileLeased runs work under a context that also ends when the lease does.
// If the lease lapses, it waits up to timeout to regain it, and then runs work again.
func (s *Session) whileLeased(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	for {
		leased, cancel := context.WithCancel(ctx)
		unhook := context.AfterFunc(s.lease.Context(), cancel)
		err := work(leased)
		unhook()
		cancel()
		if err == nil || !s.lease.Lapsed() || ctx.Err() != nil {
			return err
		}
		s.log.Warn(fmt.Sprintf("The state store does not answer, so all changes have stopped. Waiting up to %s for it.", timeout))
		s.Doing("Waiting for the state store")
		lapsed := time.Now()
		if err := s.lease.Regain(ctx, timeout); err != nil {
			return err
		}
		// A failure ends the lease again, which the work then meets.
		_ = s.Note(fmt.Sprintf("The state store is back after %s, and nobody else has written to the journal. Going on.", time.Since(lapsed).Round(time.Second)))
	}
}

// explain replaces an error that only reports a cancellation with the reason for it.
func (s *Session) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case s.lease.Lapsed() && ctx.Err() != nil:
		return fault.New(fault.Interrupted, "interrupted")
	case s.lease.Context().Err() != nil:
		return fault.As(fault.Failed, context.Cause(s.lease.Context()))
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || fault.IsTransient(err)):
		return fault.New(fault.Interrupted, "interrupted")
	case fault.KindOf(err) == fault.Usage:
		// "Bad input" promises that nothing was changed, which no longer holds once a run has begun.
		return fault.As(fault.Failed, err)
	}
	return err
}

// end records how the turn ended and frees the lease. A nil err finishes the run in the state given.
func (s *Session) end(finished state.RunState, err error) error {
	s.Doing("")
	saveErr := s.lease.Release(func(run *state.Run) {
		if err == nil {
			run.State, run.EndedAt, run.Stop = finished, time.Now().UTC(), nil
			return
		}
		runState, stepState := state.Failed, state.StepFailed
		if kind := fault.KindOf(err); kind == fault.Waiting || kind == fault.Interrupted {
			runState, stepState = state.Waiting, state.StepWaiting
		}
		run.State, run.Stop = runState, state.NewStop(s.redact(err.Error()), s.redact(fault.FixOf(err)))
		run.AddEvent(state.Event{Time: time.Now().UTC(), Kind: state.EventStop, Message: "Stopped: " + run.Stop.Message})
		for i := range run.Steps {
			if run.Steps[i].State == state.StepRunning {
				run.Steps[i].State = stepState
			}
		}
	})
	if err == nil && saveErr != nil {
		return fault.As(fault.Failed, saveErr)
	}
	return err
}
