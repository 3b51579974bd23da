package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// AWS has no watch. A group with work in flight is read when a Node comes or goes, and otherwise at these intervals.
const (
	refreshAtMost = time.Second
	// refreshSoon applies while only AWS can end a wait.
	refreshSoon = 3 * time.Second
	refreshIdle = 15 * time.Second
	// launchTime is how long a group may lack an instance before it is taken to be unable to launch one.
	launchTime = 2 * time.Minute
)

// A strategy says who replaces a group's instances.
type strategy int

const (
	// byDrain is the engine's own: with a surge or in place, as the group's Limits say.
	byDrain strategy = iota
	byKops
	byKarpenter
)

// group is a roll's working state for one instance group.
type group struct {
	// GroupView has the latest read of the ScalingGroup.
	model.GroupView
	Limits
	strategy strategy
	hooks    []string
	oldFaults

	// known has every instance seen, and running those that AWS lists and that we have not ended.
	known   map[string]*instance
	running []*instance
	// stale has the instances left to replace, and draining those of them whose drain has begun.
	stale, draining []*instance
	// counted is its capacity, until that may have changed.
	counted *capacity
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
}

// instance is a roll's working state for one EC2 instance.
type instance struct {
	model.Instance
	group *group
	// node is the name of its Node, from when it first has one.
	node string
	// stale instances are to be replaced. Those that are not also outdated run what their group launches.
	stale, outdated bool
	// started is set once a new node has been seen with all that it must run, and registered once its load balancers use it.
	started, registered bool
	// These remember our own writes, which reads may not show at once.
	tainted, detached, cordoned, gone bool
	begun                             bool
	drain                             *drain
	// launchSeenAt is set from when a new instance is first listed until it serves.
	launchSeenAt time.Time
	// wasDown is set if it carried no pods anyway when its drain began.
	wasDown    bool
	isSetAside bool
	// keptBecause is why it is not terminated although it can never join.
	keptBecause string
}

func (m *instance) isDetached() bool { return m.detached || m.State == model.Detached }

func (m *instance) String() string { return cmp.Or(m.node, m.ID) + " of " + m.group.Name }

func (g *group) instance(id string) *instance {
	if g.known[id] == nil {
		g.known[id] = &instance{group: g}
	}
	return g.known[id]
}

func (g *group) isDraining() bool { return len(g.draining) > 0 }

func (g *group) hasWork() bool {
	return g.strategy != byKarpenter && !g.isSetAside && (len(g.stale) > 0 || g.active)
}

// cannotLaunch holds for a group that has been short for so long that no other should wait for it.
func (g *group) cannotLaunch() bool {
	return !g.shortSince.IsZero() && time.Since(g.shortSince) > launchTime
}

// refresh reads the groups that need it, in one batch.
func (r *roll) refresh(ctx context.Context) (bool, error) {
	age := time.Since(r.readAt)
	isWatched := func(g *group) bool {
		return g.active || g.needsRead || g.waitsFor != "" || g.strategy == byKarpenter || r.closed != nil && r.closed.watchesAWS
	}
	isDue := func(g *group) bool {
		return isWatched(g) && (age >= refreshIdle || age >= refreshSoon && g.pollsAWS || age >= refreshAtMost && (g.needsRead || r.hasUnknownNode))
	}
	if r.readAt.IsZero() || !slices.ContainsFunc(r.groups, isDue) {
		return false, nil
	}
	groups := model.Where(r.groups, isWatched)
	names := make([]model.Group, len(groups))
	for i, g := range groups {
		names[i] = g.Group
	}
	found, err := r.Cloud.Instances(ctx, names)
	if err != nil {
		return false, err
	}
	for _, g := range groups {
		scaling, exists := found[g.Name]
		if !exists && len(g.stale) > 0 {
			return false, fmt.Errorf("the Auto Scaling group of %s is gone", g.Name)
		}
		r.update(g, scaling)
		if err := r.readTargets(ctx, g); err != nil {
			return false, err
		}
	}
	r.readAt, r.hasUnknownNode = time.Now(), false
	return true, nil
}

func (r *roll) update(g *group, scaling model.ScalingGroup) {
	scaling.Template = g.Template
	before := g.running
	g.ScalingGroup, g.running, g.needsRead, g.pollsAWS = scaling, nil, false, false
	listed := make(map[*instance]bool, len(scaling.Instances))
	for _, read := range scaling.Instances {
		m := g.instance(read.ID)
		if m.gone {
			continue
		}
		if m.ID == "" && !r.readAt.IsZero() && read.IsMember() && r.index.byInstance[read.ID] == nil {
			m.launchSeenAt = time.Now()
			g.booting++
		}
		m.Instance, listed[m] = read, true
		g.running, r.instances[m.ID] = append(g.running, m), m
		if node := r.nodeOf(m); node != nil {
			r.noteNode(node, node)
		}
		if m.isDetached() {
			r.noteBegun(m)
		}
	}
	for _, m := range before {
		// EC2 can miss a new instance for a moment, so only an old one is given up for good.
		if !listed[m] && m.stale {
			r.noteGone(m)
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
	members := 0
	for _, m := range g.running {
		if m.IsMember() && !m.detached {
			members++
		}
		if m.stale && !m.isSetAside {
			g.stale = append(g.stale, m)
			g.active = g.active || m.isDetached() && g.strategy == byDrain
		}
		if m.drain != nil {
			g.draining = append(g.draining, m)
		}
	}
	// Karpenter launches for pods, and not towards a size.
	if g.Karpenter {
		g.Desired = members
	}
	if members >= g.Desired {
		g.shortSince = time.Time{}
	} else if g.shortSince.IsZero() {
		g.shortSince = time.Now()
	}
}
