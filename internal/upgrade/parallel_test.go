package upgrade_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// inParallel runs workloads of each kind, whose availability the world watches.
func inParallel(budget string) func(*bench) {
	return func(b *bench) {
		b.options = func(o *state.Options) { o.Parallel = budget }
		b.world.Do(func() {
			b.world.Deploy(
				podsim.App{Name: "logs", Kind: model.KindDaemonSet, Startup: 3 * time.Second},
				podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, Startup: 25 * time.Second, Grace: 2 * time.Second},
				podsim.App{Name: "web", Replicas: 5, MaxUnavailable: 2, Startup: 25 * time.Second, Grace: time.Second},
				podsim.App{Name: "shop", Replicas: 3, MinAvailable: 2, Startup: 2 * time.Second, Grace: time.Second},
			)
		})
		time.Sleep(time.Minute)
	}
}

var parallelScenario = scenario{"parallel", state.Direct, sim.Options{Workers: []int{3, 2}, Autoscaler: true}, inParallel("60%")}

// workerEffects returns the effects from just before the workers' roll to just after it.
func workerEffects(effects []sim.Effect) []sim.Effect {
	first := slices.IndexFunc(effects, func(e sim.Effect) bool { return e.Name == "detach" })
	last := first
	for i, effect := range effects {
		if effect.Name == "terminate" {
			last = i
		}
	}
	return effects[first-1 : last+2]
}

func TestMatrixOfFaultsInAParallelRoll(t *testing.T) {
	t.Parallel()
	var clean sim.Summary
	effects := parallelScenario.cleanRun(t, func(b *bench) {
		clean = b.requireUpgraded("1.31.9")
		require.GreaterOrEqual(b, b.count("evict pod"), 11, "the roller moved every pod")
	})
	parallelScenario.recoverAt(t, workerEffects(effects), func(b *bench) { require.Equal(b, clean, b.requireUpgraded("1.31.9")) })
}

func TestMatrixOfRandomTroubleInAParallelRoll(t *testing.T) {
	t.Parallel()
	sampleSeeds(t, 20, 60, func(t *testing.T, seed uint64) {
		s := parallelScenario
		s.mode = []state.Mode{state.Direct, state.Direct, state.Terraform}[seed%3]
		s.prepare, s.cluster.MarkingAddon = inParallel([]string{"1", "2", "50%", "100%", "auto"}[seed%5]), seed%4 == 0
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

func TestParallelAndKopsFinishEachOthersRolls(t *testing.T) {
	t.Parallel()
	for _, turn := range []struct {
		first, second, crashAt string
		n                      int
	}{
		{"3", "", "detach", 1}, {"3", "", "cordon", 3}, {"3", "", "evict pod", 4},
		{"", "3", "detach", 2}, {"", "3", "cordon", 1}, {"", "auto", "cordon", 3},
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
			if effect.Name == "detach" || effect.Name == "terminate" && len(turns) > 0 {
				turns = append(turns, effect.Name)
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
		require.Less(b, b.count("terminate"), 6)
	})
}

func TestARunInFormatOneKeepsItsRoller(t *testing.T) {
	t.Parallel()
	for parallel, byKops := range map[string]bool{"": true, "2": false} {
		simulate(t, state.Direct, small, func(b *bench) {
			b.stopAfter("snapshot")
			var journal state.Journal
			require.NoError(b, json.Unmarshal(b.world.Objects()[sim.JournalKey], &journal))
			journal.FormatVersion, journal.Run.Baseline = 1, state.Baseline{}
			journal.Run.Options.Parallel, journal.Run.Options.JobTimeout = parallel, state.Duration{}
			released, err := json.Marshal(journal)
			require.NoError(b, err)
			b.world.Do(func() { b.world.PutObject(sim.JournalKey, released) })

			require.NoError(b, b.upgrade())

			b.requireUpgraded("1.31.9")
			report, err := b.report("")
			require.NoError(b, err)
			require.Equal(b, byKops, slices.ContainsFunc(report.Events, func(e state.Event) bool {
				return e.Message == "Replacing 1 instance in control-plane-a"
			}))
		})
	}
}
