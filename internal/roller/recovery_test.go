package roller_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func lone(name, node string) podsim.App {
	return podsim.App{Name: name, Replicas: 1, Startup: 5 * time.Second, Pod: on(node)}
}

// crashOnNew has some workloads crash on every new node.
func (w *world) crashOnNew(apps ...string) {
	w.pods.FailsOn = func(pod *model.Pod) bool { return slices.Contains(apps, pod.Workload) && !w.machines[pod.Node].old }
}

// requireInService holds after a roll has given up: each workload is whole, and every node takes pods.
func (w *world) requireInService(t *testing.T, apps ...podsim.App) {
	t.Helper()
	for _, app := range apps {
		require.Equal(t, app.Replicas, w.pods.Ready(app.Name), app.Name)
		require.GreaterOrEqual(t, w.pods.Fewest(app.Name), app.Replicas-1, app.Name)
	}
	for id := range w.machines {
		node, _ := w.pods.Node(id)
		require.False(t, node.Cordoned || node.Repels == "NoSchedule", id)
	}
	require.Empty(t, w.breaches)
}

func TestSuccessorsThatFail(t *testing.T) {
	for _, inFlight := range []int{auto, 4} {
		inBubble(t, fmt.Sprint("each application gets its node back, with ", inFlight, " in flight"), func(t *testing.T) {
			apps := []podsim.App{lone("one", "i-00000"), lone("two", "i-00000"), lone("three", "i-00001"), db, web, shop}
			w := twoGroups(apps...)
			w.crashOnNew("one", "two", "three", "db", "web", "shop")
			took, err := w.roll(t.Context(), inFlight)
			require.ErrorContains(t, err, "several workloads do not work on the new nodes")
			require.ErrorContains(t, err, "CrashLoopBackOff")
			require.Equal(t, fault.Failed, fault.KindOf(err))
			require.Contains(t, fault.FixOf(err), "rollback")
			require.Len(t, w.old(), 8)
			require.Less(t, took, 6*time.Minute, "a crash loop is certain long before --drain-timeout")
			w.requireInService(t, apps...)
		})
	}

	inBubble(t, "one workload sets aside only its own nodes", func(t *testing.T) {
		picky := lone("picky", "i-00000")
		w := twoGroups(picky, web)
		w.crashOnNew("picky")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "1 workload did not recover from a drain: Deployment default/picky")
		require.ErrorContains(t, err, "ready again")
		require.Equal(t, []string{"i-00000"}, w.old())
		require.Equal(t, 1, w.pods.Ready("picky"))
	})

	inBubble(t, "a pod with no probe, which is ready until it crashes, proves nothing", func(t *testing.T) {
		brief := podsim.App{Name: "brief", Replicas: 2, CrashesAfter: 3 * time.Second}
		w := oneGroup(2, brief)
		w.crashOnNew("brief")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "Deployment default/brief")
		require.Len(t, w.old(), 2)
		w.requireInService(t, brief)
	})

	inBubble(t, "a process that is killed at any call leaves the next one to give the node back", func(t *testing.T) {
		for _, call := range []string{"cordon", "evict", "clear marks", "repel", "restart"} {
			app := lone("one", "i-00000")
			w := oneGroup(1, app)
			w.crashOnNew("one")
			ctx, kill := context.WithCancel(t.Context())
			w.at(call, 1, kill)
			_, err := w.roll(ctx, auto)
			require.ErrorIs(t, err, context.Canceled, call)
			_, err = w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "Deployment default/one", call)
			w.requireInService(t, app)
		}
	})

	inBubble(t, "a budget that is not met is not overridden even for a failed pod", func(t *testing.T) {
		w := oneGroup(3, podsim.App{Name: "shop", Replicas: 3, MinAvailable: 2})
		w.crashOnNew("shop")
		w.at("clear marks", 1, func() { w.pods.Flap("shop", time.Hour) })
		took, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "STILL SHORT, since its PodDisruptionBudget is not met")
		require.Contains(t, fault.FixOf(err), "kubectl delete pod -n default shop-")
		require.Equal(t, 1, w.pods.Evictions)
		require.Less(t, took, 12*time.Minute)
	})

	inBubble(t, "once the cause is gone, the same command finishes", func(t *testing.T) {
		w := twoGroups(lone("one", "i-00000"), db, shop)
		w.crashOnNew("one", "db", "shop")
		_, err := w.roll(t.Context(), auto)
		require.Error(t, err)
		w.crashOnNew()
		_, err = w.roll(t.Context(), auto)
		require.NoError(t, err)
		require.Empty(t, w.old())
		require.Empty(t, w.losses)
	})

	inBubble(t, "a workload that was crashing before stops nothing", func(t *testing.T) {
		w := twoGroups()
		w.pods.FailsOn = func(*model.Pod) bool { return true }
		w.deploy(lone("one", "i-00000"), db)
		w.mustRoll(t, auto)
	})

	inBubble(t, "a node that is given back is in its load balancer again", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 2, balancers: targetGroup, hooks: []string{"backup"}})
		w.deploy(lone("one", "i-00001"))
		w.crashOnNew("one")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "node i-00001 of a was given back")
		require.Equal(t, model.TargetHealthy, w.targetState(w.machines["i-00001"]))
	})

	inBubble(t, "a group that may not surge loses one node, and no second", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 3, zones: []string{"a", "b", "c"}, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}})
		w.deploy(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, Zonal: true})
		w.crashOnNew("db")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "STILL SHORT of a replica, and no old node is left for it")
		require.Len(t, w.old(), 2)
		require.Equal(t, 2, w.pods.Ready("db"))
	})
}

