package roller_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

func TestEvictionsTakeTurnsOnlyWhereThatSavesTime(t *testing.T) {
	for name, c := range map[string]struct {
		minAvailable int
		callTakes    time.Duration
		overlap      bool
	}{
		"under one budget":      {4, 20 * time.Millisecond, false},
		"with no budget":        {0, 20 * time.Millisecond, true},
		"behind a slow webhook": {4, 10 * time.Second, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			w := oneGroup(2, podsim.App{Name: "web", Replicas: 12, MaxUnavailable: 6, MinAvailable: c.minAvailable, Startup: time.Second})
			var mu sync.Mutex
			busyUntil, overlapped := time.Now(), false
			w.beforeEviction = func() {
				mu.Lock()
				overlapped, busyUntil = overlapped || time.Now().Before(busyUntil), time.Now().Add(c.callTakes)
				mu.Unlock()
				time.Sleep(c.callTakes)
			}
			w.mustRoll(t, auto)
			require.Equal(t, c.overlap, overlapped)
		})
	}
}

func TestAnEvictionThatNeverLandsIsNoLoss(t *testing.T) {
	for name, app := range map[string]podsim.App{"with a budget": shop, "with none": web} {
		inBubble(t, name, func(t *testing.T) {
			w := oneGroup(2, app)
			w.intercept = func(call string) error {
				if call == "evict" {
					return fault.Transient(errors.New("etcdserver: request timed out"))
				}
				return nil
			}
			took, err := w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "etcdserver: request timed out")
			require.Less(t, took, time.Hour, "each node has its --drain-timeout, and no successor is waited for")
			require.Equal(t, app.Replicas, w.pods.Fewest(app.Name))

			w.intercept = nil
			w.mustRoll(t, auto)
		})
	}
}
