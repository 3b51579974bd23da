package orchestrator

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

func TestTroubleInUpkeep(t *testing.T) {
	throttled, denied := fault.Transient(errors.New("throttled")), errors.New("denied")
	for name, c := range map[string]struct {
		trouble   error
		lasts     time.Duration
		stopsWith string
		warnings  int
	}{
		"a blip is only in the log file": {trouble: throttled, lasts: 20 * time.Second},
		"an outage is shown each minute": {trouble: throttled, lasts: 200 * time.Second, warnings: 3},
		"one that lasts stops the work":  {trouble: throttled, lasts: time.Hour, stopsWith: "still failing after 15m0s: throttled", warnings: 14},
		"one that cannot pass does too":  {trouble: denied, lasts: time.Hour, stopsWith: "denied"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				core, logs := observer.New(zap.DebugLevel)
				session, began := &Session{log: zap.New(core), retryFor: 15 * time.Minute}, time.Now()
				upkeep := func(context.Context) error {
					if time.Since(began) < c.lasts {
						return c.trouble
					}
					return nil
				}

				err := session.Alongside(t.Context(), upkeep, func(ctx context.Context) error { return sleep(ctx, time.Hour) })

				require.Equal(t, c.warnings, logs.FilterLevelExact(zap.WarnLevel).Len())
				if c.stopsWith == "" {
					require.NoError(t, err)
					require.Contains(t, logs.All()[0].Message, "throttled")
				} else {
					require.EqualError(t, err, c.stopsWith)
					require.False(t, fault.IsTransient(err))
				}
			})
		})
	}
}
