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

func versions(texts ...string) (parsed []model.Version) {
	for _, text := range texts {
		parsed = append(parsed, version(text))
	}
	return parsed
}

var channel = versions("1.32.5", "1.31.4", "1.30.13", "1.29.15", "1.28.15")

func TestPaths(t *testing.T) {
	for _, c := range []struct {
		from    string
		request upgrade.Request
		// want has the hops, with a star where the workers roll.
		want, refusal string
	}{
		{from: "1.30.8", request: upgrade.Request{Target: target("1.30.9")}, want: "1.30.9*"},
		{from: "1.30.8", request: upgrade.Request{Target: target("1.31")}, want: "1.31.4*"},
		{from: "1.30.8", request: upgrade.Request{Target: target("1.30")}, want: "1.30.13*"},
		{from: "1.28.2", request: upgrade.Request{Target: target("1.31.9")}, want: "1.29.15 1.30.13 1.31.9*"},
		{from: "1.28.2", request: upgrade.Request{Target: target("1.31"), Via: versions("1.30.2", "1.31.7")}, want: "1.29.15 1.30.2 1.31.7*"},
		{from: "1.27.9", request: upgrade.Request{Target: target("1.32.1")}, want: "1.28.15 1.29.15 1.30.13* 1.31.4 1.32.1*"},
		{from: "1.29.1", request: upgrade.Request{Target: target("1.31.9"), RollEveryMinor: true}, want: "1.30.13* 1.31.9*"},
		{from: "1.30.8", request: upgrade.Request{Target: target("1.31.9"), Via: versions("1.29.15", "1.30.8")}, want: "1.31.9*"},
		{from: "1.30.8", request: upgrade.Request{Target: target("1.33")}, refusal: "needs a patch version of 1.33: the cluster's channel lists none"},
		{from: "1.29.1", request: upgrade.Request{Target: target("1.31.9"), Via: versions("1.30.1", "1.30.2")}, refusal: "names both"},
		{from: "1.29.1", request: upgrade.Request{Target: target("1.31.9"), Via: versions("1.32.1")}, refusal: "not on the way"},
		{from: "1.29.1", request: upgrade.Request{Target: target("1.319.0")}, refusal: "needs patches of 1.33 to 1.318"},
	} {
		simulate(t, state.Direct, sim.Options{Version: version(c.from), Workers: []int{1}}, func(b *bench) {
			b.world.Do(func() { b.world.Knobs.Recommended = channel })
			b.request = c.request
			plan, err := b.plan()
			if c.refusal != "" {
				b.requireStop(fault.Usage, err, c.refusal)
				return
			}
			require.NoError(b, err)
			path := ""
			for _, hop := range plan.Hops {
				path += " " + hop.Version.String() + map[bool]string{true: "*"}[hop.RollsWorkers]
			}
			require.Equal(b, c.want, path[1:])

			require.NoError(b, b.upgrade())
			b.requireUpgraded(plan.To.String())
		})
	}
}

func TestPatchesAreAskedForAndNeverGuessed(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Version: version("1.28.2")}, func(b *bench) {
		b.request.Target = target("1.31")
		err := b.upgrade()
		b.requireStop(fault.Usage, err, "the channel cannot be read")
		require.Contains(b, fault.FixOf(err), "--to 1.31.PATCH --via 1.29.PATCH,1.30.PATCH")
	})
}

func TestPathThatOneKopsCannotCoverIsSplitIntoRuns(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Version: version("1.27.9")}, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.Recommended = append(versions("1.33.4"), channel...) })
		b.request.Target = target("1.34.3")
		err := b.upgrade()
		b.requireStop(fault.Blocked, err, "kops 1.32.0 is older than Kubernetes 1.34.3")
		require.Contains(b, fault.FixOf(err), "`--to 1.33.4 --via 1.28.15,1.29.15,1.30.13,1.31.4,1.32.5` with kops 1.33, then `--to 1.34.3` with kops 1.34")
	})
}

func TestResumeKeepsTheRecordedPath(t *testing.T) {
	inBothModes(t, behind, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.Recommended = channel })
		b.request.Target = target("1.31")
		b.stopAfter("set-version@1.31.4")
		require.Equal(b, []string{"1.30.13"}, b.world.Summary().Groups["control-plane-a"].Nodes)

		b.request.Via = versions("1.30.14")
		b.requireStop(fault.Usage, b.upgrade(), "does not go through 1.30.14")
		b.request.Via = nil
		b.world.Do(func() { b.world.Knobs.Recommended = versions("1.31.12", "1.30.14") })
		require.NoError(b, b.upgrade())
		require.Equal(b, []string{"1.29.15"}, b.requireUpgraded("1.31.4").Groups["nodes-a"].Replaced)
	})
}

func TestStopAfterAStepIsAGateInEachHop(t *testing.T) {
	inBothModes(t, behind, func(b *bench) {
		twoHops(b)
		for _, reached := range []string{"1.30.13", "1.31.9"} {
			b.stopAfter("roll-control-plane")
			require.Equal(b, []string{reached}, b.world.Summary().Groups["control-plane-a"].Nodes)
		}
		// The same job, run again, does not get past its gate.
		b.stopAfter("roll-control-plane")
		require.Equal(b, "1.29.15", b.world.Summary().Groups["nodes-a"].Config.String())
		require.NoError(b, b.upgrade())
	})
}

func TestChecksRunAgainBeforeEachHop(t *testing.T) {
	simulate(t, state.Direct, behind, func(b *bench) {
		twoHops(b)
		b.before("cordon", func() {
			b.world.Knobs.ExtraChanges = model.Changes{{Address: "VPCCIDRBlock/x", Action: "delete", Kind: model.Destructive}}
		})
		b.requireStop(fault.Blocked, b.upgrade(), "preflight: blocked by planned-changes@1.31.9")
		require.Equal(b, "1.30.13", b.world.Summary().Spec.String())
	})
}

func TestAbortInALaterHopGoesBackToTheHopBefore(t *testing.T) {
	inBothModes(t, behind, func(b *bench) {
		twoHops(b)
		b.stopAfter("update-control-plane@1.31.9")
		status, err := b.abort()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(status.Notices), "back at 1.30.13")
		time.Sleep(time.Minute)
		summary := b.world.Summary()
		require.Equal(b, versions("1.30.13", "1.30.13"), []model.Version{summary.Spec, summary.Groups["control-plane-a"].Config})
	})
}

func TestExternalApplyCrossesHops(t *testing.T) {
	simulate(t, state.External, behind, func(b *bench) {
		twoHops(b)
		for _, expected := range []string{"control-plane 1.30.13", "control-plane 1.31.9", "nodes 1.31.9"} {
			b.requireStop(fault.Waiting, b.upgrade(), "not applied yet")
			verdict, err := b.checkPlan()
			require.NoError(b, err)
			require.Equal(b, expected, fmt.Sprint(verdict.Phase, " ", verdict.Version))
			b.pipelineApplies(-1)
		}
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}
