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

// atABadServer stops a roll at a control-plane node that never joins.
func atABadServer(b *bench, group string) {
	b.keepsNodeGroups()
	b.world.Do(func() {
		b.world.Knobs.NeverJoins = func(_ string, _ model.Version, image string) bool { return image == "ami-bad" }
	})
	b.setImage(group, "ami-bad")
	b.command(state.KindRoll)
	b.requireStop(fault.Failed, b.untilItStops(), "")
}

func TestACorrectedImageOfTheControlPlaneIsResumed(t *testing.T) {
	for _, corrected := range []string{"ami-sim", "ami-corrected"} {
		t.Run(corrected, func(t *testing.T) {
			inEveryMode(t, at133, func(b *bench) {
				atABadServer(b, "control-plane-b")

				b.setImage("control-plane-b", corrected)
				b.request.AcceptChanges, b.isNightlyJob = true, true
				b.finish(0)

				b.requireBackAt("1.33.4")
				require.Equal(b, corrected, b.boots("control-plane-b")[0].Image)
				require.Equal(b, 2, b.count("terminate"))
			})
		})
	}
}

func TestACorrectedImageOfTheOnlyServerIsResumed(t *testing.T) {
	inEveryMode(t, oneAt133, func(b *bench) {
		atABadServer(b, "control-plane-a")
		require.Contains(b, fmt.Sprint(b.status().Notices), "rollback --control-plane")

		b.setImage("control-plane-a", "ami-corrected")
		b.request.AcceptChanges = true
		b.finish(0)

		require.Equal(b, "ami-corrected", b.boots("control-plane-a")[0].Image)
	})
}

func TestABadServerIsNotReplacedBesideAnotherThatIsSick(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		atABadServer(b, "control-plane-b")
		b.world.Do(func() { b.world.HangMember("control-plane-c", 24*time.Hour) })

		b.setImage("control-plane-b", "ami-corrected")
		b.request.AcceptChanges = true
		require.Error(b, b.upgrade())

		require.Equal(b, 1, b.count("terminate"))
	})
}

func TestWhatAnAbortHasLeftRunningIsNotTakenBack(t *testing.T) {
	abortAfter := func(b *bench, step string) {
		b.aimAt134()
		b.stopAfter(step)
		b.finishAbort()
	}
	// tryAndCorrect publishes another image, and then asks for the one that the group's nodes have run all along.
	tryAndCorrect := func(b *bench, group, step string) {
		b.setImage(group, "ami-other")
		b.command(state.KindRoll)
		b.stopAfter(step)
		b.setImage(group, "ami-sim")
		b.request.AcceptChanges, b.isNightlyJob = true, true
		b.finish(0)
	}
	options := sim.Options{Version: at133.Version, Workers: []int{1}}

	t.Run("a control plane that was done", func(t *testing.T) {
		simulate(t, state.Direct, options, func(b *bench) {
			abortAfter(b, "settle-addons")
			b.isNightlyJob = true
			b.requireStop(fault.Blocked, b.upgrade(), "taken back, to nodes-a")
			b.isNightlyJob = false
			tryAndCorrect(b, "control-plane-a", "update-control-plane")
		})
	})
	t.Run("workers that a later run has accepted", func(t *testing.T) {
		simulate(t, state.Direct, options, func(b *bench) {
			abortAfter(b, "roll-nodes")
			b.setImage("control-plane-a", "ami-new")
			b.finishCommand(state.KindRoll)
			tryAndCorrect(b, "nodes-a", "update-nodes")
		})
	})
}
