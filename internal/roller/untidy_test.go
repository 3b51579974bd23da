package roller_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

// auto is what mustRoll takes for the default.
const auto = 0

func on(node string) model.Pod { return model.Pod{Node: node} }

func oneGroup(size int, apps ...podsim.App) *world {
	w := newWorld(boot, &pool{name: "a", desired: size})
	w.deploy(apps...)
	return w
}

func silence(node *model.Node) { node.Ready, node.Silent = false, true }

func TestAuto(t *testing.T) {
	inBubble(t, "rolls groups side by side, each as kops would, and a quarter in all", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 4}, &pool{name: "b", desired: 4},
			&pool{name: "c", desired: 13, settings: model.RollingUpdate{MaxSurge: new(intstr.FromString("100%"))}})
		w.mustRoll(t, auto)
		require.Equal(t, 5, w.mostExtra)
		require.Equal(t, []int{1, 1}, []int{w.groups[0].mostDetached, w.groups[1].mostDetached})
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(w.did("detach", false)[:5]))), 3)
	})

	inBubble(t, "uses maxUnavailable too", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 12, mayLack: 2, settings: model.RollingUpdate{MaxUnavailable: new(intstr.FromInt(2))}})
		w.mustRoll(t, auto)
		require.Equal(t, []int{1, 10}, []int{w.mostExtra, w.groups[0].fewest})
	})

	inBubble(t, "sleeps only for an interval that the user gives", func(t *testing.T) {
		require.Less(t, oneGroup(4).mustRoll(t, auto), 4*(boot+4*time.Second))
		w := oneGroup(4)
		w.options.NodeInterval.Duration = time.Hour
		require.InDelta(t, 3, w.mustRoll(t, auto).Hours(), 0.1)
	})

	inBubble(t, "tells of each instance once as it begins, and once as it ends", func(t *testing.T) {
		w := oneGroup(2, web)
		w.mustRoll(t, auto)
		var told []string
		for _, event := range model.Where(w.events, func(e roller.Event) bool { return e.Kind == roller.Began || e.Kind == roller.Replaced }) {
			told = append(told, fmt.Sprint(event.Kind == roller.Replaced, " ", event.Node))
		}
		require.Equal(t, []string{"false i-00000", "true i-00000", "false i-00001", "true i-00001"}, told)
	})
}

