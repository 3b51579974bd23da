package upgrade_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// stopWithATagYetToShow has a roll of one worker die as soon as it has detached that.
func stopWithATagYetToShow(b *bench) {
	withLateTags(b)
	b.world.Do(func() { b.world.EditGroup("nodes-a", "ami-new", "") })
	b.command(state.KindRoll)
	b.at("detach", 1, sim.CrashAfter)
	require.Error(b, b.upgrade())
}

func TestADetachedInstanceIsOursBeforeItsTagShows(t *testing.T) {
	for name, c := range map[string]struct {
		next  func(*bench)
		image string
	}{
		"resume":   {func(*bench) {}, "ami-new"},
		"rollback": {func(b *bench) { b.command(state.KindRollback) }, "ami-sim"},
		"abort":    {func(b *bench) { b.finishAbort(); b.request.Retry = true }, "ami-new"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, sim.Options{Workers: []int{1}}, func(b *bench) {
				stopWithATagYetToShow(b)
				c.next(b)
				require.NoError(b, b.upgrade())
				b.requireImage("nodes-a", c.image)
				require.Len(b, b.group("nodes-a").Nodes, 1)
			})
		})
	}
}

func TestARollbackKeepsAnOldNodeThatKopsHasJustDetached(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1, 1}}, func(b *bench) {
		b.byKops = true
		withLateTags(b)
		b.world.Do(func() {
			b.world.EditGroup("nodes-a", "ami-new", "")
			b.world.EditGroup("nodes-b", "ami-new", "")
		})
		b.command(state.KindRoll)
		// The first is the engine's, for the canary.
		b.at("detach", 2, sim.CrashAfter)
		require.Error(b, b.upgrade())

		b.byKops = false
		b.command(state.KindRollback)
		require.NoError(b, b.upgrade())
		b.requireImage("nodes-b", "ami-sim")
		require.Len(b, b.group("nodes-b").Replaced, 1, "the new one alone")
	})
}

func TestMatrixOfFaultsWhileTagsAreLate(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*bench){"upgrade": func(*bench) {}, "termination hooks": withTerminationHooks, "rollback": atABadCanary} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scenario{name, state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) { withLateTags(b); prepare(b) }}
			s.meetEveryFault(t, func(b *bench) sim.Summary {
				require.Equal(b, "done", b.status().State)
				require.Len(b, b.group("nodes-a").Nodes, 2)
				return b.world.Summary()
			})
		})
	}
}

// kops finds the instance that was detached for the canary by its tag alone.
func TestKopsStartsOnlyOnceEC2ShowsTheDetachedInstance(t *testing.T) {
	for _, size := range []int{1, 3} {
		simulate(t, state.Direct, sim.Options{Workers: []int{size}}, func(b *bench) {
			b.byKops = true
			withLateTags(b)
			require.NoError(b, b.upgrade())
			b.requireUpgraded("1.31.9")
			require.Equal(b, 1, b.count("detach"), "the group surged beyond its maxSurge")
		})
	}
}
