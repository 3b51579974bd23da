package upgrade_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestAbortOfARollThatHasAppliedNothingAppliesNothing(t *testing.T) {
	simulate(t, state.Terraform, threeGroups, func(b *bench) {
		editTwoGroups(b)
		b.stopAfter("update-control-plane")
		status, err := b.abort()
		require.NoError(b, err)
		require.Zero(b, b.count("lock state"))
		require.Contains(b, fmt.Sprint(status.Notices), "Discard")
	})
}

func TestAbortKeepsAGroupWhoseOldImageIsGone(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		editTwoGroups(b)
		b.stopAfter("verify-node-config")
		b.world.Do(func() { b.world.Knobs.GoneImage = "ami-sim" })
		status, err := b.abort()
		require.NoError(b, err)
		require.Equal(b, "ami-new", b.group("nodes-a").Image)
		require.Contains(b, fmt.Sprint(status.Notices), "nodes-a keeps its new configuration, since its old image")
	})
}

func TestAbortWithGroupsLeftKeepsWhatIsDone(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		editTwoGroups(b)
		b.choose(nil, []string{"nodes-b"})
		b.requireStop(fault.Waiting, b.upgrade(), "left out")
		_, err := b.abort()
		require.NoError(b, err)
		require.Equal(b, "ami-new", b.group("nodes-a").Image)
	})
}

func TestAGroupThatIsHalfDoneCannotBeLeftOut(t *testing.T) {
	for _, effect := range []string{"write ManagedFile/nodeupconfig-nodes-a", "detach"} {
		simulate(t, state.Direct, threeGroups, func(b *bench) {
			b.keepsNodeGroups()
			b.choose([]string{"nodes-a"}, nil)
			b.at(effect, 1, sim.CrashAfter)
			require.Error(b, b.upgrade())
			b.choose([]string{"nodes-b"}, nil)
			b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "halfway through nodes-a") })
		})
	}
}

func TestAGroupThatIsDeletedMeanwhileLocksNothing(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		b.choose(nil, []string{"nodes-c"})
		b.requireStop(fault.Waiting, b.upgrade(), "left out")
		b.world.Do(func() { b.world.DeleteGroup("nodes-c") })
		b.options, b.request.AcceptChanges = nil, true
		b.finish(0)

		b.command(state.KindRollback)
		b.choose([]string{"nodes-b"}, nil)
		b.stopAfter("snapshot")
		b.world.Do(func() { b.world.DeleteGroup("nodes-b") })
		b.options, b.request = nil, upgrade.Request{OnlyResume: true, AcceptChanges: true}
		b.finish(0)
		b.requireWorkersAt("1.33.9", "nodes-a")
	})
}

func TestOldNodesOfAGroupThatIsLeftOutAreLeftToDo(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		b.command(state.KindRoll)
		b.options = func(o *state.Options) { o.MaxAge.Duration, o.SkipGroups = time.Minute, []string{"nodes-c"} }
		b.requireStop(fault.Waiting, b.upgrade(), "left out: nodes-c")
	})
}

func TestPoolsThatWouldDriftCannotBeLeftOut(t *testing.T) {
	simulate(t, state.Direct, withKarpenter(sim.GeneratedPools), func(b *bench) {
		b.choose(nil, []string{sim.PoolName})
		b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "cannot leave out") })
	})
}

func TestAnExternalRollbackReplacesFilesThatWereNeverApplied(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		b.requireStop(fault.Waiting, b.upgrade(), "not applied yet")
		b.pipelineApplies(-1)
		b.requireStop(fault.Waiting, b.upgrade(), "apply-nodes")
		renders := b.count("render")
		b.command(state.KindRollback)
		b.finish(0)

		require.Greater(b, b.count("render"), renders)
		b.pipelineApplies(-1)
		b.requireWorkersAt("1.30.8", "nodes-a")
	})
}

func TestAbortGivesUpASwapThatIsDenied(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		atABadCanary(b)
		b.onEffect(func(effect sim.Effect) sim.Fault { return map[string]sim.Fault{"attach": sim.Denied}[effect.Name] })
		b.requireStop(fault.Failed, b.upgrade(), "access denied")
		_, err := b.abort()
		require.NoError(b, err)
		require.Equal(b, 2, b.group("nodes-a").MaxSize)
		require.Zero(b, b.count("untag"))
	})
}

func TestRollbackPassesAFaultThatWasThereBefore(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		afterAnUpgrade(b)
		b.world.Do(func() { b.world.SetCapacity("nodes-c", false); b.world.LoseInstance("nodes-c") })
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) { node.Ready = node.ServesAPI })
		})
		b.choose([]string{"nodes-b"}, nil)
		b.finish(0)
		b.requireWorkersAt("1.32.8", "nodes-b")
	})
}
