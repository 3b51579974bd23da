package upgrade_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// alert is a gate that a test shuts for a time.
type alert struct {
	mu          sync.Mutex
	from, until time.Time
	isDown      bool
}

func (a *alert) fire(after, lasting time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.from, a.until = time.Now().Add(after), time.Now().Add(after+lasting)
}

func (a *alert) isFiring() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !time.Now().Before(a.from) && time.Now().Before(a.until)
}

func (a *alert) gate(query string) model.Gate {
	return model.Gate{Name: "the alert", Query: query, Ask: func(context.Context) (string, error) {
		switch {
		case !a.isFiring():
			return "", nil
		case a.isDown:
			return "", errors.New("connection refused")
		}
		return "errors are high", nil
	}}
}

// timeline notes when each effect comes, and calls then for it.
func (b *bench) timeline(then func(sim.Effect)) map[sim.Effect]time.Time {
	times := map[sim.Effect]time.Time{}
	b.onEffect(func(effect sim.Effect) sim.Fault {
		times[effect] = time.Now()
		then(effect)
		return ""
	})
	return times
}

func nth(name string, n int) sim.Effect { return sim.Effect{Name: name, N: n} }

var threeAndFour = sim.Options{ControlPlane: 3, Workers: []int{4}}

func TestNoDrainBeginsWhileAGateIsShut(t *testing.T) {
	for _, isDown := range []bool{false, true} {
		// After a control-plane node, and after a worker.
		for _, after := range []int{1, 4} {
			simulate(t, state.Direct, threeAndFour, func(b *bench) {
				errorRate := &alert{isDown: isDown}
				b.gates = []model.Gate{errorRate.gate("")}
				// The wait is longer than any timeout of the roll's own.
				times := b.timeline(func(effect sim.Effect) {
					if effect == nth("terminate", after) {
						errorRate.fire(0, 25*time.Minute)
					}
				})
				b.finish(0)
				require.WithinRange(b, times[nth("cordon", after+1)], errorRate.until, errorRate.until.Add(2*time.Minute))
				b.requireUpgraded("1.31.9")
			})
		}
	}
}

func TestGateIsAskedAgainForEachDrain(t *testing.T) {
	simulate(t, state.Direct, threeAndFour, func(b *bench) {
		inParallel("100%")(b)
		b.stopAfter("verify-node-config")
		errorRate := &alert{}
		b.gates = []model.Gate{errorRate.gate("")}
		b.timeline(func(effect sim.Effect) {
			// A question in the very instant of the eviction may come first, and its drain begins in the next round.
			if effect.Name == "cordon" && errorRate.isFiring() && time.Since(errorRate.from) > time.Second {
				b.Errorf("%s while the alert has fired for %s", effect, time.Since(errorRate.from))
			}
			if effect.Name == "evict pod" && !errorRate.isFiring() {
				errorRate.fire(0, 3*time.Minute)
			}
		})
		b.finish(0)
	})
}

func TestGateThatStaysShutMidRollFailsTheRun(t *testing.T) {
	for name, cluster := range map[string]sim.Options{"groups": {Workers: []int{3}, Autoscaler: true}, "karpenter": {Workers: []int{1}, Karpenter: sim.GeneratedPools}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, cluster, func(b *bench) {
				errorRate := &alert{}
				b.gates = []model.Gate{errorRate.gate("ALERTS"), (&alert{}).gate(""), (&alert{}).gate("")}
				b.hooks = map[model.HookEvent][]steps.Hook{model.AfterNodes: {func(context.Context, model.HookContext) error { return nil }}}
				b.options = func(o *state.Options) { o.GateTimeout.Duration, o.Hooks = 7*time.Minute, []string{"after-nodes"} }
				b.timeline(func(effect sim.Effect) {
					if effect == nth("terminate", 2) {
						errorRate.fire(0, 48*time.Hour)
					}
				})
				b.requireStop(fault.Failed, b.upgrade(), "closed for --gate-timeout 7m0s: the alert is closed: errors are high")
				require.InDelta(b, 7*time.Minute, time.Since(errorRate.from), float64(time.Minute))
				b.requireFitToLeave(state.PausedByGate)
				require.Equal(b, 2, b.count("terminate"))
				require.Empty(b, b.world.Summary().Groups[sim.PoolName].Replaced)

				hooks := b.hooks
				b.gates, b.hooks = b.gates[2:], nil
				b.requireNoWrites(func() {
					b.requireStop(fault.Usage, b.upgrade(), "lacks: --hook after-nodes=COMMAND; 1 of its 2 --gate commands; --gate-query ALERTS")
				})
				b.hooks, b.request.DropGates = hooks, true
				b.finish(0)
				b.requireUpgraded("1.31.9")
			})
		})
	}
}

