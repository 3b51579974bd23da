package roller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// apiDown is the error of a snapshot that is out of date.
type apiDown struct{ error }

func (e apiDown) Unwrap() error { return e.error }

// backoff spaces out the rounds while AWS throttles us or an API is down.
type backoff struct {
	since    time.Time
	isLogged bool
	delays   wait.Backoff
}

func (b *backoff) pause(ctx context.Context, run Run, window time.Duration, cause error) error {
	if b.since.IsZero() {
		b.since = time.Now()
		b.delays = wait.Backoff{Duration: time.Second, Factor: 2, Cap: 30 * time.Second, Steps: math.MaxInt}
	}
	if time.Since(b.since) > window {
		return fault.Permanent(fmt.Errorf("still failing after %s: %w", window, cause))
	}
	if _, down := errors.AsType[apiDown](cause); !down {
		delay := b.delays.Step()
		run.Log().Warn(fmt.Sprintf("Trying again in %s: %v", delay, cause))
		return sleep(ctx, delay)
	}
	if !b.isLogged {
		b.isLogged = true
		run.Doing("Waiting for the Kubernetes API: " + cause.Error())
		run.Log().Info("Waiting for the Kubernetes API: " + cause.Error())
	}
	// A watch reconnects by itself, and asking whether it has costs no request.
	return sleep(ctx, tick)
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