func TestUntidyWorkloads(t *testing.T) {
	const slow = 30 * time.Second

	inBubble(t, "a StatefulSet on one node goes a replica at a time", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 2, Startup: slow, Pod: on("i-00000")})
		w.mustRoll(t, auto)
		require.Equal(t, 1, w.pods.Fewest("db"))
	})

	inBubble(t, "a replica that is just restarting is waited for", func(t *testing.T) {
		w := oneGroup(4, podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, Startup: 4 * time.Minute})
		w.lose(w.machines[w.pods.NodeOf(model.Ref{Namespace: podsim.Namespace, Name: "db-0"})])
		w.mustRoll(t, 3)
		require.Equal(t, 2, w.pods.Fewest("db"))
	})

	inBubble(t, "a Deployment whose rollout is stuck keeps one of two", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "web", Replicas: 2, StuckRollout: true, Startup: slow, Pod: on("i-00000")})
		w.mustRoll(t, 1)
		require.Equal(t, 1, w.pods.Fewest("web"))
	})

	inBubble(t, "a pod that tolerates the cordon is evicted once", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "agent", Replicas: 1, Startup: slow, Pod: model.Pod{Node: "i-00000", ToleratesCordon: true}})
		require.Less(t, w.mustRoll(t, 1), 5*time.Minute)
		require.Equal(t, 1, w.pods.Evictions)
	})

	for name, operator := range map[string]podsim.Operator{
		"denies each eviction": {Webhook: true, After: 3 * time.Minute}, "acts on the cordon in 20 minutes": {After: 20 * time.Minute},
	} {
		inBubble(t, "an operator that "+name+" gets to move its pods", func(t *testing.T) {
			w := twoGroups(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, MinAvailable: 3, Operator: &operator})
			w.mustRoll(t, auto)
			require.Zero(t, w.pods.Evictions)
		})
	}

	inBubble(t, "a workload under a quota moves a pod at a time", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "web", Replicas: 12, MaxUnavailable: 3, Quota: 4, Startup: slow})
		require.Less(t, w.mustRoll(t, auto), 5*time.Minute)
		require.Equal(t, 3, w.pods.Fewest("web"))
	})

	inBubble(t, "so does one that wants more than the cluster has room for", func(t *testing.T) {
		for replicas := 10; replicas <= 20; replicas++ {
			w := newWorld(boot, &pool{name: "a", desired: 3})
			w.pods.PodsPerNode = 3
			w.deploy(podsim.App{Name: "web", Replicas: replicas, Startup: slow, Grace: time.Second})
			_, err := w.roll(t.Context(), auto)
			require.NoError(t, err, replicas)
			require.GreaterOrEqual(t, w.pods.Fewest("web"), 8, replicas)
		}
	})

	inBubble(t, "a workload that was short at the start is no obstacle to a new process either", func(t *testing.T) {
		w := oneGroup(3, podsim.App{Name: "web", Replicas: 9, Quota: 6, Startup: slow})
		ctx, kill := context.WithCancel(t.Context())
		w.at("evict", 2, kill)
		_, err := w.roll(ctx, auto)
		require.ErrorIs(t, err, context.Canceled)
		w.mustRoll(t, auto)
		require.Equal(t, 5, w.pods.Fewest("web"))
	})

	inBubble(t, "the only node of a group that may not surge gives up all its replicas", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, mayLack: 1, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}})
		w.deploy(podsim.App{Name: "web", Replicas: 2})
		took, err := w.roll(t.Context(), auto)
		require.NoError(t, err)
		require.Less(t, took, 2*time.Minute)
		require.Empty(t, w.old())
		require.Zero(t, w.pods.Fewest("web"))
	})

	inBubble(t, "but not one whose peer waits for another group's replacement", func(t *testing.T) {
		fixed := func(zone string) *pool {
			return &pool{name: zone, desired: 1, mayLack: 1, zones: []string{zone}, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}}
		}
		w := newWorld(boot, fixed("a"), fixed("b"))
		w.deploy(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 2, Zonal: true})
		w.mustRoll(t, 2)
		require.Equal(t, 1, w.pods.Fewest("db"))
	})

	inBubble(t, "nor one whose peer is starting elsewhere beside a stuck rollout", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, mayLack: 1, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}}, &pool{name: "b", desired: 1})
		w.deploy(podsim.App{Name: "web", Replicas: 2, StuckRollout: true, Startup: 5 * time.Minute, Pod: on("i-00000")})
		w.mustRoll(t, auto)
		require.Equal(t, 1, w.pods.Fewest("web"))
	})

	for _, minAvailable := range []int{0, 1} {
		inBubble(t, "replicas that all come back to a cordoned node do not end with it", func(t *testing.T) {
			w := oneGroup(2, podsim.App{Name: "agent", Replicas: 2, MinAvailable: minAvailable, Startup: slow, Pod: model.Pod{Node: "i-00000", ToleratesCordon: true}})
			_, err := w.roll(t.Context(), 1)
			require.ErrorContains(t, err, "it tolerates the cordon, and came back")
			require.Equal(t, []string{"i-00000"}, w.old())
			require.Equal(t, 2, w.pods.Evictions)
		})
	}

	inBubble(t, "a Deployment that has outgrown its room since an earlier process moves too", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "web", Replicas: 10, Quota: 7, Startup: slow})
		w.baseline = map[string]int{}
		w.mustRoll(t, auto)
		require.Equal(t, 6, w.pods.Fewest("web"))
	})
}

