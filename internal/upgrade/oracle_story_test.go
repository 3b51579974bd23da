package upgrade_test

import (
	"context"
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
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	commandsInAStory = 6
	// From this seed on, a user also takes the control plane back, from the version that brings a new etcd.
	firstSeedOfServers = 2000
	// patience is how long a command may run before it counts as hung.
	patience = 8 * time.Hour
)

var (
	storyGroups = []string{"nodes-a", "nodes-b"}

	// storyApps has a workload of each kind that a drain must tell apart.
	storyApps = []podsim.App{
		{Name: "single", Replicas: 1, Startup: 5 * time.Second},
		{Name: "pair", Replicas: 2, Startup: 8 * time.Second, Grace: time.Second},
		{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, Startup: 20 * time.Second, Grace: 2 * time.Second},
		{Name: "shop", Replicas: 3, MinAvailable: 2, Startup: 3 * time.Second, Grace: time.Second},
		{Name: "web", Replicas: 5, MaxUnavailable: 2, Startup: 12 * time.Second, Grace: time.Second},
	}
)

type verb string

const (
	verbUpgrade     verb = "upgrade"
	verbRoll        verb = "roll"
	verbRollback    verb = "rollback"
	verbRollbackAll verb = "rollback --control-plane"
	verbResume      verb = "resume"
	verbAbort       verb = "abort"
)

// commandLine is what the user types.
type commandLine struct {
	verb            verb
	groups, skipped []string
	acceptChanges   bool
}

func (c commandLine) String() string {
	text := string(c.verb)
	for _, group := range c.groups {
		text += " --group " + group
	}
	for _, group := range c.skipped {
		text += " --skip-group " + group
	}
	if c.acceptChanges {
		text += " --accept-changes"
	}
	return text
}

// ending is what the user sees of a command.
type ending struct {
	command commandLine
	err     error
	// status is read afterwards, as `status` would.
	status       upgrade.Status
	killed, hung bool
	// wrote is false if it was refused, or had nothing to do.
	wrote bool
}

func (e ending) exitCode() fault.Kind {
	if e.err == nil {
		return 0
	}
	return fault.KindOf(e.err)
}

func (e ending) awaitsPipeline() bool {
	return e.exitCode() == fault.Waiting && strings.Contains(e.err.Error(), "not applied yet")
}

func isUnfinished(status upgrade.Status) bool {
	return status.State != "none" && status.State != string(state.Done) && status.State != string(state.Aborted)
}

// printedCommand is the line after "Next:".
func printedCommand(status upgrade.Status) commandLine {
	if status.Aborting {
		return commandLine{verb: verbAbort}
	}
	return commandLine{verb: verbResume, groups: status.GroupsLeft}
}

