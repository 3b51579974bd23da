package upgrade_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (b *bench) pausePolicy(policy state.PausePolicy) {
	b.options = func(o *state.Options) { o.PauseAutoscalers = policy }
}

// first returns the place of the first effect of a name.
func (b *bench) first(name string) int {
	for i, effect := range b.world.Effects() {
		if effect.Name == name {
			return i
		}
	}
	b.Fatalf("there was no effect %q", name)
	return 0
}

func TestAutoscalersPauseOnlyForTheWorkersUpdate(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) { node.ScaleDownDisabled = node.Name == "node-i-0003" })
			// Each drain then lasts until its replacement has been seen.
			b.world.Deploy(podsim.App{Name: "web", Replicas: 3, Grace: 10 * time.Second})
		})
		terminations := 0
		b.onEffect(func(effect sim.Effect) sim.Fault {
			b.world.EachNode(func(node *model.Node) {
				if effect.Name == "terminate" && !node.ServesAPI && node.Cordoned {
					terminations++
					require.True(b, node.ScaleDownDisabled)
				}
			})
			return ""
		})
		require.NoError(b, b.upgrade())

		require.Equal(b, 3, terminations)
		require.IsIncreasing(b, []int{
			b.first("terminate"), b.first("stop autoscaler"), b.first("write LaunchTemplate/nodes-a.sim.k8s.local"),
			b.first("hold scale-down"), b.first("restore autoscaler"), b.first("detach"), b.first("release scale-down"),
		})
		require.Equal(b, 5, b.count("hold scale-down"), "the two old workers that the user had not marked, and the three new ones")
	})
}

func TestPausePolicies(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.pausePolicy(state.PauseEarly)
		require.NoError(b, b.upgrade())
		require.Less(b, b.first("stop autoscaler"), b.first("set version"))
		require.Greater(b, b.count("stop autoscaler"), 1, "kops's addon manager undid the pause, and it was made again")
	})
	simulate(t, state.Terraform, sim.Options{Workers: []int{1}, Autoscaler: true, Karpenter: sim.GeneratedPools}, func(b *bench) {
		b.pausePolicy(state.PauseNever)
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
		require.Zero(b, b.count("stop autoscaler")+b.count("hold scale-down")+b.count("patch pool"))
	})
	simulate(t, state.Direct, withKarpenter(sim.GeneratedPools), func(b *bench) {
		b.pausePolicy(state.PauseNever)
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "Karpenter must be paused") })
	})
}

func TestAutoscalerThatWasOffStaysOff(t *testing.T) {
	simulate(t, state.Terraform, small, func(b *bench) {
		b.request.Target = target("1.30.13")
		b.world.Do(func() { b.world.SetAutoscalerReplicas(0) })
		require.NoError(b, b.upgrade())
		require.Zero(b, b.world.Summary().AutoscalerReplicas)
	})
}

func TestControllerThatKeepsUndoingThePauseIsNamed(t *testing.T) {
	for object, revert := range map[string]func(*sim.World){
		"kube-system/cluster-autoscaler": func(w *sim.World) { w.SetAutoscalerReplicas(2) },
		"NodePool spot":                  func(w *sim.World) { w.SetPoolSpec(`{}`) },
	} {
		simulate(t, state.Terraform, sim.Options{Workers: []int{1}, Autoscaler: true, Karpenter: sim.GeneratedPools}, func(b *bench) {
			b.world.Do(func() {
				b.world.Knobs.Manager = model.Manager{Name: "Argo CD", Suspend: "argocd app set infra --sync-policy none"}
			})
			stop := b.every(3*time.Second, func() { revert(b.world) })
			err := b.upgrade()
			stop()
			b.requireStop(fault.Failed, err, "Argo CD keeps undoing the pause of "+object)
			require.Contains(b, fault.FixOf(err), "argocd app set infra --sync-policy none")
			require.Equal(b, "1.30.8", b.world.Summary().Groups["nodes-a"].Config.String())
			require.NoError(b, b.upgrade())
		})
	}
}

// every disturbs the world again and again, until the function that it returns is called.
func (b *bench) every(interval time.Duration, disturb func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				b.world.Do(disturb)
			}
		}
	}()
	return func() { close(done) }
}

func TestFailureRestoresScaleUpOnlyIfANewNodeWouldBoot(t *testing.T) {
	for write, paused := range map[string]bool{"write ManagedFile/nodeupconfig-nodes-a": false, "write LaunchTemplate/nodes-a.sim.k8s.local": true} {
		simulate(t, state.Direct, recent, func(b *bench) {
			b.keepsNodeGroups()
			b.at(write, 1, sim.Denied)
			b.requireStop(fault.Failed, b.upgrade(), "access denied")
			require.Equal(b, paused, b.status().ScalingPaused)
			require.Equal(b, paused, b.world.Summary().AutoscalerReplicas == 0)
		})
	}
}