func TestJobs(t *testing.T) {
	withJob := func(runs time.Duration) *world {
		w := twoGroups(web)
		w.pods.Deploy(podsim.App{Name: "report", Kind: model.KindJob, Replicas: 1, Runs: runs, Pod: on("i-00000")})
		return w
	}

	inBubble(t, "go last and are waited for", func(t *testing.T) {
		w := withJob(18 * time.Minute)
		w.mustRoll(t, 1)
		require.Equal(t, "i-00000", w.did("cordon", true)[7])
		require.Zero(t, w.pods.JobsKilled)
	})

	inBubble(t, "are waited for no longer than --job-timeout, which the drain's timeout does not count", func(t *testing.T) {
		w := withJob(24 * time.Hour)
		w.options.JobTimeout.Duration = time.Hour
		require.InDelta(t, 65, w.mustRoll(t, auto).Minutes(), 2)
		require.Equal(t, 1, w.pods.JobsKilled)
	})

	for name, c := range map[string]struct {
		pod    model.Pod
		waited bool
	}{
		"safe-to-evict: false": {model.Pod{NotSafeToEvict: true}, true}, "do-not-disrupt": {model.Pod{DoNotDisrupt: true}, true},
		"an addon, which never ends": {model.Pod{NotSafeToEvict: true, Critical: true}, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			c.pod.Node = "i-00000"
			w := oneGroup(3, podsim.App{Name: "marked", Replicas: 1, Pod: c.pod})
			require.Equal(t, c.waited, w.mustRoll(t, auto) > 10*time.Minute)
			require.Equal(t, c.waited, w.did("cordon", true)[2] == "i-00000")
		})
	}
}

func TestUntidyGroups(t *testing.T) {
	inBubble(t, "one that cannot launch holds up no other, and is named", func(t *testing.T) {
		for _, short := range []int{0, 1} {
			w := twoGroups(web)
			w.wantsCanaries, w.groups[0].noCapacity, w.groups[0].desired = true, true, 4+short
			var othersDone time.Duration
			began := time.Now()
			w.at("terminate", 4, func() { othersDone = time.Since(began) })
			_, err := w.roll(t.Context(), 1)
			require.ErrorContains(t, err, "4 nodes could not be replaced")
			require.ErrorContains(t, err, fmt.Sprintf("a has %d of %d instances", 3+short, 4+short))
			require.Equal(t, w.groups[0].old(), w.old())
			require.Less(t, othersDone, 11*time.Minute)
			require.NotContains(t, w.did("cordon", false), "a")
			require.Empty(t, w.breaches)
		}
	})

	inBubble(t, "nor does the only group of its image", func(t *testing.T) {
		w := twoGroups(web)
		w.wantsCanaries, w.groups[0].noCapacity, w.groups[0].image = true, true, "gpu"
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "the roll of a has stopped")
		require.Empty(t, w.groups[1].old())
		require.True(t, w.wantsCanaries, "its image has yet to be proved")
	})

	inBubble(t, "old nodes that are down go first, with their critical pods", func(t *testing.T) {
		w := oneGroup(4, web, podsim.App{Name: "dns", Replicas: 4, MinAvailable: 2, Pod: model.Pod{Critical: true}})
		w.editNode("i-00002", silence)
		w.editNode("i-00003", silence)
		w.groups[0].mayLack = 2
		w.mustRoll(t, auto)
		require.ElementsMatch(t, []string{"i-00002", "i-00003"}, w.did("terminate", true)[:2])
	})

	inBubble(t, "one that goes down behind a surge does too", func(t *testing.T) {
		w := oneGroup(3, web)
		w.at("detach", 1, func() { w.editNode("i-00002", silence) })
		w.mustRoll(t, auto)
		require.Equal(t, "i-00002", w.did("terminate", true)[0])
	})

	inBubble(t, "so does one whose kubelet answers, but stops no pod", func(t *testing.T) {
		w := oneGroup(3, web)
		w.editNode("i-00002", func(node *model.Node) { node.Ready = false })
		w.groups[0].mayLack = 1
		w.mustRoll(t, auto)
		require.Equal(t, "i-00002", w.did("terminate", true)[0])
	})

	inBubble(t, "one whose surge is used up by a node that is set aside does not wait for ever", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "single", Replicas: 1, MinAvailable: 1, Pod: on("i-00002")})
		w.groups[0].settings.MaxUnavailable = new(intstr.FromInt(1))
		w.groups[1].desired--
		w.lose(w.groups[1].machines[0])
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "node i-00002 of a cannot be drained")
		require.Empty(t, w.groups[1].old())
	})

	inBubble(t, "an instance in Standby is replaced, and never detached", func(t *testing.T) {
		w := oneGroup(3, web)
		w.machines["i-00000"].State, w.groups[0].desired, w.groups[0].fewest = model.Standby, 2, 2
		w.mustRoll(t, 2)
	})

	inBubble(t, "drainAndTerminate: false is respected", func(t *testing.T) {
		w := twoGroups(web)
		w.wantsCanaries, w.groups[0].settings.DrainAndTerminate = true, new(false)
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "drainAndTerminate is false")
		require.Equal(t, slices.Repeat([]string{"b"}, 4), w.did("detach", false))
	})
}

