package roller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// admit begins the drains that a group's capacity allows, and watches that it does not wait for ever.
func (d *decision) admit(g *group) {
	c := d.capacity(g)
	var waitsFor string
	admitted := false
	for _, m := range d.candidates(g) {
		// Only a drain that takes the group below its size is a replacement more. Any other has had its surge.
		lowers := c.serving[m] && len(c.serving) <= c.wanted && g.Unavailable > 0
		if d.drains >= d.maxInFlight || len(g.draining) >= g.AtOnce() || d.drains+d.halfDrained >= d.maxInFlight && !d.isHalfDrained(m) {
			continue
		}
		if lowers && (d.inFlight >= d.maxInFlight || g.Surge > 0 && c.detached == 0) {
			if c.detached > 0 {
				waitsFor = cmp.Or(waitsFor, c.lack())
			}
			continue
		}
		reason, ready := d.mayDrain(c, m)
		waitsFor = cmp.Or(reason, waitsFor)
		if !ready {
			continue
		}
		d.beginDrain(m)
		admitted = true
		if lowers {
			d.inFlight++
		}
	}
	if !admitted && !g.isDraining() && c.detached == 0 {
		// A group that has more to detach can wait its turn. Any other must first be back at full strength.
		g.active = g.active && len(c.serving) < min(c.wanted, g.startSize) && (g.Surge == 0 || len(g.stale) == 0)
		if g.active || len(g.stale) > 0 && c.arriving {
			waitsFor = c.lack()
		}
	}
	d.watchWait(g, waitsFor, admitted)
}

// mayDrain gives a reason only for a wait that could last.
func (d *decision) mayDrain(c *capacity, m *instance) (reason string, ready bool) {
	node := d.nodeOf(m)
	switch {
	case node == nil && d.mayYetJoin(m), !m.group.canSpare(c, m):
		return c.lack(), false
	case node != nil && d.index.hasZonalVolume(node) && !d.zoneCanSpare(c, m):
		return fmt.Sprintf("the volumes on %s need another worker in %s", node.Name, m.Zone), false
	}
	return "", node == nil || !d.index.wouldQueue(node, d.queue())
}

func (c *capacity) lack() string {
	return cmp.Or(model.Brief(c.faults), "maxUnavailable is used up by a node that was set aside")
}

// candidates are the instances that may be drained next, in the order in which they should be.
func (d *decision) candidates(g *group) []*instance {
	var begun, down, members, detached []*instance
	c, membersLeft := d.capacity(g), false
	for _, m := range g.stale {
		if m.State == model.Warmed || m.drain != nil || d.onlyDetached && (g.InPlace || !m.isDetached()) {
			continue
		}
		membersLeft = membersLeft || !m.isDetached()
		switch {
		case d.isHalfDrained(m):
			begun = append(begun, m)
		// That includes an instance in Standby, which AWS warns against detaching.
		case !c.serving[m] && m.State != model.Pending:
			down = append(down, m)
		case m.isDetached():
			detached = append(detached, m)
		case g.InPlace:
			members = append(members, m)
		}
	}
	if g.InPlace && g.Surge > 0 && membersLeft {
		// The detached are the spare capacity on which the members are replaced, so they go last.
		detached = nil
	}
	members = slices.Concat(model.Where(members, func(m *instance) bool { return !d.goesLast(m) }), model.Where(members, d.goesLast))
	return slices.Concat(begun, down, detached, members)
}

// isHalfDrained holds for a node that an earlier process, or kops, was draining.
func (r *roll) isHalfDrained(m *instance) bool {
	node := r.nodeOf(m)
	return m.drain == nil && node != nil && node.Draining
}

// resumeDrains takes up those nodes, and begins nothing else.
func (d *decision) resumeDrains() {
	for _, g := range d.groupsInTurn() {
		i := slices.IndexFunc(g.stale, d.isHalfDrained)
		if i >= 0 && !g.isDraining() && d.drains < d.maxInFlight {
			d.beginDrain(g.stale[i])
		}
	}
}

// drainNext begins one drain in a group, whatever else is in flight.
func (d *decision) drainNext(g *group) {
	c := d.capacity(g)
	for _, m := range d.candidates(g) {
		if _, ready := d.mayDrain(c, m); ready {
			d.beginDrain(m)
			return
		}
	}
	if c.stuck {
		d.setGroupAside(g, c.lack())
	}
}

func (d *decision) queue() demand {
	if d.queued == nil {
		d.queued = demand{}
		for _, g := range d.groups {
			for _, m := range g.draining {
				d.index.addDemand(d.queued, d.nodeOf(m))
			}
		}
	}
	return d.queued
}

func (d *decision) beginDrain(m *instance) {
	g, c, node := m.group, d.capacity(m.group), d.nodeOf(m)
	d.index.addDemand(d.queue(), node)
	m.wasDown = node == nil || !node.Ready
	c.remove(m)
	d.drains++
	m.drain = newDrain(d.firstStage())
	m.drain.resumed = node != nil && node.Draining
	g.draining, g.active = append(g.draining, m), true
	if m.drain.stage == cordoning {
		d.noteBegun(m)
	}
	d.advance(m)
}

func (d *decision) watchWait(g *group, waitsFor string, progressed bool) {
	if g.waitsFor == "" || progressed || g.isDraining() {
		g.waitingSince = time.Now()
	}
	g.waitsFor = waitsFor
	switch c := d.capacity(g); {
	case waitsFor == "" || g.isDraining():
	case c.stuck && !c.arriving:
		d.setGroupAside(g, waitsFor)
	case time.Since(g.waitingSince) > d.readyTimeout():
		d.setGroupAside(g, gaveUp("replacements in "+g.Name, d.readyTimeout(), waitsFor).Error())
	}
}
