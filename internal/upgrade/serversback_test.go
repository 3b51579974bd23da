package upgrade_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// In all of these the world reports a breach if an API server could boot that is older than a worker, if an update would
// lower etcd, or if an older controller manager meets a StatefulSet that is not held.

var (
	at133    = sim.Options{Version: version("1.33.4"), ControlPlane: 3, Workers: []int{2}, Autoscaler: true, OutsideVPC: true}
	oneAt133 = sim.Options{Version: at133.Version, Workers: []int{1}}
)

func (b *bench) aimAt134() {
	b.keepsNodeGroups()
	b.request.Kind, b.request.Target = "", target("1.34.3")
	b.world.Do(func() { b.world.Knobs.NewEtcdFrom = version("1.34.0") })
}

// upgradedTo134 has a StatefulSet from before the upgrade, and one from after it.
func upgradedTo134(b *bench) {
	b.aimAt134()
	b.world.Do(func() { b.world.AddStatefulSet("old") })
	b.finish(0)
	b.world.Do(func() { b.world.AddStatefulSet("new") })
	b.command(state.KindControlPlaneRollback)
}

// requireBackAt is of the spec, of what each group launches, and of every node.
func (b *bench) requireBackAt(at string) sim.Summary {
	b.Helper()
	summary := b.world.Summary()
	require.Equal(b, version(at), summary.Spec)
	for name, group := range summary.Groups {
		require.True(b, group.Bootable, name)
		require.Equal(b, version(at), group.Config, name)
		require.Equal(b, []string{at}, slices.Compact(slices.Clone(group.Nodes)), name)
	}
	require.NotContains(b, summary.Partitions, int32(model.HeldPartition))
	require.Equal(b, "done", b.status().State)
	return summary
}

func (b *bench) newServersNeverJoin(groups ...string) {
	b.world.Do(func() {
		b.world.Knobs.NeverJoins = func(group string, at model.Version, image string) bool {
			return slices.Contains(groups, group) && (at != at133.Version || image == "ami-bad")
		}
	})
}

func TestAFinishedUpgradeGoesBackOneMinorAndForwardAgain(t *testing.T) {
	inEveryMode(t, at133, func(b *bench) {
		before := b.world.Summary()
		upgradedTo134(b)

		b.finish(0)

		back := b.requireBackAt("1.33.4")
		require.Equal(b, "3.6.12", back.EtcdPin)
		require.Equal(b, before.Applied, back.Applied)
		require.Equal(b, before.AutoscalerReplicas, back.AutoscalerReplicas)
		require.Equal(b, []int32{1, 1}, back.Partitions)
		require.Positive(b, b.count("hold set"))
		b.requireNoWrites(func() { b.finish(0) })

		b.aimAt134()
		b.isNightlyJob = true
		b.requireStop(fault.Blocked, b.upgrade(), "taken back")
		b.isNightlyJob = false
		b.finish(0)
		require.Empty(b, b.requireBackAt("1.34.3").EtcdPin)
	})
}

func TestTheControlPlaneGoesBackFromHalfway(t *testing.T) {
	inEveryMode(t, at133, func(b *bench) {
		b.aimAt134()
		b.before("terminate", b.askForPause)
		require.Equal(b, fault.Waiting, fault.KindOf(b.untilItStops()))
		require.Equal(b, 1, b.count("terminate"))

		b.finishCommand(state.KindControlPlaneRollback)

		b.requireBackAt("1.33.4")
		require.Equal(b, 2, b.count("terminate"), "only the new node is replaced")
	})
}

func TestANewMemberThatNeverJoinedGoesFirst(t *testing.T) {
	inEveryMode(t, at133, func(b *bench) {
		b.aimAt134()
		b.newServersNeverJoin("control-plane-b")
		b.requireStop(fault.Failed, b.untilItStops(), "has no Node")
		require.Contains(b, fmt.Sprint(b.status().Notices), "rollback --control-plane")

		b.finishCommand(state.KindControlPlaneRollback)

		b.requireBackAt("1.33.4")
		require.Equal(b, 4, b.count("terminate"))
	})
}

func TestABadImageOfTheControlPlaneGoesBackWithItsSpec(t *testing.T) {
	inEveryMode(t, at133, func(b *bench) {
		b.keepsNodeGroups()
		b.newServersNeverJoin("control-plane-a")
		b.setImage("control-plane-a", "ami-bad")
		b.command(state.KindRoll)
		b.requireStop(fault.Failed, b.untilItStops(), "has no Node")

		b.finishCommand(state.KindControlPlaneRollback)

		require.Empty(b, b.requireBackAt("1.33.4").EtcdPin)
		b.world.Do(b.world.KopsUpdate)
		require.Equal(b, "ami-sim", b.group("control-plane-a").Image, "a later update agrees")
	})
}