func TestOnlyASuccessorMakesALossGood(t *testing.T) {
	inBubble(t, "the last replica stays although it fails a probe", func(t *testing.T) {
		pair := podsim.App{Name: "pair", Replicas: 2, Startup: 5 * time.Second, Pod: on("i-00000")}
		for flapAt := time.Duration(0); flapAt < 90*time.Second; flapAt += 10 * time.Second {
			w := oneGroup(1, pair)
			w.crashOnNew("pair")
			var evictedAt time.Time
			w.intercept = func(string) error {
				if evictedAt.IsZero() && w.pods.Evictions > 0 {
					evictedAt = time.Now()
				}
				if !evictedAt.IsZero() && time.Since(evictedAt) >= flapAt {
					w.pods.Flap("pair", 20*time.Second)
					w.intercept = nil
				}
				return nil
			}
			original := w.pods.PodsOn("i-00000")
			_, err := w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "Deployment default/pair")
			require.True(t, slices.ContainsFunc(w.pods.PodsOn("i-00000"), func(pod model.Pod) bool { return pod.UID == original[1].UID }), flapAt)
		}
	})

	inBubble(t, "a replica that is failing a probe as the run begins is not taken for broken", func(t *testing.T) {
		app := lone("one", "i-00000")
		w := oneGroup(1, app)
		w.crashOnNew("one")
		w.pods.Flap("one", 2*boot)
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "Deployment default/one")
		w.requireInService(t, app)
	})

	inBubble(t, "successors that have no room cost one replica, however often a job resumes", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 5, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}})
		w.pods.PodsPerNode = 1
		w.deploy(podsim.App{Name: "big", Replicas: 5, Startup: 5 * time.Second})
		w.groups[0].neverBoot = true
		for range 4 {
			_, err := w.roll(t.Context(), auto)
			require.Error(t, err)
			require.Equal(t, 4, w.pods.Ready("big"))
			w.wait(24 * time.Hour)
		}
	})

	inBubble(t, "and with a surge, not even that", func(t *testing.T) {
		big := podsim.App{Name: "big", Replicas: 5, Startup: 5 * time.Second}
		w := oneGroup(5)
		w.pods.PodsPerNode = 1
		w.deploy(big)
		w.pods.HasRoom = func(node string) bool { return w.machines[node].old }
		for range 4 {
			_, err := w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "has found no node")
			w.requireInService(t, big)
			w.wait(24 * time.Hour)
		}
	})
}

func TestPlaces(t *testing.T) {
	inBubble(t, "a node in the right zone is no place for a pod that selects another group", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "db", desired: 1, zones: []string{"a"}}, &pool{name: "web", desired: 1, zones: []string{"a"}})
		w.deploy(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 1, Zonal: true, Selector: labels.Set{"group": "db"}})
		w.groups[0].launchIn = "b"
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "node i-00000 of db cannot be drained: no other node would take its pod default/db-0")
		require.Contains(t, fault.FixOf(err), "tied to a zone")
		require.Equal(t, []string{"i-00000"}, w.old())
		require.Zero(t, w.pods.Evictions)
	})
}

func TestAPauseHidesNoFailure(t *testing.T) {
	pauseWhen := func(w *world, isDue func() bool) {
		w.operator.PauseRequest = func(context.Context) *state.Pause {
			if isDue() {
				return &state.Pause{Cause: state.PausedOnRequest, By: "ops"}
			}
			return nil
		}
	}

	inBubble(t, "such as a node that was set aside", func(t *testing.T) {
		w := oneGroup(4, podsim.App{Name: "stuck", Replicas: 1, MinAvailable: 1, Pod: on("i-00000")})
		pauseWhen(w, func() bool { return len(w.old()) < 4 })
		_, err := w.roll(t.Context(), 1)
		var paused *roller.Paused
		require.ErrorAs(t, err, &paused)
		require.True(t, paused.IsFailure)
		require.ErrorContains(t, err, "node i-00000 of a cannot be drained")
	})

	inBubble(t, "and waits for no pod that takes days to stop", func(t *testing.T) {
		const grace = 72 * time.Hour
		w := oneGroup(2, podsim.App{Name: "runner", Kind: model.KindStatefulSet, Replicas: 2, Grace: grace, Pod: model.Pod{Node: "i-00000", GracePeriod: grace}})
		pauseWhen(w, func() bool { return w.pods.Evictions > 0 })
		took, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "ops asked for a pause")
		require.Less(t, took, 17*time.Minute)
		require.Equal(t, 1, w.pods.Evictions)
	})

	inBubble(t, "nor does --drain-timeout, once that pod has stopped", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "quick", Replicas: 1, Grace: time.Second, Pod: model.Pod{Node: "i-00000", GracePeriod: 72 * time.Hour}},
			podsim.App{Name: "stuck", Replicas: 2, MinAvailable: 1, Broken: 1, Pod: on("i-00000")})
		took, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "after 15m0s it still runs default/stuck-")
		require.Less(t, took, 20*time.Minute)
	})
}
