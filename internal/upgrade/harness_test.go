package upgrade_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func version(text string) model.Version {
	parsed, err := model.ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return parsed
}

func target(text string) *model.Target {
	parsed, err := model.ParseTarget(text)
	if err != nil {
		panic(err)
	}
	return &parsed
}

// production has everything that an upgrade must take care of.
var production = sim.Options{ControlPlane: 3, Workers: []int{2, 1}, Bastion: true, Autoscaler: true}

// bench is a simulated cluster, and an operator who runs each command on a new machine.
type bench struct {
	*testing.T
	world *sim.World
	mode  state.Mode
	// request and options are the operator's flags.
	request upgrade.Request
	options func(*state.Options)
	byKops  bool
	// isNightlyJob leaves out --retry, which an operator gives when told to.
	isNightlyJob bool
	hooks        map[model.HookEvent][]steps.Hook
	nodeHooks    *nodeHooks
	gates        []model.Gate
	environment  map[string]string
	// checkout is the terraform directory of the last command.
	checkout string
}

// simulate runs test in virtual time, and requires that no promise was broken in it.
func simulate(t *testing.T, mode state.Mode, options sim.Options, test func(*bench)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options.Terraform = mode != state.Direct
		b := &bench{T: t, world: sim.New(options), mode: mode, request: upgrade.Request{Target: target("1.31.9")}}
		test(b)
		require.Empty(t, b.world.Breaches())
	})
}

// inBothModes is simulate for the two modes in which we apply.
func inBothModes(t *testing.T, options sim.Options, test func(*bench)) {
	t.Helper()
	for _, mode := range []state.Mode{state.Direct, state.Terraform} {
		t.Run(string(mode), func(t *testing.T) { simulate(t, mode, options, test) })
	}
}

// withBothRollers is simulate in direct mode, with the default and with --parallel 0.
func withBothRollers(t *testing.T, options sim.Options, test func(*bench)) {
	t.Helper()
	for name, byKops := range map[string]bool{"engine": false, "kops": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, options, func(b *bench) {
				b.byKops = byKops
				test(b)
			})
		})
	}
}

// on prepares a command of one process, with a fresh checkout.
func (b *bench) on(process *sim.Process) (upgrade.Service, upgrade.Request) {
	if b.mode != state.Direct {
		b.checkout = b.TempDir()
		require.NoError(b, b.world.Checkout(b.checkout))
	}
	return b.connect(process)
}

// connect is on for a command that reads no terraform files, or those of the last command.
func (b *bench) connect(process *sim.Process) (upgrade.Service, upgrade.Request) {
	checkout := b.checkout
	service := upgrade.Service{
		Journal: process.Journal(), Holder: process.Name(), Recommended: process.Recommended,
		Connect: func(_ context.Context, options state.Options) (steps.Clients, error) {
			clients := process.Clients(options.Mode, checkout)
			clients.Hooks, clients.Gates = b.hooks, b.gates
			return clients, nil
		},
		Environment: func(string) map[string]string { return b.environment },
		Log:         zap.NewNop(), Redact: func(text string) string { return text },
	}
	b.world.Do(func() { service.Cluster = b.world.Cluster() })
	request := b.request
	request.Retry = !b.isNightlyJob
	request.Approve = func(upgrade.Plan) error { return nil }
	if request.Follow == nil {
		request.Follow = func(func() upgrade.Status) func() { return func() {} }
	}
	request.Override = func(options *state.Options) {
		options.Mode = b.mode
		if b.byKops {
			upgrade.LeaveRollsToKops(options)
		}
		if b.options != nil {
			b.options(options)
		}
	}
	return service, request
}

func (b *bench) upgradeOn(ctx context.Context, process *sim.Process) error {
	service, request := b.on(process)
	_, err := service.Upgrade(ctx, request)
	return err
}

func (b *bench) upgrade() error { return b.upgradeOn(b.Context(), b.world.NewProcess()) }

func (b *bench) plan() (*upgrade.Plan, error) {
	service, request := b.on(b.world.NewProcess())
	return service.Plan(b.Context(), request)
}

