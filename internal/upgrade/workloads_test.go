package upgrade_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) deploy(apps ...podsim.App) {
	b.world.Do(func() { b.world.Deploy(apps...) })
	time.Sleep(time.Hour)
}

// crashWhenUpgraded has every application crash on the nodes of the target's version.
func (b *bench) crashWhenUpgraded() {
	to := b.request.Target.Version
	b.world.Do(func() {
		b.world.Pods().FailsOn = func(pod *model.Pod) bool {
			return slices.ContainsFunc(b.world.Machines(), func(m sim.Machine) bool { return m.Node == pod.Node && m.Kubelet == to })
		}
	})
}

func (b *bench) ready(app string) (ready, fewest int) {
	b.world.Do(func() { ready, fewest = b.world.Pods().Ready(app), b.world.Pods().Fewest(app) })
	return ready, fewest
}

var pair = podsim.App{Name: "pair", Replicas: 2, Startup: 5 * time.Second}

// Wherever a run that meets bad nodes is cut, the next command leaves the workload whole.
func TestMatrixOfFaultsWhileGivingANodeBack(t *testing.T) {
	t.Parallel()
	s := scenario{"bad nodes", state.Direct, sim.Options{Workers: []int{2}, Autoscaler: true}, func(b *bench) {
		b.deploy(pair, podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 2, Startup: 5 * time.Second})
		b.crashWhenUpgraded()
	}}
	var effects []sim.Effect
	s.run(t, func(b *bench) {
		b.requireStop(fault.Failed, b.upgrade(), "several workloads do not work on the new nodes")
		effects = b.world.Effects()
		effects = effects[slices.Index(effects, nth("detach", 1)):]
	})
	sampleEffects(t, 32, effects, []sim.Fault{sim.CrashBefore, sim.CrashAfter, sim.LostReply}, func(t *testing.T, effect sim.Effect, injected sim.Fault) {
		s.run(t, func(b *bench) {
			b.at(effect.Name, effect.N, injected)
			require.Error(b, b.upgrade())
			b.world.AwaitJournal()
			b.requireStop(fault.Failed, b.upgrade(), "did not recover from a drain")
			for _, app := range []string{"pair", "db"} {
				ready, fewest := b.ready(app)
				require.Equal(b, []int{2, 1}, []int{ready, fewest}, app)
			}
		})
	})
}

func TestALossOutlastsTheProcess(t *testing.T) {
	for name, next := range map[string]func(*bench) error{
		"a resume with another choice of groups": func(b *bench) error {
			b.options = func(o *state.Options) { o.Groups = []string{"nodes-b", "nodes-a"} }
			return b.upgrade()
		},
		"an abort, and a new run": func(b *bench) error {
			_, _ = b.abort()
			return b.upgrade()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, sim.Options{Workers: []int{1, 1}}, func(b *bench) {
				b.deploy(pair)
				b.crashWhenUpgraded()
				b.at("evict pod", 1, sim.CrashAfter)
				require.Error(b, b.upgrade())
				time.Sleep(24 * time.Hour)
				require.Regexp(b, "URGENT: .*Deployment default/pair", b.status().Notices)

				b.requireStop(fault.Failed, next(b), "Deployment default/pair")

				_, fewest := b.ready("pair")
				require.Equal(b, 1, fewest)
			})
		})
	}
}

func TestPodsAvoidBadNodesUntilTheRollGoesOn(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) {
		b.deploy(pair, podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 2, Startup: 5 * time.Second})
		b.crashWhenUpgraded()
		b.requireStop(fault.Failed, b.upgrade(), "several workloads do not work on the new nodes")
		before := b.world.Summary().Groups["nodes-a"].Nodes
		require.Regexp(b, "repelling", before)
		require.NotRegexp(b, "URGENT", b.status().Notices)

		errorRate := &alert{}
		errorRate.fire(0, time.Hour)
		b.gates, b.request.Until = []model.Gate{errorRate.gate("")}, time.Now().Add(20*time.Minute)
		b.requireStop(fault.Waiting, b.upgrade(), "--until")
		require.Equal(b, before, b.world.Summary().Groups["nodes-a"].Nodes)
		require.Regexp(b, "did not work on new nodes: .*Deployment default/pair", b.status().Notices)

		time.Sleep(time.Hour)
		b.world.Do(func() { b.world.Pods().FailsOn = nil })
		b.request.Until = time.Time{}
		b.finish(0)
		b.requireUpgraded("1.31.9")
	})
}

