package upgrade_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

var threeGroups = sim.Options{Version: version("1.32.8"), Workers: []int{2, 1, 1}, Autoscaler: true}

func inEveryMode(t *testing.T, options sim.Options, test func(*bench)) {
	t.Helper()
	for _, mode := range []state.Mode{state.Direct, state.Terraform, state.External} {
		t.Run(string(mode), func(t *testing.T) {
			simulate(t, mode, options, func(b *bench) {
				b.keepsNodeGroups()
				test(b)
			})
		})
	}
}

// command has the operator turn to a roll or a rollback.
func (b *bench) command(kind state.RunKind) { b.request.Kind, b.request.Target = kind, nil }

func (b *bench) choose(groups, skipped []string) {
	b.options = func(o *state.Options) { o.Groups, o.SkipGroups = groups, skipped }
}

// untilItStops is finish for a run that is to end otherwise than with exit 0.
func (b *bench) untilItStops() error {
	for {
		err := b.upgrade()
		if fault.KindOf(err) != fault.Waiting || !strings.Contains(err.Error(), "not applied yet") {
			return err
		}
		b.pipelineApplies(-1)
	}
}

func (b *bench) group(name string) sim.GroupSummary { return b.world.Summary().Groups[name] }

func (b *bench) replaced() (counts []int) {
	for _, name := range []string{"control-plane-a", "nodes-a", "nodes-b", "nodes-c"} {
		counts = append(counts, len(b.group(name).Replaced))
	}
	return counts
}

func editTwoGroups(b *bench) {
	b.world.Do(func() {
		b.world.EditGroup("nodes-a", "ami-new", "")
		b.world.EditGroup("nodes-b", "", " maxPods")
	})
	b.command(state.KindRoll)
}

func TestRollReplacesOnlyWhatItAffects(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		b.command(state.KindRoll)
		b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })

		b.world.Do(func() { b.world.EditGroup("nodes-a", "ami-new", "") })
		b.request.Kind = ""
		plan, err := b.plan()
		require.NoError(b, err)
		require.Equal(b, state.KindRoll, plan.Kind)
		require.False(b, plan.NothingToDo, "an image alone is enough for a roll")
		require.Contains(b, output.PlanText(*plan, false), "Roll what is pending in sim.k8s.local, at 1.32.8")

		editTwoGroups(b)
		b.finish(0)
		b.requireUpgraded("1.32.8")
		require.Equal(b, []int{0, 2, 1, 0}, b.replaced())
		require.Equal(b, []string{"ami-new", " maxPods"}, []string{b.group("nodes-a").Image, b.group("nodes-b").Setting})
		require.Contains(b, output.StatusText(*b.status(), ""), "the roll at 1.32.8 is done")
		b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })
	})
}

func TestRollOfOldNodes(t *testing.T) {
	withBothRollers(t, threeGroups, func(b *bench) {
		b.world.Do(func() { b.world.LoseInstance("nodes-b") })
		time.Sleep(time.Minute)
		b.command(state.KindRoll)
		b.options = func(o *state.Options) { o.MaxAge.Duration = 30 * time.Minute }
		b.stopAfter("verify-node-config")
		time.Sleep(24 * time.Hour)
		b.finish(0)

		b.requireUpgraded("1.32.8")
		require.Equal(b, []int{1, 2, 1, 1}, b.replaced(), "the age counts from the run's start, so the young node of nodes-b stays")
	})
}

func TestRollIsRefusedWhereItWouldChangeTheVersion(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		b.world.Do(func() { b.world.SetSpecVersion(version("1.33.9")) })
		b.command(state.KindRoll)
		b.requireNoWrites(func() {
			b.requireStop(fault.Usage, b.upgrade(), "the spec says 1.33.9 and a control-plane node runs 1.32.8")
		})

		b.request = upgrade.Request{Target: target("1.33.9")}
		b.stopAfter("snapshot")
		b.command(state.KindRoll)
		b.requireStop(fault.Usage, b.upgrade(), "the upgrade from 1.32.8 to 1.33.9 is unfinished")
	})
}

