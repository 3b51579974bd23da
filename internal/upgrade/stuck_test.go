package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func stuckController() *model.Finding {
	return &model.Finding{ID: model.FindingControllerStuck, Fix: "Restart it.", Cure: &model.Cure{RestartPod: &model.PodToRestart{Name: "controller"}}}
}

func TestFatalFindingStopsTheRollAtOnce(t *testing.T) {
	for fatal, within := range map[bool]time.Duration{true: 20 * time.Second, false: time.Hour} {
		simulate(t, state.Direct, production, func(b *bench) {
			var appeared time.Time
			b.before("terminate", func() {
				appeared, b.world.Knobs.Finding = time.Now(), &model.Finding{ID: model.FindingServiceRange, Fatal: fatal, Fix: "Pin it."}
			})
			err := b.upgrade()
			require.Less(b, time.Since(appeared), within)
			if !fatal {
				require.NoError(b, err)
				return
			}
			b.requireStop(fault.Failed, err, "service-range-moved")
			require.Equal(b, "Pin it.", fault.FixOf(err))
			require.Equal(b, 1, b.count("terminate"))
		})
	}
}

func TestCuresAreMadeBoundedAndOptional(t *testing.T) {
	for name, c := range map[string]struct {
		incurable, noHeal bool
		restarts          int
		stops             string
	}{
		"cured":     {restarts: 1},
		"incurable": {incurable: true, restarts: 3, stops: "come back after 3 cures"},
		"off":       {noHeal: true, stops: "--heal=false"},
	} {
		simulate(t, state.Direct, sim.Options{Workers: []int{3}, BootTime: time.Minute}, func(b *bench) {
			b.options = func(o *state.Options) { o.NoHeal = c.noHeal }
			b.before("detach", func() { b.world.Knobs.Finding, b.world.Knobs.Incurable = stuckController(), c.incurable })
			if err := b.upgrade(); c.stops == "" {
				require.NoError(b, err)
			} else {
				b.requireStop(fault.Failed, err, c.stops)
				b.requireStop(fault.Failed, b.upgrade(), c.stops)
			}
			require.Equal(b, c.restarts, b.count("restart pod"), name)
		})
	}
}

func TestStrandedInstanceIsLeftAloneWithoutHeal(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.options = func(o *state.Options) { o.NoHeal = true }
		b.before("write ManagedFile/nodeupconfig-nodes-a", func() { b.world.ScaleUp(0) })
		b.requireStop(fault.Failed, b.upgrade(), "can never join, and was not replaced")
	})
}

func TestEachImageHasACanaryBeforeAnyWorkerIsDrained(t *testing.T) {
	for mixed, canaries := range map[bool]int{false: 1, true: 3} {
		simulate(t, state.Direct, sim.Options{Workers: []int{2, 1, 0, 1}, MixedImages: mixed}, func(b *bench) {
			b.world.Do(func() { b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return node.Kubelet.Minor == 31 } })
			b.requireStop(fault.Failed, b.upgrade(), "the canaries: DaemonSet default/agent has no Ready pod")
			b.requireStop(fault.Failed, b.upgrade(), "the canaries")
			require.Equal(b, canaries, b.count("detach"))
			require.Equal(b, 1, b.count("cordon"), "only the control plane's")

			// One that is broken on the old nodes too is not the upgrade's doing.
			b.world.Do(func() { b.world.Knobs.BrokenDaemonSet = func(model.Node) bool { return true } })
			require.NoError(b, b.upgrade())
			require.Equal(b, []string{"1.30.8", "1.30.8"}, b.requireUpgraded("1.31.9").Groups["nodes-a"].Replaced)
		})
	}
}

func TestSoakStartsAgainWhenACanaryFalters(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.options = func(o *state.Options) { o.Soak.Duration = 10 * time.Minute }
		var launched, drained time.Time
		b.onEffect(func(effect sim.Effect) sim.Fault {
			switch effect.Name {
			case "detach":
				launched = time.Now()
			case "cordon":
				drained = time.Now()
			}
			return ""
		})
		b.world.Do(func() {
			b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return node.Kubelet.Minor == 31 && time.Since(launched)/time.Minute == 5 }
		})
		require.NoError(b, b.upgrade())
		require.InDelta(b, 16, drained.Sub(launched).Minutes(), 0.5)
	})
}

