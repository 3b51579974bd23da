package state

import (
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// requestTimeout keeps one hung request from using up the whole time that we have to renew.
const requestTimeout = 8 * time.Second

var errTryAgain = errors.New("the write was not stored")

// retry repeats attempt while it fails with a transient error, for no longer than a holder may go without renewing.
func retry(ctx context.Context, attempt func(context.Context) error) error {
	deadline := time.Now().Add(renewDeadline)
	delays := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Cap: 3 * time.Second, Steps: math.MaxInt}
	for {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := attempt(limited)
		cancel()
		if err == nil || !isRetryable(err) || time.Now().After(deadline) {
			return err
		}
		if sleep(ctx, delays.Step()) != nil {
			return err
		}
	}
}

func isRetryable(err error) bool {
	var marked interface{ Transient() bool }
	return errors.Is(err, errTryAgain) || errors.Is(err, context.DeadlineExceeded) ||
		errors.As(err, &marked) && marked.Transient()
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