func TestAGroupThatIsLeftOutStaysOldUntilItsTurn(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		b.choose(nil, []string{"nodes-a", "nodes-b"})
		b.requireStop(fault.Waiting, b.untilItStops(), "left out: nodes-a; nodes-b")
		status := b.status()
		require.Equal(b, []string{"nodes-a", "nodes-b"}, status.GroupsLeft)
		require.False(b, status.ScalingPaused)
		require.Empty(b, status.Notices)

		b.world.Do(func() { b.world.ScaleUp(1) })
		time.Sleep(21 * 24 * time.Hour)
		require.Equal(b, []string{"1.32.8", "1.32.8"}, b.group("nodes-b").Nodes)
		b.options = nil
		b.requireStop(fault.Waiting, b.untilItStops(), "left out")
		require.Equal(b, []int{1, 0, 0, 1}, b.replaced(), "a plain resume keeps the choice")

		b.choose([]string{"nodes-b"}, nil)
		b.requireStop(fault.Waiting, b.untilItStops(), "left out: nodes-a")
		b.choose([]string{"nodes-a"}, nil)
		b.finish(0)
		b.requireUpgraded("1.33.9")
		require.Equal(b, []int{1, 2, 2, 1}, b.replaced())
		if b.mode == state.Terraform {
			code, err := os.ReadFile(filepath.Join(b.checkout, "kubernetes.tf"))
			require.NoError(b, err)
			require.NotContains(b, string(code), "ignore_changes")
		}
	})
}

func TestGroupsTakeTurnsWithACanaryEach(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		b.choose([]string{"nodes-c", "nodes-a", "nodes-b"}, nil)
		var atEachCanary [][]int
		b.hooks = map[model.HookEvent][]steps.Hook{model.AfterCanary: {func(context.Context, model.HookContext) error {
			atEachCanary = append(atEachCanary, b.replaced())
			return nil
		}}}
		b.finish(0)
		require.Equal(b, [][]int{{1, 0, 0, 0}, {1, 0, 0, 1}, {1, 2, 0, 1}}, atEachCanary)
	})
}

func TestARollOfOneGroupIsDoneIfNoOtherHasAnythingPending(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		editTwoGroups(b)
		b.choose([]string{"nodes-b"}, nil)
		b.requireStop(fault.Waiting, b.untilItStops(), "left out: nodes-a")
		require.Equal(b, []string{"nodes-a"}, b.status().GroupsLeft)
		require.Equal(b, "ami-sim", b.group("nodes-a").Image)

		b.choose([]string{"nodes-a"}, nil)
		b.finish(0)
		require.Equal(b, []int{0, 2, 1, 0}, b.replaced())
	})
}

func TestAKopsThatCannotHoldAGroupSaysSo(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.choose(nil, []string{"nodes-b"})
		plan, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, plan.Notices[0], "their scale-ups get the NEW configuration")

		b.requireStop(fault.Waiting, b.upgrade(), "left out: nodes-b")
		require.False(b, b.status().ScalingPaused)
		require.Equal(b, []string{"1.30.8"}, b.group("nodes-b").Nodes)
	})
}

func TestBadChoicesChangeNothing(t *testing.T) {
	simulate(t, state.Direct, sim.Options{WorkersAt: version("1.27.9"), Workers: []int{1, 1}}, func(b *bench) {
		b.requireNoWrites(func() {
			b.choose([]string{"control-plane-a"}, nil)
			b.requireStop(fault.Usage, b.upgrade(), `no worker group "control-plane-a"`)
			b.choose([]string{"nodes-a"}, []string{"nodes-a"})
			b.requireStop(fault.Usage, b.upgrade(), "both --group and --skip-group")
		})
	})
	simulate(t, state.Direct, sim.Options{WorkersAt: version("1.28.9"), Workers: []int{1, 1}}, func(b *bench) {
		b.request.Target, b.request.Via = target("1.32.5"), []model.Version{version("1.31.9")}
		b.choose(nil, []string{"nodes-b"})
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "nodes-b would be left on 1.28.9") })
	})
}
