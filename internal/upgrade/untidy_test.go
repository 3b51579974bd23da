package upgrade_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) requireWarning(id, says string) {
	b.Helper()
	plan, err := b.plan()
	require.NoError(b, err)
	warnings := model.Where(plan.Checks, func(f checks.Finding) bool { return f.ID == id && f.Result == checks.Warn })
	require.Contains(b, fmt.Sprint(warnings), says)
}

func TestGroupThatCannotLaunchHoldsUpNoOther(t *testing.T) {
	withBothRollers(t, sim.Options{Workers: []int{2, 2}}, func(b *bench) {
		b.world.Do(func() {
			b.world.SetCapacity("nodes-a", false)
			b.world.ScaleUp(0)
		})
		b.requireWarning("cluster-validates", "nodes-a")

		b.requireStop(fault.Failed, b.upgrade(), "nodes-a has 2 of 3 instances")
		groups := b.world.Summary().Groups
		require.Empty(b, groups["nodes-a"].Replaced)
		require.Equal(b, []string{"1.30.8", "1.30.8"}, groups["nodes-b"].Replaced)

		b.world.Do(func() { b.world.SetCapacity("nodes-a", true) })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestEmptyGroupThatCannotLaunchIsNoFaultOfTheRun(t *testing.T) {
	withBothRollers(t, sim.Options{Workers: []int{0, 2}}, func(b *bench) {
		b.world.Do(func() {
			b.world.SetCapacity("nodes-a", false)
			b.world.ScaleUp(0)
		})
		require.NoError(b, b.upgrade())
		require.Equal(b, []string{"nodes-a has 0 of 1 instances, which is no fewer than before the run."}, b.status().Notices)
		b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })
	})
}

func TestOldWorkerThatIsNotReadyGoesFirst(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		const down = "node-i-0003"
		b.world.Do(func() { b.world.EachNode(func(node *model.Node) { node.Ready = node.Name != down }) })
		b.requireWarning("cluster-validates", down)
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")

		report, err := b.report("")
		require.NoError(b, err)
		workers := model.Where(report.Replacements, func(r state.Replacement) bool { return r.Group == "nodes-a" })
		require.Equal(b, down, slices.MinFunc(workers, func(x, y state.Replacement) int { return x.EndedAt.Compare(y.EndedAt) }).Node)
	})
}

func TestNodeThatCannotBeDrainedIsSetAsideWhileTheRestGoOn(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2, 2}, Autoscaler: true}, func(b *bench) {
		b.stopAfter("verify-node-config")
		b.world.Do(func() {
			b.world.Deploy(podsim.App{Name: "single", Replicas: 1, MinAvailable: 1, Pod: model.Pod{Node: "node-i-0001"}})
		})
		err := b.upgrade()
		b.requireStop(fault.Failed, err, "node node-i-0001 of nodes-a cannot be drained")
		require.Contains(b, fault.FixOf(err), "kubectl edit pdb -n default single")
		summary := b.world.Summary()
		require.Len(b, summary.Groups["nodes-a"].Replaced, 1)
		require.Len(b, summary.Groups["nodes-b"].Replaced, 2)
		require.EqualValues(b, 2, summary.AutoscalerReplicas)
	})
}

func TestAbortLeavesAnOperatorsCordon(t *testing.T) {
	withBothRollers(t, sim.Options{Workers: []int{4}}, func(b *bench) {
		const theirs = "node-i-0004"
		b.at("cordon", 2, sim.CrashAfter)
		require.Error(b, b.upgrade())
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) {
				require.False(b, node.Name == theirs && node.Cordoned)
				node.Cordoned = node.Cordoned || node.Name == theirs
			})
		})
		status, err := b.abort()
		require.NoError(b, err)
		require.NotContains(b, fmt.Sprint(status.Notices), "i-0004")
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) { require.Equal(b, node.Name == theirs, node.Cordoned, node.Name) })
		})
	})
}

func TestEarlyPauseOutlastsFiveControlPlaneNodes(t *testing.T) {
	simulate(t, state.Direct, sim.Options{ControlPlane: 5, Workers: []int{1}, Autoscaler: true}, func(b *bench) {
		b.pausePolicy(state.PauseEarly)
		// Each new node applies the addons when it starts, and again a minute later.
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect.Name == "terminate" && effect.N <= 5 {
				for _, after := range []time.Duration{10 * time.Second, 22 * time.Second} {
					time.AfterFunc(after, func() { b.world.Do(func() { b.world.SetAutoscalerReplicas(2) }) })
				}
			}
			return ""
		})
		require.NoError(b, b.upgrade())
		require.Greater(b, b.count("stop autoscaler"), 10)
	})
}

func TestNodesAreNotListedOnATimer(t *testing.T) {
	var lists []int
	for _, boot := range []time.Duration{time.Minute, 10 * time.Minute} {
		simulate(t, state.Direct, sim.Options{ControlPlane: 3, Workers: []int{4}, Autoscaler: true, BootTime: boot}, func(b *bench) {
			require.NoError(b, b.upgrade())
			lists = append(lists, b.world.NodeLists())
		})
	}
	require.Equal(t, lists[0], lists[1], "a run that takes ten times as long lists them no more often")
}
