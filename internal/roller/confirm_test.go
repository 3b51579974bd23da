package roller_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestWhatWasKnownIsAskedAgain(t *testing.T) {
	inBubble(t, "a warm instance that a scale-up has put into service is drained", func(t *testing.T) {
		w := oneGroup(2)
		warm := w.add(w.groups[0], "a", model.Warmed)
		warm.old = true
		opensAt := time.Now().Add(5 * time.Minute)
		w.operator.GateClosed = func(string) {
			w.groups[0].desired++
			w.refill(w.groups[0])
			w.pods.Deploy(podsim.App{Name: "late", Replicas: 3, MinAvailable: 2, Startup: time.Minute, Pod: on(warm.ID)})
		}
		w.operator.Gates = func(context.Context) string {
			if time.Now().Before(opensAt) {
				return "an alert"
			}
			return ""
		}
		_, err := w.roll(t.Context(), auto)
		require.NoError(t, err)
		require.Empty(t, w.breaches)
		require.Contains(t, w.did("cordon", true), warm.ID)
	})

	inBubble(t, "a pod that lands on a drained node while AWS does not answer is evicted", func(t *testing.T) {
		w := oneGroup(2, web)
		w.intercept = func(call string) error {
			if call != "terminate" || w.calls[call] > 1 {
				return nil
			}
			w.pods.Deploy(podsim.App{Name: "late", Kind: podsim.Bare, Replicas: 1, Pod: model.Pod{Node: "i-00000", ToleratesCordon: true}})
			return fault.Transient(errors.New("connection reset"))
		}
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "the pod default/late has no controller")
		require.Empty(t, w.pods.Destroyed)
	})

	inBubble(t, "a worker that misses a heartbeat is replaced like any other", func(t *testing.T) {
		w := oneGroup(3, web)
		var backAt time.Time
		w.intercept = func(call string) error {
			if call == "detach" && backAt.IsZero() {
				backAt = time.Now().Add(40 * time.Second)
				w.editNode("i-00002", silence)
			} else if node, _ := w.pods.Node("i-00002"); node.Silent && time.Now().After(backAt) {
				w.editNode("i-00002", func(node *model.Node) { node.Ready, node.Silent = true, false })
			}
			return nil
		}
		w.mustRoll(t, auto)
		require.Less(t, slices.Index(w.history, "detach a i-00002"), slices.Index(w.history, "cordon a i-00002"))
		require.Contains(t, w.history, "detach a i-00002")
	})

	inBubble(t, "a detached instance that EC2 does not list yet is not gone", func(t *testing.T) {
		w := oneGroup(2, web)
		var listsAt time.Time
		w.at("detach", 1, func() { listsAt = time.Now().Add(30 * time.Second) })
		w.lacksTag = func(m *machine) bool { return m.isDetached() && time.Now().Before(listsAt) }
		var running []string
		w.operator.AfterTerminate = func(_ context.Context, instance state.Instance) error {
			w.mu.Lock()
			defer w.mu.Unlock()
			if !w.machines[instance.ID].finished {
				running = append(running, instance.ID)
			}
			return nil
		}
		w.mustRoll(t, auto)
		require.Empty(t, running)
	})
}

func TestALoadBalancerKeepsAHealthyTarget(t *testing.T) {
	inBubble(t, "where it has only one", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, balancers: targetGroup})
		w.registration = time.Minute
		w.mustRoll(t, auto)
		require.Equal(t, 1, w.groups[0].fewestTargets)
		require.Equal(t, 1, w.groups[0].desired)
	})

	for _, size := range []int{1, 4} {
		inBubble(t, "where the new ones are unhealthy", func(t *testing.T) {
			w := newWorld(boot, &pool{name: "a", desired: size, balancers: targetGroup, failsHealthChecks: true})
			_, err := w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "load balancer")
			require.Equal(t, max(1, size-2), w.groups[0].fewestTargets)
		})
	}
}
