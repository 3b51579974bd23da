package upgrade_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// inParallel runs workloads of each kind, whose availability the world watches, and turns our roller on.
func inParallel(budget string) func(*bench) {
	return func(b *bench) {
		b.options = func(o *state.Options) { o.Parallel = budget }
		b.world.Do(func() {
			b.world.Deploy(
				podsim.App{Name: "logs", Kind: live.DaemonSet, Startup: 3 * time.Second},
				podsim.App{Name: "db", Kind: live.StatefulSet, Replicas: 3, Startup: 25 * time.Second, Grace: 2 * time.Second},
				podsim.App{Name: "web", Replicas: 5, MaxUnavailable: 2, Startup: 25 * time.Second, Grace: time.Second},
				podsim.App{Name: "shop", Replicas: 3, MinAvailable: 2, Startup: 2 * time.Second, Grace: time.Second},
			)
		})
		time.Sleep(time.Minute)
	}
}

var parallelScenario = scenario{"parallel", state.Direct, sim.Options{Workers: []int{3, 2}, Autoscaler: true}, inParallel("60%")}

// rollerEffects returns the effects from just before the roller's first to just after its last.
func rollerEffects(effects []sim.Effect) []sim.Effect {
	first := slices.IndexFunc(effects, func(e sim.Effect) bool { return e.Name == "steer" || e.Name == "detach workers" })
	last := first
	for i, effect := range effects {
		if effect.Name == "terminate workers" {
			last = i
		}
	}
	return effects[first-1 : last+2]
}

func TestParallelEveryFaultAtEveryEffect(t *testing.T) {
	t.Parallel()
	var effects []sim.Effect
	var clean sim.Summary
	parallelScenario.run(t, func(b *bench) {
		b.finish(0)
		effects, clean = rollerEffects(b.world.Effects()), b.requireUpgraded("1.31.9")
		require.GreaterOrEqual(b, b.count("evict pod"), 11, "the roller moved every pod")
	})
	t.Logf("%d effects", len(effects))
	for _, effect := range effects {
		for _, injected := range []sim.Fault{sim.CrashBefore, sim.CrashAfter, sim.LostReply} {
			parallelScenario.run(t, func(b *bench) {
				defer func() {
					if b.Failed() {
						b.Logf("with the fault: %s %s", injected, effect)
					}
				}()
				b.requireRecovery(effect, injected, clean)
			})
		}
	}
}

func TestParallelRandomTrouble(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		s := parallelScenario
		s.mode = []state.Mode{state.Direct, state.Direct, state.Terraform}[seed%3]
		s.prepare, s.cluster.MarkingAddon = inParallel([]string{"1", "2", "50%", "100%"}[seed%4]), seed%5 == 0
		t.Run(fmt.Sprintf("seed %d", seed), func(t *testing.T) {
			s.run(t, func(b *bench) {
				// The trouble is kept for the roller.
				b.stopAfter("verify-node-config")
				const troubles = 12
				b.onEffect(trouble(b.world, rand.New(rand.NewPCG(seed, 1)), troubles))
				b.finish(2 * troubles)
				time.Sleep(time.Minute)
				b.requireUpgraded("1.31.9")
			})
		})
	}
}

func TestParallelAndKopsFinishEachOthersRolls(t *testing.T) {
	t.Parallel()
	for _, turn := range []struct {
		first, second, crashAt string
		n                      int
	}{
		{"3", "", "detach workers", 1}, {"3", "", "cordon worker", 2}, {"3", "", "evict pod", 4},
		{"", "3", "detach", 1}, {"", "3", "cordon", 2},
	} {
		t.Run(fmt.Sprintf("%q then %q after %s", turn.first, turn.second, turn.crashAt), func(t *testing.T) {
			parallelScenario.run(t, func(b *bench) {
				b.options = func(o *state.Options) { o.Parallel = turn.first }
				b.at(turn.crashAt, turn.n, sim.CrashAfter)
				require.Error(b, b.upgrade())
				b.options = func(o *state.Options) { o.Parallel = turn.second }
				b.finish(0)
				groups := b.requireUpgraded("1.31.9").Groups
				require.Equal(b, slices.Repeat([]string{"1.30.8"}, 5), slices.Concat(groups["nodes-a"].Replaced, groups["nodes-b"].Replaced))
			})
		})
	}
}

func TestParallelProvesEveryImageThoughItsBudgetIsSmaller(t *testing.T) {
	t.Parallel()
	simulate(t, state.Direct, sim.Options{Workers: []int{2, 2, 2}, MixedImages: true}, func(b *bench) {
		b.options = func(o *state.Options) { o.Parallel = "1" }
		var turns []string
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if verb, found := strings.CutSuffix(effect.Name, " workers"); found {
				turns = append(turns, verb)
			}
			return ""
		})
		b.finish(0)
		b.requireUpgraded("1.31.9")
		require.Equal(b, "detach detach detach terminate terminate terminate"+strings.Repeat(" detach terminate", 3), strings.Join(turns, " "))
	})
}

func TestParallelNeverOverridesABudget(t *testing.T) {
	t.Parallel()
	parallelScenario.run(t, func(b *bench) {
		b.stopAfter("verify-node-config")
		b.world.Do(func() { b.world.Deploy(podsim.App{Name: "single", Replicas: 1, MinAvailable: 1}) })
		b.requireStop(fault.Failed, b.upgrade(), "the PodDisruptionBudget default/single allows no disruption")
	})
}

func TestParallelStopsForAnotherWriter(t *testing.T) {
	t.Parallel()
	parallelScenario.run(t, func(b *bench) {
		b.options = func(o *state.Options) { o.Parallel = "1" }
		b.before("evict pod", func() { b.world.EditSpec("theirs") })
		b.requireStop(fault.Blocked, b.upgrade(), "someone else changed the cluster")
		require.Less(b, b.count("terminate workers"), 5)
	})
}
