package roller

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

const maxBackoff = 30 * time.Second

// backoff spaces out the rounds while AWS throttles us or an API is down.
type backoff struct {
	since time.Time
	last  time.Duration
}

func (b *backoff) pause(ctx context.Context, log *zap.Logger, window time.Duration, cause error) error {
	if b.since.IsZero() {
		b.since = time.Now()
	}
	if time.Since(b.since) > window {
		return fault.Permanent(fmt.Errorf("still failing after %s: %w", window, cause))
	}
	b.last = min(max(time.Second, 2*b.last), maxBackoff)
	log.Warn(fmt.Sprintf("Trying again in %s: %v", b.last, cause))
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.last):
		return nil
	}
}
