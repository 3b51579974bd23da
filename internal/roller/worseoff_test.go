package roller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

func TestNoRollSucceedsWithAWorkloadWorseOff(t *testing.T) {
	inBubble(t, "when it is run again with nothing left to replace", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}})
		w.deploy(lone("blog", ""))
		w.crashOnNew("blog")
		for range 2 {
			_, err := w.roll(t.Context(), auto)
			require.ErrorContains(t, err, "STILL SHORT")
		}
		w.crashOnNew()
		w.wait(5 * time.Minute)
		_, err := w.roll(t.Context(), auto)
		require.NoError(t, err)
	})

	inBubble(t, "whose pod someone else has sent to a new node", func(t *testing.T) {
		app := lone("db", "i-00001")
		app.Kind, app.Pod.Node = model.KindStatefulSet, ""
		w := oneGroup(2, lone("first", "i-00000"), app)
		w.crashOnNew("db")
		w.at("cordon", 1, func() { w.pods.Delete("db") })
		_, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "StatefulSet default/db")
		require.Equal(t, 1, w.pods.Ready("db"))
	})

	inBubble(t, "that was not ready yet at the start", func(t *testing.T) {
		w := oneGroup(1)
		w.pods.Deploy(podsim.App{Name: "infer", Replicas: 1, Startup: boot / 2})
		w.pods.HasRoom = func(node string) bool { return w.machines[node].old }
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "has found no node")
		require.Equal(t, 1, w.pods.Ready("infer"))
	})

	inBubble(t, "that has moved, and then loses its room", func(t *testing.T) {
		w := oneGroup(2, lone("low", "i-00000"))
		w.at("terminate", 2, func() {
			w.pods.PodsPerNode = 0
			for id := range w.machines {
				w.editNode(id, func(*model.Node) {})
			}
			w.pods.Delete("low")
		})
		_, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "Deployment default/low")
	})

	inBubble(t, "whose operator is slow to create its pod", func(t *testing.T) {
		w := oneGroup(1, podsim.App{Name: "kafka", Kind: "StrimziPodSet", Replicas: 1, CreatesAfter: time.Minute})
		w.crashOnNew("kafka")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "StrimziPodSet default/kafka")
		require.Equal(t, 1, w.pods.Ready("kafka"))
	})

	inBubble(t, "that fails just after the last node has gone", func(t *testing.T) {
		w := oneGroup(1, lone("blog", ""))
		w.afterRoll = func() { w.pods.Flap("blog", time.Hour) }
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "Deployment default/blog")
	})

	inBubble(t, "which is a DaemonSet that no canary ran", func(t *testing.T) {
		w := oneGroup(1, daemon)
		w.crashOnNew("logs")
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "DaemonSet default/logs has no Ready pod on i-00001")
		require.Zero(t, w.calls["cordon"])
	})
}

func TestAHealthyWorkloadStopsNoRoll(t *testing.T) {
	for _, replicas := range []int{2, 4, 6, 8, 12} {
		inBubble(t, "with a hard spread over hostnames", func(t *testing.T) {
			w := oneGroup(2, podsim.App{Name: "shop", Replicas: replicas, MaxUnavailable: max(1, replicas/4), Spread: true, Startup: 5 * time.Second})
			_, err := w.roll(t.Context(), auto)
			require.NoError(t, err, replicas)
			require.Equal(t, replicas, w.pods.Ready("shop"))
			require.GreaterOrEqual(t, w.pods.Fewest("shop"), replicas/2)
		})
	}

	inBubble(t, "that is scaled beyond the cluster's room meanwhile", func(t *testing.T) {
		w := oneGroup(2)
		w.pods.PodsPerNode = 1
		w.deploy(podsim.App{Name: "shop", Replicas: 2, Startup: 5 * time.Second})
		w.at("detach", 1, func() { w.pods.ScaleUp("shop") })
		_, err := w.roll(t.Context(), auto)
		require.NoError(t, err)
		require.Equal(t, 2, w.pods.Ready("shop"))
	})

	inBubble(t, "whose pods others keep deleting", func(t *testing.T) {
		w := twoGroups(web, db)
		w.intercept = func(call string) error {
			if call == "detach" {
				w.pods.Delete("web")
			}
			return nil
		}
		require.Less(t, w.mustRoll(t, auto), 12*time.Minute)
	})
}
