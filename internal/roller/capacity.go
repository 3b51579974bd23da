package roller

import (
	"cmp"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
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
	// surged leaves out those that are set aside or parked, and stuck is set if a member is set aside while cordoned.
	surged int
	stuck  bool
}

func (g *group) capacity() *capacity {
	if g.counted != nil {
		return g.counted
	}
	c := &capacity{serving: make(map[*instance]bool, len(g.running)), inZone: map[string]int{}, wanted: g.size()}
	members := 0
	for _, m := range g.running {
		switch {
		case m.countsAsMember():
			members++
			c.count(m)
		case !m.isSurged():
		// It has had its replacement, and that is no spare.
		case m.isSetAside:
		case m.isParked:
		case m.stale:
			c.surged++
			c.count(m)
		}
	}
	if members < g.size() {
		c.faults, c.arriving = append(c.faults, fmt.Sprintf("%s has %d of %d instances", g.Name, members, g.size())), true
	}
	g.counted = c
	return c
}

func (c *capacity) count(m *instance) {
	switch {
	case m.isSetAside && m.cordoned:
		c.countStuck(m)
		return
	case isOutOfService(m):
		return
	}
	fault := m.unready()
	if fault == "" {
		m.noteServing()
		c.serving[m] = true
		c.inZone[m.Zone]++
		return
	}
	c.faults = append(c.faults, fault)
	if !m.stale || m.mayYetJoin() {
		c.arriving = true
	}
}

func (c *capacity) countStuck(m *instance) {
	if m.wasDown {
		c.wanted--
	} else {
		c.stuck = true
	}
}

// isOutOfService holds for one that is being drained, and for a worker that was left half drained.
func isOutOfService(m *instance) bool {
	switch {
	case m.drain != nil:
		return true
	// An API server serves whether or not it is cordoned.
	case m.group.Role.ServesAPI():
		return false
	}
	return m.isHalfDrained() && m.node().Ready
}

func (c *capacity) remove(m *instance) {
	if c.serving[m] {
		delete(c.serving, m)
		c.inZone[m.Zone]--
	}
}

func (c *capacity) lack() string {
	return cmp.Or(model.Brief(c.faults), "maxUnavailable is used up by a node that was set aside")
}

// inFlight is how many replacements a group has under way. One that cannot go on leaves its share to the others.
func (g *group) inFlight() int {
	if g.cannotGoOn() {
		return len(g.draining)
	}
	c := g.capacity()
	return c.surged + min(g.Unavailable, max(0, c.wanted-len(c.serving)))
}

// isBelowStrength holds while the group has yet to make up for a node that has gone.
func (g *group) isBelowStrength() bool {
	c := g.capacity()
	return len(c.serving) < min(c.wanted, g.startSize)
}

// canSpare reports whether the group stays as strong as it must be without the instance.
func (g *group) canSpare(m *instance) bool {
	c := g.capacity()
	floor := c.wanted - g.Unavailable
	switch {
	case !c.serving[m]:
		// Its drain costs nothing. But if new nodes look no better, the fault may lie in what we can see.
		return !c.arriving || len(c.serving) >= floor
	case g.wasShortBefore():
		return false
	}
	return len(c.serving)-1 >= floor
}

// wouldBeLoweredBy holds if the drain takes the group below its size, and so is a replacement more. Any other has had its surge.
func (g *group) wouldBeLoweredBy(m *instance) bool {
	if g.Unavailable == 0 {
		return false
	}
	c := g.capacity()
	return c.serving[m] && len(c.serving) <= c.wanted
}

func (g *group) hasReplacementUnderWay() bool { return g.isDraining() || g.capacity().surged > 0 }

// mayRefillZone holds while the instance's zone would be left short, and AWS may yet launch there.
func (g *group) mayRefillZone(m *instance) bool {
	c := g.capacity()
	switch {
	case g.Surge == 0:
		return false
	case !c.arriving:
		return false
	case !c.serving[m]:
		return false
	}
	return c.inZone[m.Zone]-1 < max(1, g.zoneSizes[m.Zone])
}
