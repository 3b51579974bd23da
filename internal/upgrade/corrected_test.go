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

func neverJoinsWith(b *bench, bad string) {
	b.world.Do(func() {
		b.world.Knobs.NeverJoins = func(_ string, _ model.Version, image string) bool { return image == bad }
	})
}

// atABadServer stops a roll at a control-plane node that never joins.
func atABadServer(b *bench, group string) {
	b.keepsNodeGroups()
	neverJoinsWith(b, "ami-bad")
	b.setImage(group, "ami-bad")
	b.command(state.KindRoll)
	requireStopAtServer(b, group)
}

// requireStopAtServer knows that the only server takes the API with it.
func requireStopAtServer(b *bench, group string) {
	b.Helper()
	cause := "of " + group + " has no Node"
	if _, hasOthers := b.world.Summary().Groups["control-plane-c"]; !hasOthers {
		cause = "the Kubernetes API does not answer"
	}
	b.requireStop(fault.Failed, b.untilItStops(), cause)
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

// kops would wait for the bad machine to validate, and so never replace it.
func TestACorrectedControlPlaneIsResumedWhenKopsRolls(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		rolledByKops(b)
		atABadServer(b, "control-plane-b")

		b.setImage("control-plane-b", "ami-corrected")
		b.request.AcceptChanges = true
		b.finish(0)

		b.requireImage("control-plane-b", "ami-corrected")
	})
}

func TestAnUpgradeGoesOnOnceItsControlPlaneIsCorrected(t *testing.T) {
	withOneAndThreeServers(t, func(b *bench) {
		neverJoinsWith(b, "ami-bad")
		b.setImage("control-plane-a", "ami-bad")
		requireStopAtServer(b, "control-plane-a")

		b.setImage("control-plane-a", "ami-corrected")
		b.request.AcceptChanges = true
		b.finish(0)

		b.requireUpgraded("1.33.9")
		b.requireImage("control-plane-a", "ami-corrected")
	})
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
		b.requireStop(fault.Failed, b.upgrade(), "of control-plane-c: no answer")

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

// The version is the same before and after, so it cannot show whether the correction is out.
func TestAnUpgradePublishesWhatItAcceptsAfterTheVersion(t *testing.T) {
	for group, step := range map[string]string{"control-plane-a": "roll-control-plane", "nodes-a": "roll-nodes"} {
		t.Run(group, func(t *testing.T) {
			inEveryMode(t, at133, func(b *bench) {
				b.request.StopAfter = step
				b.requireStop(fault.Waiting, b.untilItStops(), "stopped after")
				before := b.boots(group)[0]

				b.world.Do(func() { b.world.EditGroup(group, "", " maxPods") })
				b.request.AcceptChanges, b.request.StopAfter = true, ""
				b.finish(0)

				b.requireUpgraded("1.33.9")
				require.NotContains(b, b.boots(group), before)
			})
		})
	}
}