func (b *bench) abort() (*upgrade.Status, error) {
	service, request := b.on(b.world.NewProcess())
	outcome, err := service.Abort(b.Context(), request)
	return outcome.Status, err
}

func (b *bench) status() *upgrade.Status {
	service, _ := b.connect(b.world.NewProcess())
	status, err := service.Status(b.Context())
	require.NoError(b, err)
	return status
}

// stopAfter runs the upgrade as far as a step.
func (b *bench) stopAfter(step string) {
	b.Helper()
	b.request.StopAfter = step
	b.requireStop(fault.Waiting, b.upgrade(), "stopped after")
	b.request.StopAfter = ""
}

// finish runs the command until it succeeds, with a user who does what each stop asks, and counts the failures.
func (b *bench) finish(maxFailures int) (failures int) {
	b.Helper()
	for range 100 {
		err := b.upgrade()
		switch {
		case err == nil:
			return failures
		case fault.KindOf(err) == fault.Waiting && strings.Contains(err.Error(), "EC2NodeClass"):
			b.world.Do(b.world.UpdateNodeClass)
		case fault.KindOf(err) == fault.Waiting && b.mode == state.External:
			b.pipelineApplies(-1)
		default:
			failures++
			require.LessOrEqual(b, failures, maxFailures, "%v", err)
			time.Sleep(20 * time.Second)
			b.world.AwaitJournal()
		}
	}
	b.Fatal("the upgrade never ends")
	return failures
}

func (b *bench) pipelineApplies(changes int) {
	_, apply, err := b.world.PipelinePlan(b.checkout)
	require.NoError(b, err)
	apply(changes)
}

func (b *bench) onEffect(decide func(sim.Effect) sim.Fault) {
	b.world.Do(func() { b.world.Knobs.Fault = decide })
}

// keepsNodeGroups takes a kops under which scaling is paused only while the autoscaler is stopped.
func (b *bench) keepsNodeGroups() {
	b.world.Do(func() { b.world.Knobs.KopsRelease = "1.37.0" })
	b.request.Target = target("1.33.9")
}

// at injects a fault at the nth effect of a name.
func (b *bench) at(name string, n int, injected sim.Fault) {
	b.onEffect(func(effect sim.Effect) sim.Fault {
		if effect == (sim.Effect{Name: name, N: n}) {
			return injected
		}
		return ""
	})
}

// before disturbs the world just ahead of the first effect of a name.
func (b *bench) before(name string, disturb func()) {
	b.onEffect(func(effect sim.Effect) sim.Fault {
		if effect == (sim.Effect{Name: name, N: 1}) {
			disturb()
		}
		return ""
	})
}

func (b *bench) count(name string) int {
	return len(slices.DeleteFunc(b.world.Effects(), func(e sim.Effect) bool { return e.Name != name }))
}

func (b *bench) requireStop(kind fault.Kind, err error, says string) {
	b.Helper()
	require.ErrorContains(b, err, says)
	require.Equal(b, kind, fault.KindOf(err), "%v", err)
}

// requireNoWrites requires that a command left even the journal alone.
func (b *bench) requireNoWrites(command func()) {
	b.Helper()
	before := len(b.world.Effects())
	command()
	require.Empty(b, b.world.Effects()[before:])
}

// requireUpgraded requires what exit 0 promises.
func (b *bench) requireUpgraded(to string) sim.Summary {
	b.Helper()
	summary := b.world.Summary()
	require.Equal(b, []string{to, to}, []string{summary.Spec.String(), summary.Applied.String()})
	for name, group := range summary.Groups {
		require.True(b, group.Bootable, name)
		if !group.Config.IsZero() {
			require.Equal(b, to, group.Config.String(), name)
			require.Equal(b, slices.Repeat([]string{to}, len(group.Nodes)), append([]string{}, group.Nodes...), name)
		}
	}
	for name, applied := range summary.Addons {
		require.Equal(b, version(to).Series(), applied, name)
	}
	require.False(b, summary.StateLocked)
	status := b.status()
	require.Equal(b, "done", status.State)
	require.Empty(b, status.Notices)
	return summary
}
