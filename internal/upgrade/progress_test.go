package upgrade_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) report(id string) (*upgrade.Report, error) {
	service, _ := b.on(b.world.NewProcess())
	return service.Report(b.Context(), id)
}

func TestProgressCountsEachInstanceOnceAcrossAKill(t *testing.T) {
	for _, parallel := range []string{"", "2"} {
		simulate(t, state.Direct, production, func(b *bench) {
			b.options = func(o *state.Options) { o.Parallel = parallel }
			b.at("cordon", 5, sim.CrashAfter)
			b.finish(1)

			report, err := b.report("")
			require.NoError(b, err)
			var rolls []string
			for _, roll := range report.Rolls {
				rolls = append(rolls, fmt.Sprintf("%s %d/%d", roll.Group, roll.Replaced, roll.Total))
			}
			require.ElementsMatch(b, []string{
				"control-plane-a 1/1", "control-plane-b 1/1", "control-plane-c 1/1", "nodes-a 2/2", "nodes-b 1/1",
			}, rolls)
			instances := map[string]bool{}
			for _, replacement := range report.Replacements {
				require.False(b, instances[replacement.Instance] || replacement.EndedAt.Before(replacement.BeganAt), "%+v", replacement)
				instances[replacement.Instance] = true
			}
			require.Len(b, instances, 6)
		})
	}
}

func TestTimeLeftFollowsTheRunsOwnPace(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{40}}, func(b *bench) {
		done := make(chan error, 1)
		go func() { done <- b.upgrade() }()
		halfway := func(roll state.Roll) bool { return roll.Replaced >= 20 }
		status := &upgrade.Status{}
		for ; !slices.ContainsFunc(status.Rolls, halfway); status = b.status() {
			time.Sleep(10 * time.Second)
		}
		asked := time.Now()
		require.Contains(b, status.Activity, "nodes-a")
		require.NoError(b, <-done)
		require.InEpsilon(b, time.Since(asked).Seconds(), status.SecondsLeft, 0.5, "the allowance alone would be over ten times too long")
		require.Zero(b, b.status().SecondsLeft)
	})
}

func TestPlanSuggestsParallelOnlyWhereItSavesMuch(t *testing.T) {
	for workers, suggests := range map[int]bool{3: false, 40: true} {
		simulate(t, state.Direct, sim.Options{Workers: []int{workers}}, func(b *bench) {
			plan, err := b.plan()
			require.NoError(b, err)
			require.Equal(b, suggests, slices.Contains(plan.Notices, "With --parallel 25% the run would take roughly 28 minutes, not 154."), plan.Notices)

			b.world.Knobs.NoSurge = true
			plan, err = b.plan()
			require.NoError(b, err)
			require.NotContains(b, fmt.Sprint(plan.Notices), "--parallel", "the group allows one at a time")
		})
	}
}

func TestPlanOfAnUnfinishedRunSaysWhatItCarriesOver(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.options = func(o *state.Options) { o.SkipChecks, o.AllowChanges = []string{"bare-pods"}, []string{"LB/api"} }
		b.stopAfter("snapshot")
		b.options = nil
		plan, err := b.plan()
		require.NoError(b, err)
		require.Equal(b, "These waivers apply until the run ends: bare-pods; LB/api.", plan.Notices[0])
	})
}

func TestWatchFollowsARunUntilItStopsOrDies(t *testing.T) {
	for ends, crash := range map[string]sim.Fault{"done": "", "failed": sim.CrashAfter} {
		simulate(t, state.Direct, small, func(b *bench) {
			b.at("stop autoscaler", 1, crash)
			watcher, _ := b.on(b.world.NewProcess())
			go func() { _ = b.upgrade() }()
			time.Sleep(time.Second)

			core, logs := observer.New(zap.InfoLevel)
			watcher.Log = zap.New(core)
			following := 0
			status, err := watcher.Watch(b.Context(), func(func() upgrade.Status) func() {
				following++
				return func() { following += 10 }
			})
			require.NoError(b, err)
			require.Equal(b, ends, status.State)
			require.Equal(b, 11, following, "the display was started and stopped, once each")
			require.Equal(b, 1, logs.FilterMessage("Step pause-autoscalers to 1.31.9").Len())
			require.Equal(b, 1, logs.FilterMessage("Scaling kube-system/cluster-autoscaler to 0").Len())
		})
	}
}

func TestReportKeepsFindingsCuresAndEarlierRuns(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		_, err := b.report("")
		b.requireStop(fault.Usage, err, "no recorded run")

		b.request.Target = target("1.30.13")
		b.before("detach", func() { b.world.Knobs.Finding = stuckController() })
		b.stopAfter("snapshot")
		require.NoError(b, b.upgrade())
		first := b.status().ID
		b.request.Target = target("1.31.9")
		require.NoError(b, b.upgrade())

		b.requireNoWrites(func() {
			latest, err := b.report("")
			require.NoError(b, err)
			require.Equal(b, []string{first}, latest.EarlierRuns)

			report, err := b.report(first)
			require.NoError(b, err)
			require.Equal(b, "1.30.13", report.To)
			require.Len(b, report.Cures, 1)
			require.Equal(b, "Restart it.", report.Findings[len(report.Findings)-1].Fix)
			turns := slices.DeleteFunc(report.Events, func(e state.Event) bool { return e.Kind != state.EventStart && e.Kind != state.EventStop })
			require.Regexp(b, `Started by process.*Stopped: stopped after snapshot.*Resumed by process`, fmt.Sprint(turns))

			for _, id := range []string{"20000101-000000-nosuch", "../../x"} {
				_, err = b.report(id)
				b.requireStop(fault.Usage, err, "has no run")
				require.Contains(b, fault.FixOf(err), first)
			}
		})
	})
}