func TestSettingAside(t *testing.T) {
	single := func(name, node string) podsim.App {
		return podsim.App{Name: name, Replicas: 1, MinAvailable: 1, Pod: on(node)}
	}

	inBubble(t, "a node that cannot be drained runs on, and is named with its fix after the rest are done", func(t *testing.T) {
		w := twoGroups(web, single("single", "i-00000"))
		took, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "1 node could not be replaced")
		require.ErrorContains(t, err, "node i-00000 of a cannot be drained: it runs default/single-")
		require.Contains(t, fault.FixOf(err), "kubectl edit pdb -n default single")
		require.Equal(t, []string{"i-00000"}, w.old())
		require.Less(t, took, 13*time.Minute, "the drain's timeout was not waited out")
	})

	inBubble(t, "unless the user has said that something will lift the budget", func(t *testing.T) {
		w := oneGroup(1, single("single", "i-00000"))
		w.options.SkipChecks = []string{"disruption-budgets"}
		took, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "after 15m0s it still runs default/single-")
		require.Greater(t, took, 15*time.Minute)
	})

	inBubble(t, "no more than three are left half done", func(t *testing.T) {
		w := oneGroup(8)
		for i := range 8 {
			w.deploy(single(fmt.Sprint("single", i), fmt.Sprintf("i-%05d", i)))
		}
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "the limit of 3 replacements")
		require.Len(t, w.did("cordon", true), 3)
	})

	inBubble(t, "nodes that would wait for the same workload stay in service", func(t *testing.T) {
		w := oneGroup(6, podsim.App{Name: "all", Replicas: 3, MinAvailable: 3})
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "3 nodes could not be replaced")
		require.Len(t, w.old(), 3)
		require.Equal(t, 1, w.cordoned)
	})

	inBubble(t, "but not those that only share a slow workload with it", func(t *testing.T) {
		w := oneGroup(3, podsim.App{Name: "slow", Replicas: 6, Startup: 90 * time.Second}, single("single", "i-00000"))
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "1 node could not be replaced")
	})

	inBubble(t, "a group that may not surge stops at its maxUnavailable", func(t *testing.T) {
		w := twoGroups(single("single", "i-00000"))
		w.groups[0].settings.MaxSurge = new(intstr.FromInt(0))
		took, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "maxUnavailable is used up")
		require.Equal(t, 3, w.groups[0].fewest)
		require.Empty(t, w.groups[1].old())
		require.Less(t, took, 10*time.Minute)
	})
}

func TestBeforeAMachineEnds(t *testing.T) {
	zonal := db
	zonal.Zonal = true

	for _, takes := range []time.Duration{90 * time.Second, 24 * time.Hour} {
		inBubble(t, fmt.Sprint("volumes detach in ", takes), func(t *testing.T) {
			w := oneGroup(3, zonal)
			w.pods.VolumeDetach = takes
			require.Less(t, w.mustRoll(t, auto), 25*time.Minute)
		})
		inBubble(t, fmt.Sprint("a Service's load balancer drains in ", takes), func(t *testing.T) {
			w := oneGroup(2, web)
			w.serviceDrain = takes
			require.Less(t, w.mustRoll(t, auto), 2*(min(takes, 65*time.Minute)+2*time.Minute))
		})
	}

	inBubble(t, "load balancers that cannot be read stop nothing", func(t *testing.T) {
		w := oneGroup(2, web)
		w.intercept = func(call string) error {
			if call == "services" {
				return errors.New("access denied")
			}
			return nil
		}
		w.mustRoll(t, auto)
	})
}

