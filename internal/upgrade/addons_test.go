package upgrade_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestAddonThatMarksEveryNodeCostsNoSecondControlPlaneRoll(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		// The longer delay is that of an addon which kops records at its second try.
		for _, delay := range []time.Duration{time.Minute, 2 * time.Minute} {
			t.Run(fmt.Sprint(nodes, "/", delay), func(t *testing.T) {
				inBothModes(t, sim.Options{ControlPlane: nodes, Workers: []int{1}, MarkingAddon: true, AddonDelay: delay}, func(b *bench) {
					require.NoError(b, b.upgrade())
					for name, group := range b.requireUpgraded("1.31.9").Groups {
						require.Equal(b, []string{"1.30.8"}, group.Replaced, name)
					}
				})
			})
		}
	}
}

func TestWaitBeforeTheFirstDrainIsNoLongerThanItIsOfUse(t *testing.T) {
	const never, soon = time.Hour, 30 * time.Second
	for name, c := range map[string]struct {
		cluster sim.Options
		before  func(*bench)
		within  time.Duration
	}{
		"no addon marks nodes":               {cluster: sim.Options{AddonDelay: never}, within: soon},
		"it is applied at once":              {cluster: sim.Options{MarkingAddon: true, AddonDelay: time.Second}, within: soon},
		"the old control plane never does":   {cluster: sim.Options{MarkingAddon: true, AddonDelay: never}, within: 3 * time.Minute},
		"it was published a long while ago":  {sim.Options{MarkingAddon: true, AddonDelay: never}, func(*bench) { time.Sleep(10 * time.Minute) }, soon},
		"the user has waived it on a resume": {sim.Options{MarkingAddon: true, AddonDelay: never}, func(b *bench) { b.waive("addons-applied") }, soon},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, c.cluster, func(b *bench) {
				b.stopAfter("update-control-plane")
				if c.before != nil {
					c.before(b)
				}
				began, waited := time.Now(), never
				b.before("cordon", func() { waited = time.Since(began) })
				b.stopAfter("roll-control-plane")
				require.Less(b, waited, c.within)
			})
		})
	}
}

func (b *bench) waive(check string) {
	b.options = func(o *state.Options) { o.SkipChecks = []string{check} }
}

// withAddonPods takes a kops that runs kops-channels, over two hops.
func (b *bench) withAddonPods() {
	b.world.Do(func() { b.world.Knobs.KopsRelease = "1.37.0" })
	b.request.Target, b.request.Via = target("1.34.9"), []model.Version{version("1.33.9")}
}

var beforeTwoHops = sim.Options{Version: version("1.32.8"), Workers: []int{1}}

func TestUnreadyAddonPodBlocksEarlyAndOneWaiverHoldsToTheEnd(t *testing.T) {
	for name, spoil := range map[string]func(*sim.World){
		"an addon of kops":        func(w *sim.World) { w.AddStuckAddon("metrics") },
		"an addon of spec.addons": func(w *sim.World) { w.Knobs.FailingCustomAddon = true },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, beforeTwoHops, func(b *bench) {
				b.withAddonPods()
				b.world.Do(func() { b.world.RunAddonPods(); spoil(b.world) })
				b.requireNoWrites(func() {
					b.requireStop(fault.Blocked, b.upgrade(), "addons-applied")
					b.waive("addons-applied")
					b.byKops = true
					b.requireStop(fault.Blocked, b.upgrade(), "addons-applied")
					b.byKops = false
				})

				require.NoError(b, b.upgrade())
				require.Equal(b, []string{"1.34.9"}, b.world.Summary().Groups["nodes-a"].Nodes)
				b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })
			})
		})
	}
}

func TestAddonThatFailedUnseenBeforeKopsHadAPodForItStopsNothing(t *testing.T) {
	simulate(t, state.Direct, beforeTwoHops, func(b *bench) {
		b.withAddonPods()
		b.world.Do(func() { b.world.Knobs.FailingCustomAddon = true })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.34.9")
	})
}

func TestAddonPodThatTurnsUnreadyInTheRunIsWaitedForUntilWaived(t *testing.T) {
	simulate(t, state.Direct, beforeTwoHops, func(b *bench) {
		b.withAddonPods()
		b.world.Do(b.world.RunAddonPods)
		b.before("detach", func() { b.world.Knobs.FailingCustomAddon = true })
		b.requireStop(fault.Failed, b.upgrade(), "--skip-check addons-applied")

		b.waive("addons-applied")
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.34.9")
	})
}

func TestCuresOfOtherRolloutsDoNotCountAgainstOne(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1}, BootTime: 5 * time.Minute}, func(b *bench) {
		const rollouts = 5
		next := func(n int) {
			b.world.Knobs.Finding = stuckController()
			b.world.Knobs.Finding.ID, b.world.Knobs.Incurable = model.FindingRolloutBlocked, n < rollouts
		}
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect.Name == "detach" || effect.Name == "restart pod" {
				next(effect.N)
			}
			return ""
		})
		require.NoError(b, b.upgrade())
		require.Equal(b, rollouts, b.count("restart pod"))
	})
}
