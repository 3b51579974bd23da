package upgrade_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// irreplaceableRuns is how long a bare pod, or a Job that cannot retry, takes to end by itself.
const irreplaceableRuns = 2 * time.Hour

// troubles is all that goes wrong in a story. Its fields are guarded by the world's lock.
type troubles struct {
	story *story
	// serial numbers the images, settings and pods.
	serial int

	// These last until they are removed.
	crashOnImage       map[string][]string
	crashOnUpgrade     []string
	brokenImages       map[string]bool
	groupsWithoutRoom  []string
	irreplaceableUntil time.Time

	mishaps []*mishap
}

// mishap strikes once, during a command.
type mishap struct {
	// It is due a delay after so many more effects that count.
	effectsLeft int
	counts      func(sim.Effect) bool
	delay       time.Duration
	due         time.Time
	strike      func() sim.Fault
}

func newTroubles(s *story) *troubles {
	tr := &troubles{story: s, crashOnImage: map[string][]string{}, brokenImages: map[string]bool{}}
	s.world.Do(func() {
		s.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return tr.brokenImages[s.world.ImageOf(node)] }
		s.world.Pods().FailsOn = tr.crashes
	})
	return tr
}

func (tr *troubles) crashes(pod *model.Pod) bool {
	for _, machine := range tr.story.world.Machines() {
		if machine.Node == pod.Node {
			isUpgraded := machine.Kubelet == tr.story.to.Version
			return slices.Contains(tr.crashOnImage[machine.Boots.Image], pod.Workload) || isUpgraded && slices.Contains(tr.crashOnUpgrade, pod.Workload)
		}
	}
	return false
}

// any reports whether there is trouble that may stop a run.
func (tr *troubles) any() bool {
	lasting := len(tr.crashOnImage) + len(tr.crashOnUpgrade) + len(tr.brokenImages) + len(tr.groupsWithoutRoom)
	return lasting > 0 || tr.irreplaceableUntil.After(tr.story.judge.commandBegan)
}

// remove mends every cause, and waits until the cluster has noticed.
func (tr *troubles) remove() {
	s := tr.story
	s.tell("the trouble is removed")
	s.world.Do(func() {
		for _, group := range tr.groupsWithoutRoom {
			s.world.SetCapacity(group, true)
		}
		clear(tr.crashOnImage)
		clear(tr.brokenImages)
		tr.crashOnUpgrade, tr.groupsWithoutRoom, tr.mishaps = nil, nil, nil
	})
	time.Sleep(max(15*time.Minute, time.Until(tr.irreplaceableUntil)+time.Minute))
}

// prepare edits the specs for a command that begins a run, and chooses the mishaps of any.
func (tr *troubles) prepare(command commandLine) {
	s := tr.story
	status, applied := *s.status(), s.world.Summary().Applied
	s.world.Do(func() {
		switch {
		case isUnfinished(status):
		case command.verb == verbRoll, command.verb == verbUpgrade && s.random.IntN(4) == 0:
			tr.editGroups()
		case command.verb == verbUpgrade && applied != s.to.Version && s.random.IntN(2) == 0:
			tr.crashOnUpgrade = tr.someApps()
			s.tell("%v will crash on %s", tr.crashOnUpgrade, s.to)
		}
		tr.mishaps = nil
		for range oneOf(s.random, 0, 1, 1, 2, 3) {
			tr.mishaps = append(tr.mishaps, tr.newMishap())
		}
		if s.random.IntN(20) == 0 {
			tr.mishaps = append(tr.mishaps, tr.newLateArrival())
		}
	})
}

// someApps is one of the applications, or all.
func (tr *troubles) someApps() (names []string) {
	for _, app := range storyApps {
		names = append(names, app.Name)
	}
	return oneOf(tr.story.random, names, []string{oneOf(tr.story.random, names...)})
}

func (tr *troubles) editGroups() {
	s := tr.story
	tr.serial++
	image, setting, remark := fmt.Sprint("ami-", tr.serial), "", ""
	switch s.random.IntN(6) {
	case 0, 1, 2:
		tr.crashOnImage[image] = tr.someApps()
		remark = fmt.Sprintf(", on which %v crash", tr.crashOnImage[image])
	case 3:
		tr.brokenImages[image], remark = true, ", on which a DaemonSet fails"
	case 4:
		image, setting = "", fmt.Sprint(" setting-", tr.serial)
	}
	groups := oneOf(s.random, storyGroups, storyGroups, storyGroups[:1], storyGroups[1:])
	for _, group := range groups {
		s.world.EditGroup(group, image, setting)
		// Through terraform a new machine type needs a waiver.
		if s.mode == state.Direct && tr.serial%2 == 0 {
			s.world.SetMachineType(group, fmt.Sprint("m", tr.serial, ".large"))
		}
	}
	s.tell("%v get %s%s%s", groups, image, setting, remark)
}

