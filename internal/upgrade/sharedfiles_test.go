package upgrade_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) editEtcd(setting string) { b.world.Do(func() { b.world.EditEtcd(setting) }) }

func withOneAndThreeServers(t *testing.T, test func(*bench)) {
	t.Helper()
	for name, options := range map[string]sim.Options{"three nodes": at133, "one node": oneAt133} {
		t.Run(name, func(t *testing.T) { withOneKops(t, options, test) })
	}
}

// withOneKops is inEveryMode for a cluster that the operator's kops has built.
func withOneKops(t *testing.T, options sim.Options, test func(*bench)) {
	t.Helper()
	inEveryMode(t, options, func(b *bench) {
		b.world.Do(func() { b.world.UseKopsSinceTheStart("1.37.0") })
		test(b)
	})
}

func atBrokenEtcd(b *bench) {
	b.editEtcd(sim.Broken)
	b.command(state.KindRoll)
	requireStopAtServer(b, "control-plane-a")
}

func TestARollBringsASettingOfEtcdToEveryMember(t *testing.T) {
	for name, roller := range map[string]func(*bench){"by the engine": func(*bench) {}, "by kops": rolledByKops} {
		t.Run(name, func(t *testing.T) {
			withOneAndThreeServers(t, func(b *bench) {
				roller(b)
				b.editEtcd("quota")

				b.finishCommand(state.KindRoll)

				require.Equal(b, []string{"quota"}, b.world.EtcdSettings())
				require.Empty(b, b.group("nodes-a").Replaced)
				b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })
			})
		})
	}
}

func TestARollReplacesMembersWhoseManifestKopsUpdateHasChanged(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		b.keepsNodeGroups()
		b.finish(0)
		b.editEtcd("quota")
		b.world.Do(b.world.KopsUpdate)

		b.finishCommand(state.KindRoll)

		require.Equal(b, []string{"quota"}, b.world.EtcdSettings())
	})
}

func TestACorrectedSettingOfEtcdIsResumed(t *testing.T) {
	for corrected, terminations := range map[string]int{"": 2, "quota": 4} {
		t.Run(corrected, func(t *testing.T) {
			inEveryMode(t, at133, func(b *bench) {
				atBrokenEtcd(b)

				b.editEtcd(corrected)
				b.request.AcceptChanges = true
				b.finish(0)

				require.Equal(b, []string{corrected}, b.world.EtcdSettings())
				require.Equal(b, terminations, b.count("terminate"))
			})
		})
	}
}

func TestABadSettingOfEtcdIsRolledBackOnceTheSpecIsReverted(t *testing.T) {
	withOneAndThreeServers(t, func(b *bench) {
		atBrokenEtcd(b)
		b.command(state.KindControlPlaneRollback)
		b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "nothing but etcd's settings") })

		b.editEtcd("")
		b.finish(0)

		require.Equal(b, []string{""}, b.world.EtcdSettings())
		require.Equal(b, 2, b.count("terminate"))
	})
}

func TestARollbackSaysThatEtcdFollowsTheSpec(t *testing.T) {
	t.Run("and goes on once that is reverted", func(t *testing.T) {
		withOneAndThreeServers(t, func(b *bench) {
			b.setImage("control-plane-a", "ami-new")
			atBrokenEtcd(b)
			b.command(state.KindControlPlaneRollback)
			plan, err := b.plan()
			require.NoError(b, err)
			require.Contains(b, fmt.Sprint(plan.Notices), "revert spec.etcdClusters first")
			requireStopAtServer(b, "control-plane-a")

			b.editEtcd("")
			b.request.AcceptChanges = true
			b.finish(0)

			require.Equal(b, []string{""}, b.world.EtcdSettings())
			b.requireImage("control-plane-a", "ami-sim")
		})
	})
	t.Run("and does not pass over a run that changed nothing else", func(t *testing.T) {
		withOneKops(t, at133, func(b *bench) {
			b.finish(0)
			b.editEtcd("quota")
			b.finishCommand(state.KindRoll)

			b.command(state.KindControlPlaneRollback)
			b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "nothing but etcd's settings") })

			b.editEtcd("")
			plan, err := b.plan()
			require.NoError(b, err)
			require.Equal(b, 1, plan.Groups[0].Replacements)
			b.finish(0)
			require.Equal(b, []string{""}, b.world.EtcdSettings())
			b.requireBackAt("1.33.9")
		})
	})
}