func TestKarpentersNodesAreUpgradedInEveryGeneration(t *testing.T) {
	for _, generation := range []sim.Generation{sim.LaunchTemplates, sim.OwnNodeClass, sim.GeneratedPools} {
		for _, mode := range []state.Mode{state.Direct, state.Terraform, state.External} {
			t.Run(fmt.Sprint(generation, mode), func(t *testing.T) {
				simulate(t, mode, sim.Options{Version: version("1.31.4"), ControlPlane: 3, Karpenter: generation}, func(b *bench) {
					b.request.Target = target("1.32.5")
					before := b.world.Summary()
					b.before("cordon", b.world.WantKarpenterNode)
					b.finish(0)
					after := b.requireUpgraded("1.32.5")
					require.Len(b, after.Groups[sim.PoolName].Nodes, 3)
					require.NotContains(b, after.Groups[sim.PoolName].Replaced, "1.32.5")
					require.Equal(b, before.PoolSpec, after.PoolSpec)
				})
			})
		}
	}
}

func TestKarpenterTakesOneReplicaAtATimeOfAWorkloadWithNoBudget(t *testing.T) {
	simulate(t, state.Direct, withKarpenter(sim.GeneratedPools), func(b *bench) {
		b.world.Do(func() {
			b.world.Deploy(podsim.App{Name: "web", Replicas: 6, Startup: 20 * time.Second, Selector: labels.Set{"pool": sim.PoolName}})
		})
		time.Sleep(time.Hour)
		require.NoError(b, b.upgrade())
		b.world.Do(func() {
			require.Equal(b, 5, b.world.Pods().Fewest("web"))
			require.Zero(b, b.world.Pods().DeleteLent(), "none is left")
		})
	})
}

func TestGeneratedPoolsKeepTheirKubeletAcrossHops(t *testing.T) {
	inBothModes(t, sim.Options{Version: version("1.31.4"), Karpenter: sim.GeneratedPools}, func(b *bench) {
		b.request.Target, b.request.Via = target("1.33.4"), versions("1.32.5")
		require.NoError(b, b.upgrade())
		require.Equal(b, []string{"1.31.4", "1.31.4"}, b.requireUpgraded("1.33.4").Groups[sim.PoolName].Replaced)
	})
}

func TestOwnNodeClassStopsTheRunWithScalingPaused(t *testing.T) {
	simulate(t, state.Direct, withKarpenter(sim.OwnNodeClass), func(b *bench) {
		plan, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(plan.Notices), "for you to update the userData of EC2NodeClass spot")

		err = b.upgrade()
		b.requireStop(fault.Waiting, err, "EC2NodeClass spot has the old user data")
		require.Contains(b, fault.FixOf(err), "s3://sim/sim.k8s.local/igconfig/node/spot/nodeupscript.sh")
		require.True(b, b.status().ScalingPaused)
	})
}

func TestDriftThatNeverComesIsReported(t *testing.T) {
	simulate(t, state.Direct, withKarpenter(sim.GeneratedPools), func(b *bench) {
		b.world.Do(func() { b.world.Knobs.BlockedDrain = true })
		done := make(chan error)
		go func() { done <- b.upgrade() }()
		time.Sleep(20 * time.Minute)
		require.Equal(b, `{"disruption":{"budgets":[{"nodes":"0","reasons":["Empty","Underutilized"]},{"nodes":"1","reasons":["Drifted"]},{"nodes":"50%","reasons":["Drifted"]}]}}`,
			b.world.Summary().PoolSpec, "one node goes first, and the user's own budget still applies")
		b.requireStop(fault.Failed, <-done, "Karpenter has launched no new node in spot")
		require.Equal(b, `{"disruption":{"budgets":[{"nodes":"0"}]}}`, b.world.Summary().PoolSpec, "nothing drifts while nobody is watching")
	})
}

func TestKarpenterStopsAtABrokenCanaryAndSoaksAGoodOne(t *testing.T) {
	simulate(t, state.Direct, withKarpenter(sim.GeneratedPools), func(b *bench) {
		b.world.Do(func() { b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return node.Kubelet.Minor == 31 } })
		b.requireStop(fault.Failed, b.upgrade(), "the canaries: DaemonSet default/agent has no Ready pod")
		time.Sleep(time.Hour)
		require.Len(b, b.world.Summary().Groups[sim.PoolName].Replaced, 1)

		b.world.Do(func() { b.world.Knobs.BrokenDaemonSet = nil })
		b.options = func(o *state.Options) { o.Soak.Duration = time.Hour }
		resumed := time.Now()
		b.hooks = map[model.HookEvent][]steps.Hook{model.AfterCanary: {func(context.Context, model.HookContext) error {
			require.GreaterOrEqual(b, time.Since(resumed), time.Hour)
			require.Len(b, b.world.Summary().Groups[sim.PoolName].Replaced, 1)
			resumed = time.Time{}
			return nil
		}}}
		require.NoError(b, b.upgrade())
		require.Zero(b, resumed, "the hook ran")
	})
}

func TestAbortPutsKarpenterBackWithoutReplacingANode(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Version: version("1.31.4"), Karpenter: sim.GeneratedPools}, func(b *bench) {
		b.request.Target = target("1.32.5")
		before := b.world.Summary()
		b.stopAfter("update-control-plane")
		require.True(b, b.status().ScalingPaused, "a new node would get a kube-proxy that is too new")
		time.Sleep(time.Minute)
		_, err := b.abort()
		require.NoError(b, err)
		time.Sleep(time.Minute)
		require.Equal(b, before, b.world.Summary())
	})
}