func TestANodeThatAKilledProcessClosedOpensWhileTheRollWaits(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) {
		b.deploy(pair)
		b.at("detach", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		b.world.AwaitJournal()
		b.world.Do(func() { b.world.EachNode(func(node *model.Node) { node.Repels = corev1.TaintEffectNoSchedule }) })

		errorRate := &alert{}
		errorRate.fire(0, time.Hour)
		b.gates, b.request.Until = []model.Gate{errorRate.gate("")}, time.Now().Add(20*time.Minute)
		whileWaiting := make(chan sim.Summary, 1)
		time.AfterFunc(5*time.Minute, func() { whileWaiting <- b.world.Summary() })
		b.requireStop(fault.Waiting, b.upgrade(), "--until")
		require.NotRegexp(b, "repelling", (<-whileWaiting).Groups["nodes-a"].Nodes)
	})
}

func TestStatusNamesADrainThatASignalCut(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) {
		b.deploy(pair)
		b.crashWhenUpgraded()
		ctx, interrupt := context.WithCancel(b.Context())
		defer interrupt()
		b.before("evict pod", interrupt)
		b.requireStop(fault.Interrupted, b.upgradeOn(ctx, b.world.NewProcess()), "interrupted")
		require.Regexp(b, "URGENT: .*Deployment default/pair", b.status().Notices)
	})
}

func TestAResumeWithNoTimeLeftStillEndsADrainThatAKillCut(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) {
		b.deploy(pair)
		b.crashWhenUpgraded()
		b.at("evict pod", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		b.world.AwaitJournal()

		b.request.Until = time.Now().Add(-time.Second)
		b.requireStop(fault.Failed, b.upgrade(), "it is back on the old nodes, and ready again")
	})
}

func TestKopsIsStoppedWhileASuccessorIsMissing(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		b.byKops = true
		b.deploy(podsim.App{Name: "infer", Replicas: 3})
		b.world.Do(func() { b.world.Pods().HasRoom = func(node string) bool { return node <= "node-i-0003" } })
		b.world.Do(func() { b.world.Pods().PodsPerNode = 1 })
		b.requireStop(fault.Failed, b.upgrade(), "Deployment default/infer")
		ready, _ := b.ready("infer")
		require.Equal(b, 2, ready)
	})
}

func TestAJobThatCannotRetryPausesTheRun(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{2}, Autoscaler: true}, func(b *bench) {
		b.deploy(podsim.App{Name: "migrate", Kind: model.KindJob, NoRetry: true, Replicas: 1, Runs: 5 * time.Hour})
		b.requireStop(fault.Waiting, b.upgrade(), "Job default/migrate could fail for good")
		b.requireSafeToLeave(state.PausedForJob)
		time.Sleep(4 * time.Hour)
		b.finish(0)
		b.world.Do(func() { require.Empty(b, b.world.Pods().Destroyed) })
	})
}

func TestANodeThatIsSetAsideMakesAPauseAFailure(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}, Autoscaler: true}, func(b *bench) {
		b.timeline(func(effect sim.Effect) {
			switch effect {
			case nth("detach", 1):
				b.world.Deploy(podsim.App{Name: "debug", Kind: podsim.Bare, Replicas: 1, Pod: model.Pod{Node: "node-i-0001"}})
			case nth("detach", 2):
				b.askForPause()
			}
		})
		b.requireStop(fault.Failed, b.upgrade(), "asked for a pause; 1 node could not be replaced")
		b.requireFitToLeave(state.PausedOnRequest)
	})
}

func TestDriftStopsWhileAControlPlaneNodeIsDown(t *testing.T) {
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, Karpenter: sim.GeneratedPools}, func(b *bench) {
		b.stopAfter("verify-node-config")
		b.world.Do(func() { b.world.FreezeMachine("control-plane-b", time.Hour) })
		b.requireStop(fault.Failed, b.upgrade(), "is not Ready")
		require.Empty(b, b.world.Summary().Groups[sim.PoolName].Replaced)
		time.Sleep(time.Hour)
		b.finish(0)
	})
}
