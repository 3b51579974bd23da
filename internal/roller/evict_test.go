package roller_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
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

// With enough replicas on a node, one of them is due for another try at any moment.
func TestARollEndsWhenNoEvictionEverLands(t *testing.T) {
	many := podsim.App{Name: "many", Replicas: 40, MaxUnavailable: 10, Startup: time.Second}
	for _, answer := range []error{fault.Transient(errors.New("etcdserver: request timed out")), model.ErrEvictionRefused, model.ErrEvictionDenied} {
		for _, app := range []podsim.App{shop, web, many} {
			inBubble(t, app.Name+": "+answer.Error(), func(t *testing.T) {
				w := oneGroup(2, app)
				w.intercept = func(call string) error {
					if call == "evict" {
						return answer
					}
					return nil
				}
				took, err := w.roll(t.Context(), 2)
				require.ErrorContains(t, err, answer.Error())
				require.Less(t, took, 2*time.Hour, "each node has its --drain-timeout, and no successor is waited for")
				require.Equal(t, app.Replicas, w.pods.Fewest(app.Name))

				w.intercept = nil
				w.mustRoll(t, 2)
			})
		}
	}
}
