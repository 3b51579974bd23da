package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// withAllKnown has a kops that can hold a group back, and a bucket that remembers each nodeupconfig.
func withAllKnown(t *testing.T, test func(*bench)) {
	t.Helper()
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		b.world.Do(func() { b.world.Knobs.KeepsVersions = true })
		test(b)
	})
}

func (b *bench) setImage(group, image string) {
	b.world.Do(func() { b.world.EditGroup(group, image, "") })
}

// requireImage is of each node of the group, and of what it launches.
func (b *bench) requireImage(group, image string) {
	b.Helper()
	for _, boot := range b.boots(group) {
		require.Equal(b, image, boot.Image, group)
	}
}

func (b *bench) rollWithout(group string) {
	b.Helper()
	b.command(state.KindRoll)
	b.choose(nil, []string{group})
	b.requireStop(fault.Waiting, b.untilItStops(), "left out: "+group)
	b.options = nil
}

func (b *bench) rollBack(groups ...string) {
	b.Helper()
	b.choose(groups, nil)
	b.finishCommand(state.KindRollback)
	b.options = nil
}

func TestRollbackNeverGoesToWhatWasTakenBack(t *testing.T) {
	withAllKnown(t, func(b *bench) {
		b.setImage("nodes-a", "ami-last-month")
		b.finishCommand(state.KindRoll)
		atABadCanary(b)
		b.finishAbort()
		b.setImage("nodes-a", "ami-last-month")
		b.world.Do(func() { b.world.Knobs.BrokenDaemonSet = nil })
		b.finishCommand(state.KindRoll)

		b.rollBack()

		b.requireImage("nodes-a", "ami-last-month")
	})
}

func TestAGroupThatWasLeftOutIsNotTakenAnywhere(t *testing.T) {
	t.Run("a rollback does not roll it forward", func(t *testing.T) {
		withAllKnown(t, func(b *bench) {
			b.setImage("nodes-a", "ami-new")
			b.setImage("nodes-b", "ami-new")
			b.world.Do(b.world.KopsUpdate)
			b.rollWithout("nodes-b")

			b.rollBack()

			b.requireImage("nodes-a", "ami-sim")
			require.Empty(b, b.group("nodes-b").Replaced)
		})
	})
	for name, takeBack := range map[string]func(*bench){"a rollback": func(b *bench) { b.rollBack() }, "an abort": (*bench).finishAbort} {
		t.Run(name+" leaves a colleague's fix", func(t *testing.T) {
			withAllKnown(t, func(b *bench) {
				editTwoGroups(b)
				b.choose(nil, []string{"nodes-b"})
				b.stopAfter("verify-node-config")
				b.setImage("nodes-b", "ami-fix")
				b.world.Do(b.world.KopsUpdate)
				b.request.AcceptChanges, b.options = true, nil
				b.stopAfter("verify-node-config")

				takeBack(b)

				require.Equal(b, []string{"ami-sim", "ami-fix"}, []string{b.group("nodes-a").Image, b.group("nodes-b").Image})
			})
		})
	}
}

func TestAResumeForOtherGroupsBringsBackNothingThatWasTakenBack(t *testing.T) {
	withAllKnown(t, func(b *bench) {
		b.setImage("nodes-a", "ami-bad")
		b.finishCommand(state.KindRoll)
		b.rollBack()
		b.rollWithout("nodes-a")

		b.choose([]string{"nodes-a"}, nil)
		b.isNightlyJob = true
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "has taken back, to nodes-a") })

		b.isNightlyJob = false
		b.finish(0)
		b.requireImage("nodes-a", "ami-bad")
	})
}

func TestRollbackFindsTheLastRunThatChangedItsGroups(t *testing.T) {
	t.Run("past one that has changed nothing", func(t *testing.T) {
		withAllKnown(t, func(b *bench) {
			b.setImage("nodes-a", "ami-new")
			b.setImage("nodes-b", "ami-new")
			b.finishCommand(state.KindRoll)
			b.rollBack("nodes-a")
			b.rollWithout("nodes-a")

			b.rollBack("nodes-b")

			b.requireImage("nodes-b", "ami-sim")
		})
	})
	t.Run("past one of another group", func(t *testing.T) {
		withAllKnown(t, func(b *bench) {
			b.finish(0)
			b.setImage("nodes-b", "ami-new")
			b.finishCommand(state.KindRoll)

			b.rollBack("nodes-a")

			b.requireWorkersAt("1.32.8", "nodes-a")
			b.requireImage("nodes-b", "ami-new")
		})
	})
}

func TestACorrectionThatARunAcceptsIsWhatItRollsOut(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		atABadCanary(b)
		b.setImage("nodes-a", "ami-corrected")
		b.command(state.KindRoll)
		b.request.AcceptChanges = true
		b.finish(0)
		b.requireImage("nodes-a", "ami-corrected")

		b.request.AcceptChanges = false
		b.rollBack()
		b.requireImage("nodes-a", "ami-sim")
		b.command(state.KindRoll)
		b.isNightlyJob = true
		b.requireStop(fault.Blocked, b.upgrade(), "has taken back, to nodes-a")
	})
}

func TestAbortOfAnUpgradeTakesBackWhatWasPendingForTheControlPlane(t *testing.T) {
	for _, kops := range []string{"1.36.2", "1.37.0"} {
		inBothModes(t, recent, func(b *bench) {
			b.keepsNodeGroups()
			b.world.Do(func() { b.world.UseKopsSinceTheStart(kops) })
			before := b.boots("control-plane-a")
			b.setImage("control-plane-a", "ami-untried")
			b.stopAfter(map[state.Mode]string{state.Direct: "update-control-plane", state.Terraform: "apply-control-plane"}[b.mode])

			b.finishAbort()

			require.Equal(b, before, b.boots("control-plane-a"), kops)
		})
	}
}

func TestRollbackNamesAGroupThatAnEarlierRunLeftHalfway(t *testing.T) {
	withAllKnown(t, func(b *bench) {
		b.stopAfter("verify-node-config")
		b.finishAbort()
		b.setImage("nodes-a", "ami-new")
		b.rollWithout("nodes-b")

		b.command(state.KindRollback)
		plan, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(plan.Notices), "take that back with `kops-safe-upgrade rollback --group nodes-b`")
		b.rollBack()
		require.Equal(b, "1.33.9", b.group("nodes-b").Config.String())

		b.rollBack("nodes-b")
		b.requireWorkersAt("1.32.8", "nodes-b")
	})
}