// With this kops, the first update takes the autoscaler's node groups away. That must not happen during an incident.
func TestGateThatIsClosedAtTheStartLeavesScaleUpAlone(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		errorRate, before := &alert{}, b.world.Summary()
		errorRate.fire(0, 40*time.Minute)
		b.gates = []model.Gate{errorRate.gate("")}

		b.requireStop(fault.Waiting, b.upgrade(), "closed for --gate-timeout 30m0s: the alert is closed: errors are high")

		require.Equal(b, before, b.world.Summary())
		b.requireSafeToLeave(state.PausedByGate)
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestGateThatIsClosedBeforeAnyNewNodeIsAPause(t *testing.T) {
	for name, prepare := range map[string]func(*bench){"an upgrade": func(*bench) {}, "a roll": editTwoGroups} {
		t.Run(name, func(t *testing.T) {
			withAllKnown(t, func(b *bench) {
				prepare(b)
				errorRate := &alert{}
				errorRate.fire(0, 50*time.Minute)
				b.gates = []model.Gate{errorRate.gate("")}

				b.requireStop(fault.Waiting, b.upgrade(), "closed for --gate-timeout")
				b.requireSafeToLeave(state.PausedByGate)
				require.Zero(b, b.count("detach")+b.count("terminate"))

				b.timeline(func(effect sim.Effect) {
					if effect == nth("detach", 1) {
						errorRate.fire(0, 48*time.Hour)
					}
				})
				b.requireStop(fault.Failed, b.upgrade(), "closed for --gate-timeout")
			})
		})
	}
}

func TestPreflightTriesEachGate(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		down := &alert{isDown: true}
		down.fire(0, time.Hour)
		b.gates = []model.Gate{down.gate("up == 0")}
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "the alert cannot be checked: connection refused") })

		b.byKops = true
		b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "cannot wait between them") })
	})
}

func TestBakeHoldsAfterTheFirstWaveOfEachKind(t *testing.T) {
	const bake = 40 * time.Minute
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, Workers: []int{4, 3}, MixedImages: true}, func(b *bench) {
		inParallel("100%")(b)
		errorRate := &alert{}
		b.gates = []model.Gate{errorRate.gate("")}
		b.options = func(o *state.Options) { o.Parallel, o.Bake.Duration = "100%", bake }
		times := b.timeline(func(effect sim.Effect) {
			if effect == nth("terminate", 5) {
				errorRate.fire(bake-5*time.Minute, time.Minute)
			}
		})
		b.finish(0)
		waitAfter := func(n int) time.Duration { return times[nth("cordon", n+1)].Sub(times[nth("terminate", n)]) }
		require.GreaterOrEqual(b, waitAfter(1), bake, "the first control-plane node")
		require.Less(b, waitAfter(2), bake/4)
		require.Less(b, waitAfter(4), bake/4, "the first wave has a worker of each image")
		require.GreaterOrEqual(b, times[nth("cordon", 6)].Sub(errorRate.until), bake, "an alert starts the bake again")
		require.True(b, times[nth("detach", 3)].After(errorRate.until), "no more is launched than the first wave needs")
		require.Less(b, time.Since(errorRate.until), bake+bake/2, "it is held once")
		b.requireUpgraded("1.31.9")
	})
}

