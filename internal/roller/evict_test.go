package roller_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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
