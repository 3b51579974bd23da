package upgrade_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestUpgradeReplacesEachNodeOnceAndThenHasNothingToDo(t *testing.T) {
	inBothModes(t, production, func(b *bench) {
		b.before("cordon", func() { b.world.ScaleUp(1) })
		require.NoError(b, b.upgrade())

		summary := b.requireUpgraded("1.31.9")
		require.Equal(b, []string{"1.30.8"}, summary.Groups["control-plane-b"].Replaced)
		require.Equal(b, []string{"1.30.8", "1.30.8"}, summary.Groups["nodes-b"].Replaced, "the worker added meanwhile booted the old version")
		require.EqualValues(b, 2, summary.AutoscalerReplicas)

		b.requireNoWrites(func() {
			plan, err := b.plan()
			require.NoError(b, err)
			require.True(b, plan.NothingToDo)
			require.NoError(b, b.upgrade())
			b.request = upgrade.Request{OnlyResume: true}
			require.NoError(b, b.upgrade())
		})
	})
}

func TestLookingIsFree(t *testing.T) {
	inBothModes(t, production, func(b *bench) {
		b.requireNoWrites(func() {
			plan, err := b.plan()
			require.NoError(b, err)
			require.Equal(b, "1.30.8", plan.From.String())
			require.Equal(b, "none", b.status().State)

			service, request := b.on(b.world.NewProcess())
			declined := errors.New("declined")
			request.Approve = func(upgrade.Plan) error { return declined }
			_, err = service.Upgrade(b.Context(), request)
			require.ErrorIs(b, err, declined)

			b.request.Target = target("1.30.2")
			b.requireStop(fault.Blocked, b.upgrade(), "--to cannot lower it")
			b.request = upgrade.Request{Target: target("1.31.9"), StopAfter: "roll-node"}
			b.requireStop(fault.Usage, b.upgrade(), `no step "roll-node"`)
		})
	})
}

func TestSpecAlreadyAtTheTargetIsFine(t *testing.T) {
	inBothModes(t, small, func(b *bench) {
		b.world.Do(func() { b.world.SetSpecVersion(version("1.31.9")) })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
		require.Zero(b, b.count("set version"))
	})
}

func TestGateWaitsForEtcdFromOutsideTheVPC(t *testing.T) {
	// The world reports a breach if a node goes while another's etcd member is catching up.
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, OutsideVPC: true}, func(b *bench) {
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestControlPlaneThatTurnsStaleIsRolledAgainBeforeAnyWorker(t *testing.T) {
	inBothModes(t, sim.Options{ControlPlane: 3, Workers: []int{2}, MarkingAddon: true, AddonDelay: 10 * time.Minute}, func(b *bench) {
		b.before("detach", func() {
			b.world.EachNode(func(node *model.Node) { require.False(b, node.ServesAPI && node.NeedsUpdate) })
		})
		require.NoError(b, b.upgrade())
		summary := b.requireUpgraded("1.31.9")
		require.Equal(b, []string{"1.30.8", "1.31.9"}, summary.Groups["control-plane-a"].Replaced)
		require.Equal(b, []string{"1.30.8", "1.30.8"}, summary.Groups["nodes-a"].Replaced)
	})
}

func TestNodesThatKeepTurningStaleStopTheRun(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1}}, func(b *bench) {
		b.onEffect(func(sim.Effect) sim.Fault {
			b.world.EachNode(func(node *model.Node) { node.NeedsUpdate = !node.ServesAPI })
			return ""
		})
		b.requireStop(fault.Failed, b.upgrade(), "keep becoming outdated")
		require.Len(b, b.world.Summary().Groups["nodes-a"].Replaced, 3, "one in each pass")
	})
}