func TestHooksRunInOrderAndAFailingOneStopsTheRun(t *testing.T) {
	simulate(t, state.Terraform, small, func(b *bench) {
		var ran []string
		failing := model.BeforeNodes
		b.hooks = map[model.HookEvent][]steps.Hook{}
		for _, event := range model.HookEvents {
			b.hooks[event] = []steps.Hook{func(_ context.Context, about model.HookContext) error {
				ran = append(ran, fmt.Sprintf("%s/%s/%d", about.Event, about.Phase, len(about.Canaries)))
				if event == failing {
					return errors.New("exit status 1")
				}
				return nil
			}}
		}
		b.options = func(o *state.Options) { o.Hooks = []string{string(failing)} }
		b.requireNoWrites(func() {
			_, err := b.plan()
			require.NoError(b, err)
			require.Empty(b, ran)
		})
		b.requireStop(fault.Failed, b.upgrade(), "the before-nodes hook failed")
		require.Equal(b, "1.30.8", b.world.Summary().Groups["nodes-a"].Config.String())

		given := b.hooks
		b.hooks, b.options, failing = nil, nil, ""
		b.requireStop(fault.Usage, b.upgrade(), "this command lacks: --hook before-nodes=COMMAND")
		b.hooks = given
		require.NoError(b, b.upgrade())
		require.Equal(b, []string{
			"before-control-plane//0", "after-render/control-plane/0", "before-drain//0", "after-terminate//0", "after-control-plane//0",
			"before-nodes//0", "before-nodes//0", "after-render/nodes/0", "after-canary//1", "before-drain//0", "after-terminate//0",
			"after-nodes//0", "after-render/nodes/0",
		}, ran)
	})
}

func TestRescueReplacesOnlyWhatIsBehind(t *testing.T) {
	inBothModes(t, sim.Options{Version: version("1.31.9"), WorkersAt: version("1.30.8"), ControlPlane: 3, Workers: []int{2}}, func(b *bench) {
		require.NoError(b, b.upgrade())
		require.Empty(b, b.requireUpgraded("1.31.9").Groups["control-plane-a"].Replaced)
	})
	inBothModes(t, workersAhead, func(b *bench) {
		require.NoError(b, b.upgrade())
		require.Empty(b, b.requireUpgraded("1.31.9").Groups["nodes-a"].Replaced)
		require.Less(b, b.first("stop autoscaler"), b.first("cordon"), "the autoscaler would add more workers that are too new")
	})
}

var workersAhead = sim.Options{WorkersAt: version("1.31.9"), ControlPlane: 3, Workers: []int{1}, Autoscaler: true}

func TestMismatchOfAWorkerGroupIsLeftToTheStepThatRepairsIt(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.world.Do(func() {
			b.world.Knobs.Finding = &model.Finding{ID: model.FindingHashMismatch, Fatal: true, Shared: model.NodeTraits{Group: "nodes-a"}}
		})
		b.requireStop(fault.Failed, b.upgrade(), "roll-nodes: config-hash-mismatch")
	})
}

func TestBlockedDrainStopsKopsUnlessItIsWaived(t *testing.T) {
	for _, waived := range []bool{false, true} {
		withBothRollers(t, sim.Options{Workers: []int{3}}, func(b *bench) {
			if waived {
				b.options = func(o *state.Options) { o.SkipChecks = []string{"disruption-budgets"} }
			}
			b.before("detach", func() { b.world.Knobs.Finding = &model.Finding{ID: model.FindingDrainBlocked, Fatal: true} })
			if err := b.upgrade(); waived || !b.byKops {
				require.NoError(b, err, "the engine judges each drain for itself")
			} else {
				b.requireStop(fault.Failed, err, "drain-blocked")
			}
		})
	}
}

func TestGroupThatMayNotSurgeGetsItsCanaryInPlace(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		b.world.Do(func() {
			b.world.Knobs.NoSurge = true
			b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return node.Kubelet.Minor == 31 }
		})
		b.requireStop(fault.Failed, b.upgrade(), "the canaries: DaemonSet default/agent")
		require.Equal(b, []string{"1.30.8", "1.30.8", "1.31.9"}, b.world.Summary().Groups["nodes-a"].Nodes)
	})
}
