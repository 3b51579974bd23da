package upgrade_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// In all of these the world reports a breach if a member's machine is terminated while another member is not healthy.

var threeMembers = sim.Options{ControlPlane: 3, Workers: []int{1}, OutsideVPC: true}

// stopBeforeTheRoll publishes the control plane's configuration, and replaces nothing.
func (b *bench) stopBeforeTheRoll() {
	b.Helper()
	if b.mode == state.Direct {
		b.stopAfter("update-control-plane")
	} else {
		b.stopAfter("apply-control-plane")
	}
}

func TestMachinesWhoseNodesWereDeletedAreNotTerminatedTogether(t *testing.T) {
	inBothModes(t, threeMembers, func(b *bench) {
		b.stopBeforeTheRoll()
		b.world.Do(func() {
			b.world.DeleteNode("control-plane-a")
			b.world.DeleteNode("control-plane-b")
		})
		b.requireStop(fault.Failed, b.upgrade(), "has no Node")
		require.Zero(b, b.count("terminate"))
	})
}

func TestOneMachineWithoutANodeIsReplacedFirst(t *testing.T) {
	inBothModes(t, threeMembers, func(b *bench) {
		b.stopBeforeTheRoll()
		b.world.Do(func() { b.world.DeleteNode("control-plane-c") })
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestMembersAreCountedFromTheSpec(t *testing.T) {
	inBothModes(t, threeMembers, func(b *bench) {
		b.stopBeforeTheRoll()
		b.world.Do(func() { b.world.Resize("control-plane-c", 0) })
		b.requireStop(fault.Failed, b.upgrade(), "control-plane-c has no instance")
		require.Zero(b, b.count("cordon"))

		b.world.Do(func() { b.world.Resize("control-plane-c", 1) })
		require.NoError(b, b.upgrade())
	})
}

func TestDrainedNodeLivesUntilTheOtherMembersAreBack(t *testing.T) {
	const away = 8 * time.Minute
	for name, harm := range map[string]func(*sim.World, string, time.Duration){"frozen": (*sim.World).FreezeMachine, "hung": (*sim.World).HangMember} {
		rescue := workersAhead
		rescue.ControlPlane = 3
		for path, cluster := range map[string]sim.Options{"roll": threeMembers, "rescue": rescue} {
			t.Run(name+" during a "+path, func(t *testing.T) {
				withBothRollers(t, cluster, func(b *bench) {
					var harmed, terminated time.Time
					b.onEffect(func(effect sim.Effect) sim.Fault {
						switch effect {
						case sim.Effect{Name: "cordon", N: 1}:
							harm(b.world, "control-plane-b", away)
							harmed = time.Now()
						case sim.Effect{Name: "terminate", N: 1}:
							terminated = time.Now()
						}
						return ""
					})
					require.NoError(b, b.upgrade())
					require.GreaterOrEqual(b, terminated.Sub(harmed), away)
				})
			})
		}
	}
}

func TestSilenceIsNotHealth(t *testing.T) {
	for _, outside := range []bool{false, true} {
		withBothRollers(t, sim.Options{ControlPlane: 3, OutsideVPC: outside}, func(b *bench) {
			b.stopBeforeTheRoll()
			b.world.Do(func() { b.world.HangMember("control-plane-c", 24*time.Hour) })
			b.requireStop(fault.Failed, b.upgrade(), "control-plane-c")
			require.Zero(b, b.count("terminate"))
		})
	}
}

func TestCureAsksTheQuorumGateToo(t *testing.T) {
	simulate(t, state.Direct, threeMembers, func(b *bench) {
		b.stopBeforeTheRoll()
		b.world.Do(func() {
			b.world.HangMember("control-plane-c", 24*time.Hour)
			cure := &model.Cure{ReplaceInstance: &model.InstanceToReplace{ID: "i-0000", Group: "control-plane-a"}}
			b.world.Knobs.Finding = &model.Finding{ID: model.FindingHashMismatch, Cure: cure}
		})
		require.Error(b, b.upgrade())
		require.Zero(b, b.count("terminate"))
	})
}

func TestMembersThatCannotBeAskedBlockBeforeTheFirstChange(t *testing.T) {
	simulate(t, state.Direct, threeMembers, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.NoPortForward = true })
		b.requireNoWrites(func() {
			err := b.upgrade()
			b.requireStop(fault.Blocked, err, "etcd-members")
			require.Contains(b, fault.FixOf(err), "pods/portforward")
		})
	})
	simulate(t, state.Direct, sim.Options{ControlPlane: 3}, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.NoPortForward = true })
		require.NoError(b, b.upgrade(), "inside the VPC, each API server answers at its own address")
	})
}

func TestFailedControlPlanePhaseNamesTheBackupFromBeforeIt(t *testing.T) {
	simulate(t, state.Direct, threeMembers, func(b *bench) {
		time.Sleep(35 * time.Minute)
		b.bringsANewEtcd()
		var firstGone time.Time
		b.before("terminate", func() {
			firstGone = time.Now()
			require.Contains(b, string(b.world.Objects()[sim.JournalKey]), `"etcdBackups"`)
			b.world.Resize("control-plane-a", 0)
		})
		require.Error(b, b.upgrade())
		require.Equal(b, []string{
			"If the new control plane is at fault, `kops-safe-upgrade rollback --control-plane` takes it back with etcd's data, by one minor version at most. Its plan says what would not fit.",
			"Only if etcd's data is lost: `kops-safe-upgrade status` shows how to go back to a backup from before the first node was replaced.",
		}, b.status().Notices)
		named := map[model.Backup]bool{}
		for range 30 {
			queue := b.status().Restore[0].Commands[0]
			require.Contains(b, queue, `echo '{"memberCount":3,"etcdVersion":"3.5.31"}' | aws s3 cp - s3://sim/backups/control/etcd-cluster-spec && `)
			_, name, _ := strings.Cut(queue, "etcd-manager-ctl --backup-store=s3://sim/backups restore-backup ")
			named[model.Backup(name)] = true
			time.Sleep(10 * time.Minute)
			b.world.Do(func() {
				require.Contains(b, b.world.Backups(), model.Backup(name), "it is still there when the step is followed")
			})
			require.True(b, model.Backup(name).Taken().Before(firstGone))
		}
		require.Len(b, named, 2, "the newest while that is kept, and then one that lasts")

		b.world.Do(func() { b.world.Resize("control-plane-a", 1) })
		b.stopAfter("settle-addons")
		require.Empty(b, b.status().Notices)
		require.Empty(b, b.status().Restore)
	})
}

func TestNoMemberIsTerminatedWhileEtcdManagerRestartsAnother(t *testing.T) {
	slowBoot := threeMembers
	slowBoot.BootTime = 3 * time.Minute
	withBothRollers(t, slowBoot, func(b *bench) {
		b.bringsANewEtcd()
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestOnlyANewVersionOfEtcdIsWaitedFor(t *testing.T) {
	var took []time.Duration
	for _, isNew := range []bool{false, true} {
		simulate(t, state.Direct, threeMembers, func(b *bench) {
			if isNew {
				b.bringsANewEtcd()
			}
			began := time.Now()
			require.NoError(b, b.upgrade())
			took = append(took, time.Since(began))
		})
	}
	require.Less(t, took[0], 4*time.Minute)
	require.Less(t, took[1], took[0]+10*time.Minute)
}