func TestBakeAddsUpOverWindows(t *testing.T) {
	for name, cluster := range map[string]sim.Options{"groups": {Workers: []int{3}}, "karpenter": withKarpenter(sim.GeneratedPools)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, cluster, func(b *bench) {
				b.stopAfter("verify-node-config")
				b.options = func(o *state.Options) { o.Bake.Duration = time.Hour }
				replaced := func() (count int) {
					for _, group := range b.world.Summary().Groups {
						count += len(group.Replaced)
					}
					return count
				}
				var counts []int
				for range 2 {
					b.request.Until = time.Now().Add(30 * time.Minute)
					b.requireStop(fault.Waiting, b.upgrade(), "--until")
					counts = append(counts, replaced())
				}
				require.Equal(b, counts[0], counts[1])
				b.request.Until = time.Now().Add(30 * time.Minute)
				require.NoError(b, b.upgrade())
				require.Greater(b, replaced(), counts[1])
			})
		})
	}
}

// nodeHooks records the calls of both hooks, by instance.
type nodeHooks struct {
	mu    sync.Mutex
	calls map[string][]model.HookEvent
	fails model.HookEvent
}

func (b *bench) withNodeHooks() *nodeHooks {
	hooks := &nodeHooks{calls: map[string][]model.HookEvent{}}
	hook := func(_ context.Context, about model.HookContext) error {
		// A hook that takes time shows whether the roll waits for it.
		time.Sleep(3 * time.Second)
		isThere, isCordoned := false, false
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) {
				isThere, isCordoned = isThere || node.Name == about.Node, isCordoned || node.Name == about.Node && node.Cordoned
			})
		})
		hooks.mu.Lock()
		defer hooks.mu.Unlock()
		isFirst := len(hooks.calls[about.Instance]) == 0
		if about.Node != "node-"+about.Instance || about.Group == "" || isThere != (about.Event == model.BeforeDrain) || isCordoned && isFirst {
			b.Errorf("%+v, with the node there: %t, and cordoned: %t", about, isThere, isCordoned)
		}
		if hooks.fails == about.Event {
			return errors.New("exit status 1")
		}
		hooks.calls[about.Instance] = append(hooks.calls[about.Instance], about.Event)
		return nil
	}
	b.hooks = map[model.HookEvent][]steps.Hook{model.BeforeDrain: {hook}, model.AfterTerminate: {hook}}
	return hooks
}

func (h *nodeHooks) requireBothFor(b *bench, instances int) {
	b.Helper()
	require.Len(b, h.calls, instances)
	for id, events := range h.calls {
		require.Equal(b, []model.HookEvent{model.BeforeDrain, model.AfterTerminate}, slices.Compact(events), id)
	}
}

func TestMatrixOfFaultsAroundNodeHooks(t *testing.T) {
	t.Parallel()
	hooked := scenario{"hooks", state.Direct, sim.Options{Workers: []int{2}}, func(b *bench) {
		b.nodeHooks, b.gates = b.withNodeHooks(), []model.Gate{(&alert{}).gate("")}
		b.options = func(o *state.Options) { o.Bake.Duration = 5 * time.Second }
	}}
	hooked.meetEveryFault(t, func(b *bench) sim.Summary {
		b.nodeHooks.requireBothFor(b, 3)
		return b.requireUpgraded("1.31.9")
	})
}

func TestNodeHookThatFailsStopsTheRun(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		b.stopAfter("verify-node-config")
		hooks := b.withNodeHooks()
		hooks.fails = model.BeforeDrain
		b.requireStop(fault.Failed, b.upgrade(), "the before-drain hook for node-")
		require.Equal(b, 1, b.count("cordon"), "only the control plane's")

		hooks.fails = model.AfterTerminate
		b.requireStop(fault.Failed, b.upgrade(), "the after-terminate hook for node-")
		require.Equal(b, 2, b.count("cordon"))

		hooks.fails = ""
		b.finish(0)
		hooks.requireBothFor(b, 3)
	})
}

func TestNoticesOfARun(t *testing.T) {
	simulate(t, state.Terraform, small, func(b *bench) {
		var told []string
		b.request.Notify = func(notice notify.Notice) { told = append(told, string(notice.Event)+" "+notice.Phase) }
		errorRate := &alert{}
		b.gates = []model.Gate{errorRate.gate("")}
		b.before("detach", func() { errorRate.fire(0, 10*time.Minute) })
		b.finish(0)
		require.Equal(b, []string{"started ", "phase control-plane", "phase nodes", "waiting nodes", "phase validation"}, told)
	})
}