// story is one seed's cluster, and a user who keeps one checkout.
type story struct {
	*bench
	random           *rand.Rand
	began            time.Time
	to               *model.Target
	parallel         string
	takesServersBack bool
	troubles         *troubles
	judge            *judge
	// toldWorkers is how the story last described them.
	toldWorkers []string
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newStory(t *testing.T, seed uint64) *story {
	random := rand.New(rand.NewPCG(seed, 3))
	mode := []state.Mode{state.Direct, state.Terraform, state.External}[seed%3]
	kops, from, to := "1.37.0", "1.32.8", "1.33.9"
	if random.IntN(3) == 0 {
		kops, from, to = "1.32.0", "1.30.8", "1.31.9"
	}
	if seed >= firstSeedOfServers && kops == "1.37.0" {
		from, to = "1.33.4", "1.34.3"
	}
	cluster := sim.Options{
		Version: version(from), ControlPlane: oneOf(random, 1, 1, 3), Workers: []int{2 + random.IntN(3), 1 + random.IntN(2)},
		Autoscaler: random.IntN(2) == 0, Terraform: mode != state.Direct,
	}
	noSurge := random.IntN(6) == 0
	s := &story{bench: &bench{T: t, world: sim.New(cluster), mode: mode}, random: random, to: target(to), parallel: oneOf(random, "auto", "auto", "2", "100%")}
	if mode != state.Direct {
		s.checkout = t.TempDir()
		require.NoError(t, s.world.Checkout(s.checkout))
	}
	s.world.Do(func() {
		s.world.Knobs.KopsRelease, s.world.Knobs.NoSurge = kops, noSurge
		s.world.Knobs.TagLag = time.Duration(seed%2) * 5 * time.Minute
		s.world.Deploy(storyApps...)
		if s.takesServersBack = seed >= firstSeedOfServers; s.takesServersBack {
			s.world.Knobs.NewEtcdFrom = version("1.34.0")
		}
	})
	time.Sleep(time.Hour)

	s.began, s.judge = time.Now(), newJudge(s.world, storyApps)
	s.troubles = newTroubles(s)
	s.tell("%s mode, kops %s, %d control-plane nodes, workers %v, autoscaler %t, maxSurge 0 %t, --parallel %s",
		mode, kops, cluster.ControlPlane, cluster.Workers, cluster.Autoscaler, noSurge, s.parallel)
	return s
}

func (s *story) tell(format string, args ...any) {
	s.Logf("%9s %s", time.Since(s.began).Round(time.Second), fmt.Sprintf(format, args...))
}

// play returns the first violation, if there is one.
func (s *story) play() *verdict {
	for range commandsInAStory {
		command := s.chooseCommand()
		s.troubles.prepare(command)
		end := s.run(command)
		// The pipeline usually applies what it is asked to, and sometimes the user turns to another command first.
		for s.judge.verdict == nil && end.awaitsPipeline() && s.random.IntN(6) != 0 {
			s.applyPipeline()
			end = s.run(printedCommand(end.status))
		}
		if s.judge.verdict != nil {
			return s.judge.verdict
		}
		time.Sleep(oneOf(s.random, 2*time.Minute, 20*time.Minute, 24*time.Hour))
		if s.random.IntN(6) == 0 {
			s.troubles.remove()
		}
	}
	s.troubles.remove()
	s.followThePrintedCommand()
	return s.judge.verdict
}

// chooseCommand mostly does what makes sense, and sometimes what must be refused.
func (s *story) chooseCommand() commandLine {
	status := *s.status()
	var command commandLine
	switch {
	case status.State == "none":
		command.verb = oneOf(s.random, verbUpgrade, verbRoll)
	case !isUnfinished(status):
		command.verb = oneOf(s.random, verbUpgrade, verbUpgrade, verbRoll, verbRoll, verbRoll, verbRoll, verbRollback, verbResume)
	case s.random.IntN(3) != 0:
		command = printedCommand(status)
	default:
		command.verb = oneOf(s.random, verbAbort, verbAbort, verbRollback, verbRollback, verbUpgrade, verbRoll)
	}
	if s.takesServersBack && status.State != "none" && s.random.IntN(3) == 0 {
		command = commandLine{verb: verbRollbackAll}
		if !isUnfinished(status) || status.Kind != state.KindControlPlaneRollback {
			s.world.Do(func() { s.world.AddStatefulSet(fmt.Sprint("set-", time.Since(s.began))) })
		}
	}
	if command.verb == verbAbort {
		return command
	}
	command.acceptChanges = isUnfinished(status) && s.random.IntN(4) == 0
	switch group := []string{oneOf(s.random, storyGroups...)}; s.random.IntN(10) {
	case 0:
		command.groups = group
	case 1:
		command.groups, command.skipped = nil, group
	}
	return command
}

// followThePrintedCommand does what each stop asks, and no more.
func (s *story) followThePrintedCommand() {
	end := ending{status: *s.status()}
	for stops := 0; isUnfinished(end.status) && s.judge.verdict == nil; stops++ {
		command := printedCommand(end.status)
		command.acceptChanges = strings.Contains(fault.FixOf(end.err), "--accept-changes")
		end = s.run(command)
		switch {
		case end.err == nil && !isUnfinished(end.status):
		case stops == 8:
			s.judge.findStuck(deadEnd, end)
		case end.awaitsPipeline():
			s.applyPipeline()
		case end.exitCode() == fault.Waiting && len(end.status.GroupsLeft) > 0:
		case !command.acceptChanges && strings.Contains(fault.FixOf(end.err), "--accept-changes"):
		default:
			s.judge.findStuck(deadEnd, end)
		}
	}
}

func (s *story) applyPipeline() {
	s.tell("the pipeline applies")
	s.pipelineApplies(-1)
	s.judge.notePublished(*s.status())
}

// run runs one command on a new machine, and has its end judged.
func (s *story) run(command commandLine) ending {
	s.tell("$ %s", command)
	s.request = upgrade.Request{AcceptChanges: command.acceptChanges, OnlyResume: command.verb == verbResume}
	switch command.verb {
	case verbUpgrade:
		s.request.Target = s.to
	case verbRoll:
		s.request.Kind = state.KindRoll
	case verbRollback:
		s.request.Kind = state.KindRollback
	case verbRollbackAll:
		s.request.Kind = state.KindControlPlaneRollback
	}
	s.options = func(o *state.Options) {
		o.Parallel = s.parallel
		if command.groups != nil || command.skipped != nil {
			o.Groups, o.SkipGroups = command.groups, command.skipped
		}
	}
	service, request := s.connect(s.world.NewProcess())
	call := service.Upgrade
	if command.verb == verbAbort {
		call = service.Abort
	}

	end := ending{command: command}
	effectsBefore := len(s.world.Effects())
	s.judge.commandBegins(command, *s.status())
	s.world.Do(func() { s.watchEffects(&end) })
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	_, end.err = call(ctx, request)
	end.hung, end.wrote, end.status = ctx.Err() != nil, len(s.world.Effects()) > effectsBefore, *s.status()

	s.tellEnd(end)
	s.judge.commandEnded(end, s.troubles.any())
	if end.killed {
		// Until its lease has run out, `status` shows the process as alive.
		time.Sleep(2 * time.Minute)
	}
	return end
}

// watchEffects lets the trouble strike before each effect, and the judge look before and after it.
func (s *story) watchEffects(end *ending) {
	s.world.Knobs.Fault = func(effect sim.Effect) sim.Fault {
		s.judge.look()
		injected := s.troubles.strike(effect)
		if s.judge.verdict != nil {
			// The story is over.
			injected = sim.CrashBefore
		}
		end.killed = end.killed || injected == sim.CrashBefore || injected == sim.CrashAfter
		return injected
	}
	s.world.Knobs.AfterEffect = func(effect sim.Effect) {
		if news := s.judge.lookAfter(effect); news != "" {
			s.tell("    %s: %s", effect, news)
		}
	}
}

func (s *story) tellEnd(end ending) {
	switch {
	case s.judge.verdict != nil:
		s.tell("the story ends here")
	case end.killed:
		s.tell("killed")
	case end.err == nil:
		s.tell("exit 0; the %s is %s", end.status.Kind, end.status.State)
	default:
		s.tell("exit %d: %v. %s", end.exitCode(), end.err, fault.FixOf(end.err))
	}
	var workers []string
	s.world.Do(func() {
		for _, machine := range s.world.Machines() {
			if machine.IsWorker {
				workers = append(workers, fmt.Sprint(machine, " ", s.judge.podsOn(machine)))
			}
		}
	})
	if !slices.Equal(workers, s.toldWorkers) {
		for _, worker := range workers {
			s.tell("    %s", worker)
		}
	}
	s.toldWorkers = workers
}