func TestASickMemberGoesFirstAfterAFinishedUpgrade(t *testing.T) {
	for name, harm := range map[string]func(*sim.World, string, time.Duration){"frozen": (*sim.World).FreezeMachine, "hung": (*sim.World).HangMember} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, at133, func(b *bench) {
				upgradedTo134(b)
				b.world.Do(func() { harm(b.world, "control-plane-c", 24*time.Hour) })
				b.finish(0)
				b.requireBackAt("1.33.4")
			})
		})
	}
}

func TestNoHealthyMemberGoesBackBesideASickOneThatStays(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		b.aimAt134()
		b.before("terminate", b.askForPause)
		require.Error(b, b.upgrade())
		b.world.Do(func() { b.world.HangMember("control-plane-c", 24*time.Hour) })
		b.command(state.KindControlPlaneRollback)
		b.requireStop(fault.Failed, b.upgrade(), "control-plane-c")
		require.Equal(b, 1, b.count("terminate"))
	})
}

func lostItsOnlyServer(b *bench) {
	b.keepsNodeGroups()
	b.request.Target = target("1.33.9")
	b.newServersNeverJoin("control-plane-a")
	require.Equal(b, fault.Failed, fault.KindOf(b.untilItStops()))
	b.command(state.KindControlPlaneRollback)
}

func TestTheOnlyNodeGoesBackWithNoAPI(t *testing.T) {
	inEveryMode(t, oneAt133, func(b *bench) {
		lostItsOnlyServer(b)
		b.finish(0)
		b.requireBackAt("1.33.4")
	})
}

func TestAMinorGoesBackWithNoAPIOnlyIfThatIsAccepted(t *testing.T) {
	simulate(t, state.Direct, oneAt133, func(b *bench) {
		b.aimAt134()
		b.newServersNeverJoin("control-plane-a")
		require.Error(b, b.upgrade())
		b.command(state.KindControlPlaneRollback)
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "objects-accepted") })
		b.waive("objects-accepted")
		b.finish(0)
		b.requireBackAt("1.33.4")
	})
}

func misfit(name string) inspect.Misfit {
	return inspect.Misfit{Object: "Service shop/" + name, Subject: name, Harm: inspect.Invalid, Fields: []string{"spec.trafficDistribution"}}
}

func TestMisfitsBlockAtFirstAndBeforeEachMachine(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		upgradedTo134(b)
		b.world.Do(func() { b.world.Knobs.Misfits = []inspect.Misfit{misfit("web")} })
		b.requireNoWrites(func() {
			b.requireStop(fault.Blocked, b.upgrade(), "would refuse Service shop/web (spec.trafficDistribution)")
		})

		b.waive("objects-accepted")
		b.stopAfter("update-control-plane")
		b.options = nil
		terminated := b.count("terminate")
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect == (sim.Effect{Name: "terminate", N: terminated + 1}) {
				b.world.Knobs.Misfits = append(b.world.Knobs.Misfits, misfit("api"))
			}
			return ""
		})
		b.requireStop(fault.Blocked, b.upgrade(), "it was waived before it found api")
		require.Equal(b, terminated+1, b.count("terminate"))

		_, err := b.abort()
		b.requireStop(fault.Blocked, err, "would restart the pods of 1 StatefulSet")
		b.world.Do(func() { b.world.Knobs.Misfits = nil })
		b.finish(0)
		b.requireBackAt("1.33.4")
	})
}

func TestAnUntestedPairIsAFailingCheck(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Version: version("1.34.3"), Workers: []int{1}}, func(b *bench) {
		b.keepsNodeGroups()
		b.request.Target = target("1.35.2")
		b.finish(0)
		b.command(state.KindControlPlaneRollback)
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "from 1.35 to 1.34 has not been tested") })
		b.waive("tested-versions")
		b.finish(0)
		b.requireBackAt("1.34.3")
	})
}

func TestOnlyTheLastHopGoesBack(t *testing.T) {
	inBothModes(t, behind, func(b *bench) {
		twoHops(b)
		b.finish(0)
		b.finishCommand(state.KindControlPlaneRollback)
		summary := b.world.Summary()
		require.Equal(b, 30, summary.Spec.Minor)
		require.Equal(b, []string{summary.Spec.String()}, summary.Groups["control-plane-a"].Nodes)
		require.Equal(b, []string{"1.29.15"}, summary.Groups["nodes-a"].Nodes)
	})
}