func TestCanaries(t *testing.T) {
	// agent adds a DaemonSet, whose pod is ready on the nodes that works accepts.
	agent := func(w *world, works func(*machine) bool) {
		w.wantsCanaries = true
		w.pods.Declare("agent")
		w.intercept = func(string) error {
			for _, m := range w.machines {
				if _, joined := w.pods.Node(m.ID); joined {
					w.pods.SetPinned(model.Pod{
						Namespace: podsim.Namespace, Name: "agent-" + m.ID, Node: m.ID, Controller: model.KindDaemonSet, Workload: "agent", Ready: works(m),
					})
				}
			}
			return nil
		}
	}

	inBubble(t, "are the first wave, and their detached instances are drained first", func(t *testing.T) {
		w := twoGroups(web)
		w.wantsCanaries = true
		w.mustRoll(t, auto)
		require.Equal(t, []string{"detach a i-00000", "pass canaries -"}, w.history[:2])
		require.Equal(t, "i-00000", w.did("cordon", true)[0])
	})

	inBubble(t, "are not waited for on a scale-up node that has no room for a DaemonSet", func(t *testing.T) {
		w := oneGroup(3)
		w.groups[0].desired, w.groups[0].fewest = 4, 4
		w.refill(w.groups[0])
		w.wait(boot)
		w.wait(time.Hour)
		agent(w, func(m *machine) bool { return m.ID != "i-00003" })
		require.Less(t, w.mustRoll(t, auto), 5*time.Minute)
	})

	inBubble(t, "are launched although an earlier run has left an instance detached", func(t *testing.T) {
		w := oneGroup(2, web)
		require.NoError(t, w.Detach(t.Context(), model.Group{}, []string{"i-00000"}))
		w.machines["i-00002"].old, w.wantsCanaries = true, true
		w.wait(time.Hour)
		w.wait(time.Hour)
		_, err := w.roll(t.Context(), auto)
		require.NoError(t, err)
		w.requireRolled(t, 2)
	})

	inBubble(t, "may have a hook that outlasts the timeout", func(t *testing.T) {
		w := oneGroup(2)
		w.wantsCanaries, w.hookTime = true, time.Hour
		w.mustRoll(t, auto)
	})

	inBubble(t, "are not launched in a cluster that is unhealthy", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "dns", Replicas: 2, Broken: 1, Pod: model.Pod{Critical: true}})
		w.wantsCanaries = true
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "critical pod default/dns-")
		require.Empty(t, w.history)
	})

	inBubble(t, "are not excused by one old node that is unhealthy", func(t *testing.T) {
		w := oneGroup(3)
		agent(w, func(m *machine) bool { return m.old && m.ID != "i-00000" })
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "the canaries: DaemonSet default/agent has no Ready pod on i-00003")
		require.Zero(t, w.calls["cordon"])
	})

	inBubble(t, "come from the group that has least to lose", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "only-target", desired: 1, balancers: targetGroup}, &pool{name: "database", desired: 1},
			&pool{name: "fixed", desired: 1, mayLack: 1, settings: model.RollingUpdate{MaxSurge: new(intstr.FromInt(0))}},
			&pool{name: "web", desired: 4, balancers: targetGroup}, &pool{name: "batch", desired: 1})
		w.deploy(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 1, Pod: on("i-00001")})
		w.wantsCanaries = true
		w.mustRoll(t, auto)
		require.Equal(t, "batch", w.did("detach", false)[0])
	})
}

func TestWhatPreflightLetsPassDoesNotStopTheRoll(t *testing.T) {
	inBubble(t, "a grace period beyond the drain's timeout", func(t *testing.T) {
		w := oneGroup(1, podsim.App{Name: "runner", Replicas: 1, Grace: time.Hour, Pod: model.Pod{GracePeriod: time.Hour}})
		require.Greater(t, w.mustRoll(t, auto), time.Hour)
	})
	inBubble(t, "a critical pod that was broken, and waived", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "dns", Kind: model.KindStatefulSet, Replicas: 1, Broken: 1, Pod: model.Pod{Critical: true}})
		_, err := w.roll(t.Context(), auto)
		require.ErrorContains(t, err, "critical pod")
		w.waived = []string{"StatefulSet " + podsim.Namespace + "/dns"}
		w.mustRoll(t, auto)
	})
	inBubble(t, "a budget whose pods all crash names its policy", func(t *testing.T) {
		_, err := oneGroup(1, podsim.App{Name: "web", Replicas: 2, MinAvailable: 1, Broken: 2}).roll(t.Context(), auto)
		require.Contains(t, fault.FixOf(err), "unhealthyPodEvictionPolicy")
		require.NotContains(t, fault.FixOf(err), "--parallel 0")
	})
}
