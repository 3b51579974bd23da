package orchestrator

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

const (
	pollEvery = 5 * time.Second
	// upkeepEvery is out of step with the polls, so that which of the two comes first is not left to chance.
	upkeepEvery = pollEvery + 3*time.Millisecond
	maxTries    = 100
)

// Condition says what is still missing, or returns "" when nothing is.
type Condition func(ctx context.Context) (missing string, err error)

// Wait polls until the condition holds. Transient errors count as "not yet", and their time is counted apart.
func (s *Session) Wait(ctx context.Context, what string, timeout time.Duration, condition Condition) error {
	var shown string
	over := func() {}
	defer func() { over() }()
	var outage time.Duration
	began := time.Now()
	for lastLook := began; ; {
		missing, err := condition(ctx)
		now := time.Now()
		if fault.IsTransient(err) {
			missing, err, outage = err.Error(), nil, outage+now.Sub(lastLook)
		}
		lastLook = now
		if err != nil || missing == "" {
			return err
		}
		if time.Since(began)-outage > timeout || outage > max(timeout, fault.OutageTimeout) {
			return &TimeoutError{What: what, Timeout: timeout, Missing: missing}
		}
		if missing != shown {
			message := fmt.Sprintf("Waiting for %s: %s", what, missing)
			s.log.Info(message)
			over()
			shown, over = missing, s.doingTemporarily(message)
		}
		if err := sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// TimeoutError reports a wait that ran out of time.
type TimeoutError struct {
	What    string
	Timeout time.Duration
	Missing string
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("gave up after waiting %s for %s: %s", e.Timeout, e.What, e.Missing)
}

// retry repeats attempt, with backoff, until it has failed with transient errors for the whole of window.
func (s *Session) retry(ctx context.Context, window time.Duration, attempt func() error) error {
	var failingSince time.Time
	delays := wait.Backoff{Duration: time.Second, Factor: 2, Cap: 30 * time.Second, Steps: maxTries}
	for tries := 1; ; tries++ {
		began := time.Now()
		err := attempt()
		if !fault.IsTransient(err) || ctx.Err() != nil {
			return err
		}
		// A roll that ran for an hour before it met an outage has a new window; maxTries bounds the total.
		if failingSince.IsZero() || time.Since(began) > window {
			failingSince = time.Now()
		}
		if time.Since(failingSince) > window || tries == maxTries {
			return fault.Permanent(fmt.Errorf("still failing after %d tries: %w", tries, err))
		}
		delay := delays.Step()
		s.log.Warn(fmt.Sprintf("Trying again in %s: %v", delay, err))
		if err := sleep(ctx, delay); err != nil {
			return err
		}
	}
}

// Alongside runs work, and meanwhile calls upkeep at every poll. A transient error of upkeep is logged.
// If it lasts, or is of another kind, work is cancelled.
func (s *Session) Alongside(ctx context.Context, upkeep, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var upkeepErr error
	var keeper sync.WaitGroup
	keeper.Go(func() {
		if upkeepErr = s.repeat(ctx, upkeep); upkeepErr != nil {
			cancel()
		}
	})
	err := work(ctx)
	cancel()
	keeper.Wait()
	if upkeepErr != nil {
		return upkeepErr
	}
	return err
}

func (s *Session) repeat(ctx context.Context, upkeep func(context.Context) error) error {
	window := max(s.retryFor, fault.OutageTimeout)
	var failingSince, loggedAt time.Time
	for sleep(ctx, upkeepEvery) == nil {
		switch err := upkeep(ctx); {
		case err == nil || ctx.Err() != nil:
			failingSince = time.Time{}
		case !fault.IsTransient(err):
			return err
		case failingSince.IsZero():
			failingSince, loggedAt = time.Now(), time.Now()
			s.log.Debug("In the background: " + err.Error())
		case time.Since(failingSince) > window:
			return fault.Permanent(fmt.Errorf("still failing after %s: %w", window, err))
		case time.Since(loggedAt) >= time.Minute:
			loggedAt = time.Now()
			s.log.Warn(fmt.Sprintf("Failing in the background for %s: %v", time.Since(failingSince).Round(time.Second), err))
		}
	}
	return nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