func TestLaggingAddonIsNamedAndNoWorkerIsTouched(t *testing.T) {
	inBothModes(t, small, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.FrozenAddons = true })
		b.requireStop(fault.Failed, b.upgrade(), "kops-controller")
		untouched := sim.GroupSummary{Config: version("1.30.8"), Bootable: true, Image: "ami-sim", MaxSize: 1, Nodes: []string{"1.30.8"}}
		require.Equal(b, untouched, b.world.Summary().Groups["nodes-a"])
	})
}

func TestFailedDrainByKopsStopsTheRunAndIsNotRetried(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1, 1}}, func(b *bench) {
		b.byKops = true
		b.world.Do(func() { b.world.Knobs.BlockedDrain = true })
		b.requireStop(fault.Failed, b.upgrade(), "failed to drain")
		require.Equal(b, 2, b.count("cordon"), "the control plane's, and one worker's")
		require.Equal(b, []string{"1.30.8"}, b.world.Summary().Groups["nodes-b"].Nodes)
		require.Equal(b, "failed", b.status().State)

		b.world.Do(func() { b.world.Knobs.BlockedDrain = false })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestExitCodeOfKopsIsNoProof(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.byKops = true
		b.world.Do(func() { b.world.Knobs.NeverTerminate = true })
		b.requireStop(fault.Failed, b.upgrade(), "kops reported success, but")
	})
}

// One read of EC2 can be older than the one before it.
func TestKopsRunsAgainForAnInstanceThatItMissed(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1}}, func(b *bench) {
		b.byKops = true
		b.world.Do(func() { b.world.Knobs.KopsTagLag = time.Minute })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestInstanceLaunchedBetweenTheTwoWritesIsReplaced(t *testing.T) {
	for mode, write := range map[state.Mode]string{state.Direct: "write ManagedFile/nodeupconfig-nodes-a", state.Terraform: "write aws_launch_template.nodes-a-sim-k8s-local"} {
		simulate(t, mode, small, func(b *bench) {
			b.before(write, func() { b.world.ScaleUp(0) })
			require.NoError(b, b.upgrade())
			require.Len(b, b.requireUpgraded("1.31.9").Groups["nodes-a"].Nodes, 2)
			require.Equal(b, 3, b.count("terminate"), "the control plane, the old worker, and the stranded one")
		})
	}
}

func TestDeletionsNeedLeave(t *testing.T) {
	deletion := model.Change{Address: "LaunchTemplate/stray", Action: "delete", Kind: model.Destructive}
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("set-version")
		b.world.Do(func() { b.world.Knobs.ExtraChanges = model.Changes{deletion} })
		err := b.upgrade()
		b.requireStop(fault.Blocked, err, "delete LaunchTemplate/stray")
		require.Contains(b, fault.FixOf(err), "--allow-change LaunchTemplate/stray")
		require.Equal(b, "1.30.8", b.world.Summary().Applied.String())

		b.options = func(o *state.Options) { o.AllowChanges = []string{deletion.Address} }
		require.NoError(b, b.upgrade())
	})
}

func TestPruneHappensOnlyOnRequest(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.world.Do(func() {
			b.world.Knobs.ExtraChanges = model.Changes{{Address: "SecurityGroupRule/by-hand", Action: "delete", Kind: model.Deferred}}
		})
		require.NoError(b, b.upgrade())
		require.Zero(b, b.count("prune"))

		b.options = func(o *state.Options) { o.Prune = true }
		require.NoError(b, b.upgrade())
		require.Equal(b, 1, b.count("prune"))
		require.Equal(b, 1, b.count("put archive"), "the first run is kept")
	})
}

func TestSomethingLeftUnpublishedFailsValidation(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("resume-autoscalers")
		b.world.Do(func() {
			b.world.Knobs.ExtraChanges = model.Changes{{Address: "ManagedFile/x", Action: "update", Kind: model.Content}}
		})
		b.requireStop(fault.Failed, b.upgrade(), "not published: update ManagedFile/x")

		b.world.Do(func() { b.world.Knobs.ExtraChanges[0].Kind = model.Routine })
		require.NoError(b, b.upgrade(), "drift alone is no failure")
	})
}
