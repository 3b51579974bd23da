package upgrade_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// scenario is an upgrade to put through every fault.
type scenario struct {
	name    string
	mode    state.Mode
	cluster sim.Options
	prepare func(*bench)
}

func twoHops(b *bench) { b.request.Via = []model.Version{version("1.30.13")} }

// oddAutoscaler gives the autoscaler a replica count that only our undo record can bring back, as with a patch
// upgrade in terraform mode kops never applies its manifest again.
func oddAutoscaler(b *bench) {
	b.request.Target = target("1.30.13")
	b.world.Do(func() { b.world.SetAutoscalerReplicas(5) })
}

func rolledByKops(b *bench) { b.byKops = true }

func withKarpenter(generation sim.Generation) sim.Options { return sim.Options{Karpenter: generation} }

var (
	small  = sim.Options{Workers: []int{1}, Autoscaler: true}
	recent = sim.Options{Version: version("1.32.8"), Workers: []int{1}, Autoscaler: true}
	behind = sim.Options{Version: version("1.29.15"), Workers: []int{1}, Autoscaler: true}

	scenarios = []scenario{
		{"direct", state.Direct, production, nil},
		{"terraform", state.Terraform, production, nil},
		{"external", state.External, small, nil},
		{"two hops direct", state.Direct, behind, twoHops},
		{"two hops terraform", state.Terraform, behind, twoHops},
		{"patch", state.Terraform, small, oddAutoscaler},
		{"provisioner", state.Direct, withKarpenter(sim.LaunchTemplates), nil},
		{"own node class", state.Direct, withKarpenter(sim.OwnNodeClass), nil},
		{"generated pools direct", state.Direct, withKarpenter(sim.GeneratedPools), nil},
		{"generated pools terraform", state.Terraform, withKarpenter(sim.GeneratedPools), nil},
		{"rescue", state.Direct, workersAhead, nil},
		{"early pause", state.Direct, small, func(b *bench) { b.options = func(o *state.Options) { o.PauseAutoscalers = state.PauseEarly } }},
		{"kops direct", state.Direct, production, rolledByKops},
		{"kops terraform", state.Terraform, small, rolledByKops},
		{"kops provisioner", state.Direct, withKarpenter(sim.LaunchTemplates), rolledByKops},
		{"kops rescue", state.Direct, workersAhead, rolledByKops},
	}
)

func (s scenario) run(t *testing.T, test func(*bench)) {
	t.Helper()
	simulate(t, s.mode, s.cluster, func(b *bench) {
		if s.prepare != nil {
			s.prepare(b)
		}
		test(b)
	})
}

// Each effect of a clean run meets each fault. Whatever happens, running the command again must end in the same place.
func TestEveryFaultAtEveryEffect(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.meetEveryFault(t, func(b *bench) sim.Summary { return b.requireUpgraded(b.request.Target.String()) })
		})
	}
}

// meetEveryFault takes the function that judges a run's end.
func (s scenario) meetEveryFault(t *testing.T, end func(*bench) sim.Summary) {
	var effects []sim.Effect
	var clean sim.Summary
	s.run(t, func(b *bench) {
		prepared := len(b.world.Effects())
		b.finish(0)
		effects, clean = b.world.Effects()[prepared:], end(b)
	})
	t.Logf("%d effects", len(effects))

	for _, effect := range effects {
		for _, injected := range []sim.Fault{sim.CrashBefore, sim.CrashAfter, sim.LostReply} {
			s.run(t, func(b *bench) {
				defer func() {
					if b.Failed() {
						b.Logf("with the fault: %s %s", injected, effect)
					}
				}()
				b.requireRecovery(effect, injected)
				require.Equal(b, clean, end(b))
			})
		}
	}
}

func (b *bench) requireRecovery(effect sim.Effect, injected sim.Fault) {
	reached := false
	b.onEffect(func(e sim.Effect) sim.Fault {
		if e != effect {
			return ""
		}
		reached = true
		return injected
	})
	// A lost reply must not even stop the run, unless it is terraform that loses it.
	failures := 1
	if injected == sim.LostReply && (b.mode == state.Direct || strings.HasPrefix(effect.Name, "put ")) {
		failures = 0
	}
	b.finish(failures)
	require.True(b, reached, "the fault was never injected")
}

func TestRandomTrouble(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		s := scenarios[seed%uint64(len(scenarios))]
		s.cluster.Workers, s.cluster.OutsideVPC, s.cluster.MarkingAddon = []int{2, 1}, seed%3 == 0, seed%4 == 0
		if seed%5 != 0 {
			s.cluster.ControlPlane = 3
		}
		s.cluster.AddonDelay = time.Duration(1+seed%60) * time.Second
		t.Run(fmt.Sprintf("%s seed %d", s.name, seed), func(t *testing.T) {
			s.run(t, func(b *bench) {
				before := b.world.Summary()
				b.byKops = b.byKops || seed%7 < 2
				const troubles = 12
				b.onEffect(trouble(b.world, rand.New(rand.NewPCG(seed, 0)), troubles))
				b.finish(2 * troubles)
				// A worker that was added as the run ended may still be booting.
				time.Sleep(time.Minute)
				b.world.AwaitJournal()
				after := b.requireUpgraded(b.request.Target.String())
				require.Equal(b, before.AutoscalerReplicas, after.AutoscalerReplicas)
				require.Equal(b, before.PoolSpec, after.PoolSpec)
			})
		})
	}
}

// harmControlPlane takes one member out, if etcd can spare one.
func harmControlPlane(world *sim.World, random *rand.Rand) {
	groups := world.Cluster().GroupsOf(model.ControlPlane)
	if len(groups) == 1 || !world.MembersAreHealthy() {
		return
	}
	name, duration := groups[random.IntN(len(groups))].Name, time.Duration(1+random.IntN(300))*time.Second
	switch random.IntN(3) {
	case 0:
		world.FreezeMachine(name, duration)
	case 1:
		world.HangMember(name, duration)
	default:
		world.LoseInstance(name)
	}
}

// trouble strikes at random effects, a limited number of times.
func trouble(world *sim.World, random *rand.Rand, times int) func(sim.Effect) sim.Fault {
	return func(effect sim.Effect) sim.Fault {
		// Most effects are journal writes, and the others are where the danger is.
		odds := 4
		if effect.Name == sim.JournalWrite {
			odds = 40
		}
		if times == 0 || random.IntN(odds) != 0 {
			return ""
		}
		times--
		switch random.IntN(9) {
		case 0:
			world.Outage(time.Duration(1+random.IntN(120)) * time.Second)
		case 1:
			world.ScaleUp(random.IntN(2))
		case 2:
			world.LoseInstance("nodes-a")
		case 3:
			// No gate can foresee a fault that falls between its look and the termination.
			if effect.Name != "terminate" {
				harmControlPlane(world, random)
			}
		case 4:
			services := []sim.Service{sim.Journal, sim.AWS, sim.Kubernetes}
			first := random.IntN(len(services))
			world.Disconnect(time.Duration(1+random.IntN(300))*time.Second, services[first:first+1+random.IntN(len(services)-first)]...)
		default:
			return []sim.Fault{sim.CrashBefore, sim.CrashAfter, sim.LostReply, sim.Unavailable}[random.IntN(4)]
		}
		return ""
	}
}
