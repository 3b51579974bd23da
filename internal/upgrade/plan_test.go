package upgrade_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) disableKey() { b.world.Do(func() { b.world.Knobs.KeyState = "Disabled" }) }

func TestChecksRunUntilTheFirstNodeHasGone(t *testing.T) {
	for _, step := range []string{"set-version", "update-control-plane"} {
		inBothModes(t, production, func(b *bench) {
			b.stopAfter(step)
			time.Sleep(72 * time.Hour)
			b.disableKey()

			b.requireStop(fault.Blocked, b.upgrade(), "instance-launch")
			require.Equal(b, []string{"1.30.8"}, b.world.Summary().Groups["control-plane-a"].Nodes)
		})
	}
	inBothModes(t, production, func(b *bench) {
		b.stopAfter("settle-addons")
		b.disableKey()

		require.NoError(b, b.upgrade(), "from here on, finishing is safer than stopping")
	})
}

func TestPlanAtAStopChecksWhatIsLeft(t *testing.T) {
	inBothModes(t, production, func(b *bench) {
		before, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, before.PointOfNoReturn, "first control-plane node boots 1.31.9")
		require.Contains(b, before.WayBack, "back at 1.30.8")
		b.stopAfter("settle-addons")
		b.disableKey()

		b.requireNoWrites(func() {
			plan, err := b.plan()
			b.requireStop(fault.Blocked, err, "instance-launch")
			require.Contains(b, plan.PointOfNoReturn, "has passed")
			left := map[string]int{}
			for _, group := range plan.Groups {
				left[group.Name] = group.Replacements
			}
			require.Equal(b, map[string]int{"control-plane-a": 0, "control-plane-b": 0, "control-plane-c": 0, "nodes-a": 2, "nodes-b": 1, "ssh": 0}, left)
		})
	})
}

func TestTheAutoscalerBetweenThePhases(t *testing.T) {
	for name, c := range map[string]struct {
		kops        string
		workersAt   model.Version
		to          string
		losesGroups bool
	}{
		"kops 1.36":           {kops: "1.36.2", to: "1.33.9", losesGroups: true},
		"kops 1.37":           {kops: "1.37.0", to: "1.33.9"},
		"only workers change": {kops: "1.36.2", to: "1.32.8", workersAt: version("1.31.9")},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, sim.Options{Version: version("1.32.8"), WorkersAt: c.workersAt, Workers: []int{1}, Autoscaler: true}, func(b *bench) {
				b.world.Do(func() { b.world.Knobs.KopsRelease = c.kops })
				b.request.Target = target(c.to)
				b.stopAfter("settle-addons")

				require.Equal(b, c.losesGroups, strings.HasSuffix(b.world.Summary().Addons["cluster-autoscaler"], "-no-groups"))
				require.Equal(b, c.losesGroups, b.status().ScalingPaused)
				require.Equal(b, c.losesGroups, strings.Contains(strings.Join(b.status().Notices, ""), "SCALING IS PAUSED"))
				require.NoError(b, b.upgrade())
				b.requireUpgraded(c.to)
				require.False(b, b.status().ScalingPaused)
			})
		})
	}
}

func TestAnAddonThatIsNeverAppliedBlocksEarlyAndStaysWaived(t *testing.T) {
	inBothModes(t, production, func(b *bench) {
		b.world.Do(func() { b.world.AddStuckAddon("metrics") })
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "addons-applied") })

		b.options = func(o *state.Options) { o.SkipChecks = []string{"addons-applied"} }
		b.stopAfter("update-control-plane")
		b.options = nil
		b.world.Do(func() { b.world.Knobs.FrozenAddons = true })
		err := b.upgrade()
		b.requireStop(fault.Failed, err, "kops-controller")
		require.NotContains(b, err.Error(), "metrics")

		b.world.Do(func() { b.world.Knobs.FrozenAddons = false })
		require.NoError(b, b.upgrade())
	})
}

func TestEditsAroundSetVersionAreNotAdoptedSilently(t *testing.T) {
	for crash, says := range map[sim.Fault]string{sim.CrashBefore: "someone else changed", sim.CrashAfter: ""} {
		simulate(t, state.Direct, production, func(b *bench) {
			b.at("set version", 1, crash)
			require.Error(b, b.upgrade())
			b.world.Do(func() { b.world.Knobs.MoreSpec = "  theirs: true\n" })

			if err := b.upgrade(); says != "" {
				require.ErrorContains(b, err, says+" the cluster during the run: Cluster/sim.k8s.local spec.theirs was added")
				return
			}
			service, _ := b.on(b.world.NewProcess())
			report, err := service.Report(b.Context(), "")
			require.NoError(b, err)
			require.Equal(b, "done", report.State)
			require.Contains(b, fmt.Sprint(report.Events), "along with its version, and the run applies them too: Cluster/sim.k8s.local spec.theirs was added")
		})
	}
}
