package roller

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// launchTime is how long a group may lack an instance before it is taken to be unable to launch one.
const launchTime = 2 * time.Minute

// group is a roll's working state for one instance group.
type group struct {
	// GroupView has the latest read of the ScalingGroup.
	model.GroupView
	Limits
	fleet  *fleet
	byKops bool
	hooks  []string
	// kind is the same for the groups that one canary stands for.
	kind string
	oldFaults
	balancing

	// known has every instance seen, and running those that AWS lists and that we have not ended.
	known   map[string]*instance
	running []*instance
	// stale has the instances left to replace, and draining those of them whose drain has begun.
	stale, draining []*instance
	// extra is the member, if any, for which the group is larger by one.
	extra *instance
	// counted is its capacity, until that may have changed.
	counted *capacity
	// hasStartedOne is set once a new node has been seen with all that it must run.
	hasStartedOne bool
	// booting counts the instances whose boot is being timed.
	booting int
	// startSize and zoneSizes count its members when the roll began.
	startSize int
	zoneSizes map[string]int
	// shortSince is set while it has fewer members than it wants.
	shortSince time.Time

	// active is set from the first change to the group until it is at full strength with nothing in flight.
	active bool
	// needsRead is set when AWS must be read again, and pollsAWS while that is worth doing often.
	needsRead, pollsAWS bool
	// waitsFor is the capacity that the group lacks, and has lacked without progress since waitingSince.
	waitsFor     string
	waitingSince time.Time
	isSetAside   bool
	// hasKopsMissedOne is set once kops has exited 0 and left an instance.
	hasKopsMissedOne bool
}

func (g *group) instance(id string) *instance {
	if g.known[id] == nil {
		g.known[id] = &instance{group: g, fleet: g.fleet}
	}
	return g.known[id]
}

func (g *group) isDraining() bool   { return len(g.draining) > 0 }
func (g *group) isLeftToKops() bool { return g.byKops }

func (g *group) hasWork() bool {
	switch {
	case g.isSetAside:
		return false
	case len(g.stale) > 0:
		return true
	}
	return g.active
}

// size is its desired capacity, less what we have added.
func (g *group) size() int {
	if g.extra != nil {
		return g.Desired - 1
	}
	return g.Desired
}

func (g *group) isShort() bool { return !g.shortSince.IsZero() }

// cannotLaunch holds for a group that has been short for so long that no other should wait for it.
func (g *group) cannotLaunch() bool { return g.isShort() && time.Since(g.shortSince) > launchTime }

// wasShortBefore holds for one that lacks an instance through no act of ours.
func (g *group) wasShortBefore() bool { return g.isShort() && !g.active }

// isLaunching holds for one that the roll has touched, and that can still be expected to make up for it.
func (g *group) isLaunching() bool { return g.active && !g.cannotLaunch() }

func (g *group) cannotGoOn() bool { return g.isSetAside || g.cannotLaunch() }

func (g *group) isWatched() bool {
	switch {
	case g.active, g.needsRead, g.waitsFor != "", g.fleet.by == byKarpenter:
		return true
	case !g.hasWork():
		return false
	}
	// Whether an instance may be detached depends on the health of the other targets.
	return g.LoadBalancers.Any()
}

// isDue reports whether a watched group must be read, given the age of the last read.
func (g *group) isDue(age time.Duration) bool {
	switch {
	case g.needsRead, g.fleet.hasUnknownNode:
		return true
	// The control plane is replaced a machine at a time, so nothing else hides this wait.
	case g.pollsAWS && g.fleet.ofServers:
		return true
	case g.pollsAWS:
		return age >= refreshSoon
	}
	return age >= refreshIdle
}

// readAgain has a group read before the next decision, after a write that may or may not have landed.
func (g *group) readAgain() {
	g.needsRead, g.counted, g.fleet.readAt = true, nil, g.fleet.readAt.Add(-refreshAtMost)
}

func (g *group) update(scaling model.ScalingGroup) {
	scaling.Template = g.Template
	before := g.running
	g.ScalingGroup, g.running, g.needsRead, g.pollsAWS = scaling, nil, false, false
	listed := make(map[*instance]bool, len(scaling.Instances))
	for _, read := range scaling.Instances {
		if m := g.instance(read.ID); !m.gone {
			m.update(read)
			listed[m], g.running = true, append(g.running, m)
		}
	}
	for _, m := range before {
		switch {
		case listed[m]:
		// EC2 can miss a new instance for a moment, so only an old one is given up for good.
		case !m.stale:
		case !scaling.LacksTag(m.ID):
			m.noteGone()
		// One that has left its group is somebody else's now, unless the roll has begun on it.
		case m.begun:
			m.State, g.running = model.Detached, append(g.running, m)
		}
	}
	if g.zoneSizes == nil {
		g.zoneSizes = map[string]int{}
		for _, member := range g.Members() {
			g.zoneSizes[member.Zone]++
		}
	}
	g.sort()
}

// sort files the instances anew, after a change to any of them.
func (g *group) sort() {
	g.running = slices.DeleteFunc(g.running, func(m *instance) bool { return m.gone })
	g.stale, g.draining, g.counted = nil, nil, nil
	if g.extra != nil && g.extra.gone {
		g.extra = nil
	}
	members := 0
	for _, m := range g.running {
		if m.countsAsMember() {
			members++
		}
		if m.stale && !m.isSetAside {
			g.stale = append(g.stale, m)
		}
		if m.drain != nil {
			g.draining = append(g.draining, m)
		}
	}
	if !g.byKops && slices.ContainsFunc(g.stale, (*instance).isSurged) {
		g.active = true
	}
	// Karpenter launches for pods, and not towards a size.
	if g.Karpenter {
		g.Desired = members
	}
	if members >= g.size() {
		g.shortSince = time.Time{}
	} else if !g.isShort() {
		g.shortSince = time.Now()
	}
}