func TestWorkersThatWouldBeTooNewCannotBeLeftOut(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		upgradedTo134(b)
		b.choose(nil, []string{"nodes-a"})
		b.requireNoWrites(func() {
			b.requireStop(fault.Blocked, b.upgrade(), "nodes-a would stay newer than a control plane at 1.33.4")
		})
	})
}

func TestAnAbortBeforeThePublishingPutsTheVersionForwardAgain(t *testing.T) {
	inEveryMode(t, at133, func(b *bench) {
		upgradedTo134(b)
		b.request.StopAfter = "set-version"
		require.Equal(b, fault.Waiting, fault.KindOf(b.untilItStops()))
		b.request.StopAfter = ""

		b.finishAbort()

		summary := b.world.Summary()
		require.Equal(b, version("1.34.3"), summary.Spec)
		require.Equal(b, []int32{1, 1}, summary.Partitions)
		b.finish(0)
		b.requireBackAt("1.33.4")
	})
}

func TestNoPlanSaysThatNothingCanBeLost(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		b.aimAt134()
		plan, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, plan.WayBack, "`kops-safe-upgrade rollback --control-plane` takes the control plane back too. That goes one minor version at most")

		upgradedTo134(b)
		service, request := b.on(b.world.NewProcess())
		request.Approve = func(plan upgrade.Plan) error {
			require.Contains(b, plan.Notices, "No check covers what is written after it has looked, or an operator that has adapted to 1.34.")
			require.Contains(b, plan.Notices, "These fields of the spec are set back, or pinned: spec.kubernetesVersion, spec.etcdClusters.main.version.")
			return fault.New(fault.Usage, "declined")
		}
		b.requireNoWrites(func() {
			_, err = service.Upgrade(b.Context(), request)
			require.EqualError(b, err, "declined")
		})
	})
}

func TestAPartitionThatIsSetDuringTheRollbackIsTheOneThatIsPutBack(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		upgradedTo134(b)
		b.before("edit spec", func() { b.world.SetPartition("new", 2) })
		b.finish(0)
		require.Equal(b, []int32{1, 2}, b.requireBackAt("1.33.4").Partitions)
		require.NotContains(b, output.ResultText(*b.status()), "upgraded")
	})
}

func TestARollbackOfTheControlPlaneAloneRestoresTheAutoscalersOfTheRunThatItEnds(t *testing.T) {
	options := at133
	options.Autoscaler = true
	simulate(t, state.Direct, options, func(b *bench) {
		replicas := b.world.Summary().AutoscalerReplicas
		b.aimAt134()
		b.options = func(o *state.Options) { o.PauseAutoscalers = state.PauseEarly }
		b.at("terminate", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		require.Zero(b, b.world.Summary().AutoscalerReplicas)

		b.options = nil
		b.finishCommand(state.KindControlPlaneRollback)

		require.Equal(b, replicas, b.requireBackAt("1.33.4").AutoscalerReplicas)
		require.False(b, b.status().ScalingPaused)
	})
}

func TestARollbackOfTheControlPlaneDoesNotReachPastAnUnfinishedRollOfWorkers(t *testing.T) {
	simulate(t, state.Direct, at133, func(b *bench) {
		b.aimAt134()
		b.finish(0)
		b.setImage("nodes-a", "ami-new")
		b.command(state.KindRoll)
		b.stopAfter("verify-node-config")

		b.command(state.KindControlPlaneRollback)
		b.requireStop(fault.Usage, b.upgrade(), "has not changed the control plane")
	})
}

func TestMatrixOfFaultsInARollbackOfTheControlPlane(t *testing.T) {
	t.Parallel()
	rolledBoth := func(b *bench) {
		b.keepsNodeGroups()
		b.setImage("control-plane-a", "ami-new")
		b.setImage("nodes-a", "ami-new")
		b.finishCommand(state.KindRoll)
		b.command(state.KindControlPlaneRollback)
	}
	for _, s := range []scenario{
		{"a minor direct", state.Direct, at133, upgradedTo134},
		{"a minor terraform", state.Terraform, oneAt133, upgradedTo134},
		{"a minor external", state.External, oneAt133, upgradedTo134},
		{"an image", state.Direct, oneAt133, rolledBoth},
		{"no API", state.Direct, oneAt133, lostItsOnlyServer},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.meetEveryFault(t, func(b *bench) sim.Summary { return b.requireBackAt("1.33.4") })
		})
	}
}
