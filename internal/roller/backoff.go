package roller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// A watch reconnects by itself, so asking whether it has costs nothing. Other calls are worth sparing.
const maxBackoff, maxBackoffForAPI = 30 * time.Second, tick

// apiDown is the error of a snapshot that is out of date.
type apiDown struct{ error }

func (e apiDown) Unwrap() error { return e.error }

// backoff spaces out the rounds while AWS throttles us or an API is down.
type backoff struct {
	since, loggedAt time.Time
	last            time.Duration
}

func (b *backoff) pause(ctx context.Context, run Run, window time.Duration, cause error) error {
	if b.since.IsZero() {
		b.since = time.Now()
	}
	if time.Since(b.since) > window {
		return fault.Permanent(fmt.Errorf("still failing after %s: %w", window, cause))
	}
	b.last = min(max(time.Second, 2*b.last), maxBackoff)
	_, down := errors.AsType[apiDown](cause)
	if down {
		b.last = maxBackoffForAPI
	}
	if !down {
		run.Log().Warn(fmt.Sprintf("Trying again in %s: %v", b.last, cause))
	} else if time.Since(b.loggedAt) >= time.Minute {
		b.loggedAt = time.Now()
		run.Doing("Waiting for the Kubernetes API")
		run.Log().Info("Waiting for the Kubernetes API: " + cause.Error())
	}
	return sleep(ctx, b.last)
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
