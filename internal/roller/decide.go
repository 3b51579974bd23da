package roller

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// decision is the working state of one round.
type decision struct {
	*roll
	actions
	// inFlight counts the replacements under way, and drains the nodes that we are draining.
	inFlight, drains int
	// halfDrained counts the nodes that an earlier process left cordoned, which have first call on a drain.
	halfDrained int
	// queued is the demand of the nodes that are draining. It is counted when first needed.
	queued demand
}

func (r *roll) decide() actions {
	d := &decision{roll: r}
	for _, g := range r.groups {
		if g.active {
			d.inFlight += g.inFlight(d.capacity(g))
		}
		d.drains += len(g.draining)
		for _, m := range g.draining {
			d.advance(m)
		}
	}
	r.index.changed = map[string]bool{}
	switch {
	case r.failure != nil || r.kops != nil || r.ofServers && d.drains > 0:
	case r.closed == nil:
		d.begin()
	default:
		for _, g := range r.groups {
			g.waitingSince = time.Now()
		}
		if r.closed.meanwhile != nil {
			r.closed.meanwhile(d)
		}
	}
	return d.actions
}

// decideWithoutAPI ends the drains that have no more need of it.
func (r *roll) decideWithoutAPI() (a actions) {
	for _, g := range r.groups {
		a.terminate = append(a.terminate, model.Where(g.draining, func(m *instance) bool { return m.drain.stage == emptied })...)
	}
	return a
}

// prepareGroups taints every stale node before any is drained, or pods would move to nodes that are yet to go.
func (d *decision) prepareGroups() {
	for _, g := range d.groups {
		if g.strategy == byDrain && g.hasWork() {
			d.leaveBlocked(g)
			d.discardWarm(g)
			d.taintStale(g)
			if !g.cannotLaunch() {
				d.halfDrained += len(model.Where(g.stale, d.isHalfDrained))
			}
		}
	}
}

func (d *decision) begin() {
	d.prepareGroups()
	groups := d.groupsInTurn()
	for _, g := range groups {
		switch {
		case g.needsRead:
		case g.strategy == byKops:
			d.leaveToKops(g)
		case len(d.taint) == 0:
			d.admit(g)
		}
	}
	if d.failure == nil {
		d.surge(groups)
	}
}

// groupsInTurn returns those that may begin something. Of the control plane that is one: any that is half done goes first.
func (r *roll) groupsInTurn() []*group {
	groups := model.Where(r.groups, (*group).hasWork)
	if !r.ofServers && !r.byKops() {
		return groups
	}
	if r.ofServers {
		// The control plane's gate has seen each group at full strength.
		for _, g := range groups {
			g.active = g.active && len(g.stale) > 0
		}
		groups = model.Where(groups, (*group).hasWork)
	}
	isBegun := func(g *group) bool { return slices.ContainsFunc(g.stale, func(m *instance) bool { return m.begun }) }
	groups = append(model.Where(groups, isBegun), slices.DeleteFunc(groups, isBegun)...)
	if r.ofServers {
		return groups[:min(1, len(groups))]
	}
	return groups
}

// discardWarm empties a warm pool of stale instances, which would otherwise be the first replacements.
func (d *decision) discardWarm(g *group) {
	d.terminate = append(d.terminate, model.Where(g.stale, func(m *instance) bool { return m.State == model.Warmed })...)
}

func (d *decision) taintStale(g *group) {
	for _, m := range g.stale {
		if m.tainted {
			continue
		}
		node := d.nodeOf(m)
		m.tainted = node != nil && (node.Tainted || node.Cordoned)
		if node != nil && !m.tainted {
			d.taint = append(d.taint, m)
		}
	}
}
