package roller

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// capacity is what a group can carry right now.
type capacity struct {
	// serving has the instances that run pods and are not being drained.
	serving map[*instance]bool
	inZone  map[string]int
	// wanted is the group's size, less the members that were down already and have been set aside.
	wanted int
	// faults says what is wrong with the others, and arriving is set if any of those is new.
	faults   []string
	arriving bool
	// detached leaves out those that are set aside, and stuck is set if a member is.
	detached int
	stuck    bool
}

func (r *roll) capacity(g *group) *capacity {
	if g.counted == nil {
		g.counted = r.count(g)
	}
	return g.counted
}

func (r *roll) count(g *group) *capacity {
	c := &capacity{serving: make(map[*instance]bool, len(g.running)), inZone: map[string]int{}, wanted: g.Desired}
	members := 0
	for _, m := range g.running {
		switch {
		case m.isDetached() && m.stale && !m.isSetAside:
			c.detached++
		case m.isDetached() && !m.stale || !m.isDetached() && !m.IsMember():
			// Someone else is about to remove it, or it is in the warm pool or in Standby.
			continue
		case !m.isDetached():
			members++
		}
		r.countInstance(c, m)
	}
	if members < g.Desired {
		c.faults, c.arriving = append(c.faults, fmt.Sprintf("%s has %d of %d instances", g.Name, members, g.Desired)), true
	}
	return c
}

func (r *roll) countInstance(c *capacity, m *instance) {
	node := r.nodeOf(m)
	switch {
	case m.isSetAside && m.cordoned && !m.isDetached() && m.wasDown:
		c.wanted--
	case m.isSetAside && m.cordoned:
		c.stuck = c.stuck || !m.isDetached()
	case m.drain != nil || m.stale && node != nil && node.Draining && node.Ready && !m.group.Role.ServesAPI():
	default:
		if fault := r.unready(m); fault != "" {
			c.faults, c.arriving = append(c.faults, fault), c.arriving || !m.stale || r.mayYetJoin(m)
			return
		}
		r.noteServing(m)
		c.serving[m] = true
		c.inZone[m.Zone]++
	}
}

func (c *capacity) remove(m *instance) {
	if c.serving[m] {
		delete(c.serving, m)
		c.inZone[m.Zone]--
	}
}

// outdateCapacity has each group counted again that a delta, which has yet to be applied, may change.
func (r *roll) outdateCapacity(delta snapshot.Delta) {
	touch := func(node *model.Node) {
		if m := r.instanceOf(node); m != nil {
			m.group.counted = nil
		}
	}
	for name, node := range delta.Nodes {
		touch(node)
		touch(r.index.nodes[name])
	}
	for uid, state := range delta.Pods {
		if was := r.index.pods[uid]; state == nil && was != nil {
			state = was.Pod
		}
		if state != nil && state.Pinned() {
			touch(r.index.nodes[state.Node])
		}
	}
	for i := 0; i < len(r.groups) && len(delta.DaemonSets) > 0; i++ {
		r.groups[i].counted = nil
	}
}

// inFlight is how many replacements a group has under way. One that cannot go on leaves its share to the others.
func (g *group) inFlight(c *capacity) int {
	if g.isSetAside || g.cannotLaunch() {
		return len(g.draining)
	}
	return c.detached + min(g.Unavailable, max(0, c.wanted-len(c.serving)))
}

// canSpare reports whether the group stays as strong as it must be without the instance.
func (g *group) canSpare(c *capacity, m *instance) bool {
	floor := c.wanted - g.Unavailable
	if !c.serving[m] {
		// Its drain costs nothing. But if new nodes look no better, the fault may lie in what we can see.
		return !c.arriving || len(c.serving) >= floor
	}
	return len(c.serving)-1 >= floor && (g.active || g.shortSince.IsZero())
}

// zoneCanSpare reports whether pods that are tied to the instance's zone have somewhere to go.
func (r *roll) zoneCanSpare(c *capacity, m *instance) bool {
	g := m.group
	if left := c.inZone[m.Zone] - 1; !c.serving[m] || g.Surge == 0 || left > 0 && left >= g.zoneSizes[m.Zone] {
		return true
	}
	// AWS chooses the zone. Once it has launched all that it will, any worker left in this one has to do.
	isSpare := func(other *instance) bool {
		return other != m && other.Zone == m.Zone && r.capacity(other.group).serving[other] && !r.nodeOf(other).Cordoned
	}
	return !c.arriving && slices.ContainsFunc(r.groups, func(g *group) bool { return slices.ContainsFunc(g.running, isSpare) })
}
