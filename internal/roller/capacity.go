package roller

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// capacity is what a group can carry right now.
type capacity struct {
	// serving has the machines that run pods and are not being drained.
	serving map[*machine]bool
	inZone  map[string]int
	// faults says what is wrong with the others, and arriving is set if any of those is new.
	faults   []string
	arriving bool
	members  int
	detached int
}

func (r *roll) capacity(g *group) *capacity {
	if g.counted == nil {
		g.counted = r.count(g)
	}
	return g.counted
}

func (r *roll) count(g *group) *capacity {
	c := &capacity{serving: make(map[*machine]bool, len(g.machines)), inZone: map[string]int{}}
	for _, m := range g.machines {
		switch {
		case m.Phase == live.Warm || m.Phase == live.Standby && !m.isDetached():
			continue
		case m.isDetached() && !m.stale:
			// Someone else is about to remove it.
			continue
		case m.isDetached():
			c.detached++
		default:
			c.members++
		}
		if m.drain != nil {
			continue
		}
		if fault := r.machineFault(m); fault != "" {
			c.faults, c.arriving = append(c.faults, fault), c.arriving || !m.stale
			g.awaitsAWS = g.awaitsAWS || m.Phase == live.Launching && r.index.byInstance[m.ID] != nil
			continue
		}
		c.serving[m] = true
		c.inZone[m.Zone]++
	}
	if c.members < g.desired {
		c.faults, c.arriving = append(c.faults, fmt.Sprintf("%s has %d of %d instances", g.Name, c.members, g.desired)), true
	}
	return c
}

func (c *capacity) remove(m *machine) {
	if c.serving[m] {
		delete(c.serving, m)
		c.inZone[m.Zone]--
	}
}

// load is how much of the budget a group is using.
func (g *group) load(c *capacity) int {
	if g.Surge == 0 {
		return c.detached + min(g.Unavailable, max(0, g.desired-len(c.serving)))
	}
	return c.detached
}

// canSpare reports whether the group stays as strong as it must be without the machine.
func (g *group) canSpare(c *capacity, m *machine) bool {
	left := len(c.serving)
	if c.serving[m] {
		left--
	}
	return left >= g.desired-g.Unavailable
}

// zoneCanSpare reports whether pods that are tied to the machine's zone have somewhere to go.
func (r *roll) zoneCanSpare(g *group, c *capacity, m *machine) bool {
	left := c.inZone[m.Zone]
	if c.serving[m] {
		left--
	}
	if left > 0 && left >= g.zoneSizes[m.Zone] || g.Surge == 0 {
		return true
	}
	// AWS chooses the zone. Once it has launched all that it will, any node left in this one has to do.
	return !c.arriving && slices.ContainsFunc(g.machines, func(other *machine) bool {
		return other != m && other.Zone == m.Zone && c.serving[other] && !r.index.byInstance[other.ID].Cordoned
	})
}