func TestARollbackTakesBackTheSettingThatMembersStillRun(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		b.keepsNodeGroups()
		b.finish(0)
		b.editEtcd("quota")
		b.finishCommand(state.KindRoll)
		b.editEtcd("")
		b.world.Do(b.world.KopsUpdate)

		b.finishCommand(state.KindControlPlaneRollback)

		require.Equal(b, []string{""}, b.world.EtcdSettings())
		b.requireBackAt("1.33.9")
	})
}

func TestARollbackPublishesNoSettingOfEtcdThatIsOnlyPending(t *testing.T) {
	withOneKops(t, at133, func(b *bench) {
		b.finish(0)
		b.editEtcd(sim.Broken)

		b.command(state.KindControlPlaneRollback)
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "settings of etcd that no member has tried") })

		b.editEtcd("")
		b.finish(0)
		b.requireBackAt("1.33.4")
	})
}

func TestARollbackBootsNoSettingOfEtcdThatIsPublishedAndUntried(t *testing.T) {
	for _, options := range []sim.Options{oneAt133, at133} {
		simulate(t, state.Direct, options, func(b *bench) {
			b.keepsNodeGroups()
			b.world.Do(func() { b.world.UseKopsSinceTheStart("1.37.0") })
			b.finish(0)
			time.Sleep(time.Hour)
			b.editEtcd(sim.Broken)
			b.world.Do(b.world.KopsUpdate)

			b.command(state.KindControlPlaneRollback)
			b.requireStop(fault.Blocked, b.upgrade(), "settings of etcd that no member has tried")

			b.editEtcd("")
			b.finish(0)
			require.Equal(b, []string{""}, b.world.EtcdSettings())
			b.requireBackAt("1.33.4")
		})
	}
}

func TestAMemberThatNoRunHasSeenGoesByItsAge(t *testing.T) {
	for name, c := range map[string]struct {
		isLaunchedFirst bool
		terminations    int
	}{"launched before the update": {true, 3}, "launched after it": {false, 2}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, at133, func(b *bench) {
				b.keepsNodeGroups()
				b.finish(0)
				before := b.count("terminate")
				b.editEtcd("quota")
				events := []func(){b.world.KopsUpdate, func() { b.world.LoseInstance("control-plane-b") }}
				if c.isLaunchedFirst {
					slices.Reverse(events)
				}
				for _, event := range events {
					b.world.Do(event)
					time.Sleep(time.Hour)
				}

				b.finishCommand(state.KindRoll)

				require.Equal(b, []string{"quota"}, b.world.EtcdSettings())
				require.Equal(b, c.terminations, b.count("terminate")-before)
			})
		})
	}
}

func TestACorrectedAddonIsPublished(t *testing.T) {
	for name, release := range map[string]string{"a kops that keeps node groups": "1.37.0", "one that drops them": "1.33.1"} {
		t.Run(name, func(t *testing.T) {
			inEveryMode(t, at133, func(b *bench) {
				b.world.Do(func() {
					b.world.Knobs.KopsRelease = release
					b.world.EditAddons(sim.Broken)
				})
				b.setImage("control-plane-a", "ami-new")
				b.command(state.KindRoll)
				b.requireStop(fault.Failed, b.untilItStops(), "kops's addons to be applied")

				b.world.Do(func() { b.world.EditAddons("") })
				b.request.AcceptChanges = true
				b.finish(0)

				b.requireUpgraded("1.33.4")
				require.Equal(b, 1, b.count("terminate"))
			})
		})
	}
}