// newMishap draws all of its chance now, so that the order of a run's goroutines cannot change the story.
func (tr *troubles) newMishap() *mishap {
	s, random := tr.story, tr.story.random
	m := &mishap{effectsLeft: 1 + random.IntN(30), counts: func(e sim.Effect) bool { return e.Name != sim.JournalWrite }}
	if random.IntN(2) == 0 {
		// Most of the danger is in a drain, and in the wait after it.
		m.effectsLeft, m.counts = 1+random.IntN(8), func(e sim.Effect) bool { return e.Name == "evict pod" }
		m.delay = oneOf(random, 0, 10*time.Second, time.Minute, 6*time.Minute)
	}
	group, which := random.IntN(len(storyGroups)), random.IntN(100)
	harm := func(do func()) func() sim.Fault { return func() sim.Fault { do(); return "" } }
	m.strike = oneOf(random,
		func() sim.Fault { return sim.CrashBefore },
		func() sim.Fault { return sim.CrashAfter },
		harm(func() { s.tell("    ! a pause is asked for"); s.askForPause() }),
		harm(func() { s.tell("    ! a colleague edits the spec"); s.world.EditSpec(fmt.Sprint("note ", which)) }),
		harm(func() { tr.scaleUp(group) }),
		harm(func() { tr.reclaim(which) }),
		harm(func() { tr.takeRoom(storyGroups[group]) }),
		harm(func() { tr.flap(storyApps[which%len(storyApps)].Name) }),
		harm(func() { tr.flap("pair") }),
		harm(func() { tr.startIrreplaceable(which%2 == 0, model.Pod{}) }),
		harm(func() { tr.disconnect([]sim.Service{sim.AWS, sim.Kubernetes}[which%2]) }),
	)
	return m
}

// newLateArrival has AWS fail to answer a termination, and a pod land on the drained node meanwhile.
func (tr *troubles) newLateArrival() *mishap {
	world := tr.story.world
	return &mishap{
		effectsLeft: 1 + tr.story.random.IntN(4),
		counts:      func(e sim.Effect) bool { return e.Name == "terminate" },
		strike: func() sim.Fault {
			tr.disconnect(sim.AWS)
			for _, machine := range world.Machines() {
				if machine.IsWorker && slices.Contains(machine.Marks, "cordoned") {
					tr.startIrreplaceable(true, model.Pod{Node: machine.Node, ToleratesCordon: true})
					break
				}
			}
			return sim.Unavailable
		},
	}
}

func (tr *troubles) disconnect(service sim.Service) {
	tr.story.tell("    ! %s does not answer for 90s", service)
	tr.story.world.Disconnect(90*time.Second, service)
}

// strike lets what is due happen, just before an effect.
func (tr *troubles) strike(effect sim.Effect) (injected sim.Fault) {
	tr.mishaps = slices.DeleteFunc(tr.mishaps, func(m *mishap) bool {
		if m.effectsLeft > 0 && m.counts(effect) {
			m.effectsLeft, m.due = m.effectsLeft-1, time.Now().Add(m.delay)
		}
		if m.effectsLeft > 0 || time.Now().Before(m.due) {
			return false
		}
		if struck := m.strike(); struck != "" {
			tr.story.tell("    ! %s: %s", effect, struck)
			injected = struck
		}
		return true
	})
	return injected
}

func (tr *troubles) scaleUp(group int) {
	tr.story.tell("    ! %s is scaled up", storyGroups[group])
	tr.story.world.ScaleUp(group)
	tr.story.judge.sizes[storyGroups[group]]++
}

func (tr *troubles) reclaim(which int) {
	s := tr.story
	workers := slices.DeleteFunc(s.world.Machines(), func(m sim.Machine) bool { return !m.IsWorker })
	if len(workers) < 2 {
		return
	}
	victim := workers[which%len(workers)]
	s.tell("    ! EC2 reclaims %s", victim.ID)
	s.world.Reclaim(victim.ID)
	s.judge.excuseLossOf(victim)
}

func (tr *troubles) takeRoom(group string) {
	tr.story.tell("    ! the zone of %s has no room", group)
	tr.story.world.SetCapacity(group, false)
	tr.groupsWithoutRoom = append(tr.groupsWithoutRoom, group)
}

func (tr *troubles) flap(app string) {
	tr.story.tell("    ! a pod of %s fails its probe for 20s", app)
	tr.story.world.Pods().Flap(app, 20*time.Second)
}

func (tr *troubles) startIrreplaceable(isBare bool, pod model.Pod) {
	tr.serial++
	app := podsim.App{Name: fmt.Sprint("job-", tr.serial), Kind: model.KindJob, NoRetry: true, Replicas: 1, Runs: irreplaceableRuns, Pod: pod}
	if isBare {
		app.Name, app.Kind, app.NoRetry = fmt.Sprint("bare-", tr.serial), podsim.Bare, false
	}
	tr.story.tell("    ! %s starts, and cannot be made again", app.Name)
	tr.story.world.Deploy(app)
	tr.irreplaceableUntil = time.Now().Add(irreplaceableRuns)
}
