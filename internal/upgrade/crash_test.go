package upgrade_test

import (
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

func withTerminationHooks(b *bench) {
	b.world.Do(func() { b.world.Knobs.TerminationHook = 30 * time.Second })
}

// withLateTags has EC2 take as long as AWS allows.
func withLateTags(b *bench) { b.world.Do(func() { b.world.Knobs.TagLag = 5 * time.Minute }) }

func withKarpenter(generation sim.Generation) sim.Options { return sim.Options{Karpenter: generation} }

var (
	small  = sim.Options{Workers: []int{1}, Autoscaler: true}
	recent = sim.Options{Version: version("1.32.8"), Workers: []int{1}, Autoscaler: true}
	behind = sim.Options{Version: version("1.29.15"), Workers: []int{1}, Autoscaler: true}

	recentProduction = sim.Options{Version: recent.Version, ControlPlane: 3, Workers: []int{2, 1}, Bastion: true, Autoscaler: true}
	recentPools      = sim.Options{Version: recent.Version, Karpenter: sim.GeneratedPools}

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
		{"termination hooks", state.Direct, sim.Options{Workers: []int{2}}, withTerminationHooks},
		{"kops direct", state.Direct, production, rolledByKops},
		{"kops terraform", state.Terraform, small, rolledByKops},
		{"kops provisioner", state.Direct, withKarpenter(sim.LaunchTemplates), rolledByKops},
		{"kops rescue", state.Direct, workersAhead, rolledByKops},
		{"1.37 direct", state.Direct, recentProduction, (*bench).keepsNodeGroups},
		{"1.37 terraform", state.Terraform, recent, (*bench).keepsNodeGroups},
		{"1.37 external", state.External, recent, (*bench).keepsNodeGroups},
		{"1.37 generated pools", state.Direct, recentPools, (*bench).keepsNodeGroups},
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

// cleanRun returns the effects of a run with no fault, less those that prepared it, and then calls end.
func (s scenario) cleanRun(t *testing.T, end func(*bench)) (effects []sim.Effect) {
	t.Helper()
	s.run(t, func(b *bench) {
		prepared := len(b.world.Effects())
		b.finish(0)
		effects = b.world.Effects()[prepared:]
		end(b)
	})
	return effects
}

// Each effect of a clean run meets each fault. Whatever happens, running the command again must end in the same place.
func TestMatrixOfFaultsInAnUpgrade(t *testing.T) {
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
	var clean sim.Summary
	effects := s.cleanRun(t, func(b *bench) { clean = end(b) })
	s.recoverAt(t, effects, func(b *bench) { require.Equal(b, clean, end(b)) })
}

// recoverAt has each of the effects meet each fault, and calls end once the run has been finished.
func (s scenario) recoverAt(t *testing.T, effects []sim.Effect, end func(*bench)) {
	faults := []sim.Fault{sim.CrashBefore, sim.CrashAfter, sim.LostReply}
	sampleEffects(t, 32, effects, faults, func(t *testing.T, effect sim.Effect, injected sim.Fault) {
		s.run(t, func(b *bench) {
			b.requireRecovery(effect, injected)
			end(b)
		})
	})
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

func TestMatrixOfRandomTrouble(t *testing.T) {
	t.Parallel()
	sampleSeeds(t, 60, 300, func(t *testing.T, seed uint64) {
		s := scenarios[seed%uint64(len(scenarios))]
		t.Log("scenario:", s.name)
		// The seed's remainders would tie each of these to the same scenarios.
		shape := rand.New(rand.NewPCG(seed, 2))
		s.cluster.Workers, s.cluster.OutsideVPC, s.cluster.MarkingAddon = []int{2, 1}, shape.IntN(3) == 0, shape.IntN(4) == 0
		if shape.IntN(5) != 0 {
			s.cluster.ControlPlane = 3
		}
		s.cluster.AddonDelay = time.Duration(1+shape.IntN(60)) * time.Second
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
			if !strings.HasPrefix(effect.Name, "terminate") {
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
