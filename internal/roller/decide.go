package roller

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// decision is the working state of one round.
type decision struct {
	*roll
	actions
	// load is how much of the budget is in use, and drains how many nodes are cordoned by us.
	load, drains int
	// queued is the demand of the nodes that are draining. It is counted when first needed.
	queued demand
}

func (r *roll) decide() actions {
	d := &decision{roll: r}
	for _, g := range r.groups {
		if g.active {
			d.load += g.load(d.capacity(g))
			d.drains += len(g.draining)
			for _, m := range g.draining {
				d.advance(g, m)
			}
		}
	}
	if r.failure != nil || !d.isHealthy() {
		return d.actions
	}
	// Every stale node is marked before any is drained, or pods would move to nodes that are yet to go.
	marked := d.prepare()
	for _, g := range r.groups {
		if marked && !g.outdated && (g.active || g.Surge == 0 && len(g.stale) > 0 && d.load < r.Budget) {
			d.admit(g)
		} else if !g.active {
			g.waitsFor = ""
		}
	}
	if r.failure == nil {
		d.surge()
	}
	return d.actions
}

func (d *decision) isHealthy() bool {
	missing := d.clusterFault()
	switch {
	case missing == "":
		d.unhealthySince = time.Time{}
		return true
	case d.unhealthySince.IsZero():
		d.unhealthySince = time.Now()
		d.Log.Info("Waiting for a healthy cluster: " + missing)
	case time.Since(d.unhealthySince) > d.ReadyTimeout:
		d.fail(fault.New(fault.Failed, "gave up after waiting %s for a healthy cluster: %s", d.ReadyTimeout, missing))
	}
	return false
}

// prepare marks stale nodes and empties warm pools of stale instances. It reports whether every node is marked.
func (d *decision) prepare() bool {
	for _, g := range d.groups {
		for _, m := range g.stale {
			if m.marked {
				continue
			}
			if node := d.index.byInstance[m.ID]; m.Phase == live.Warm {
				d.discard = append(d.discard, target{group: g, machine: m})
			} else if node != nil && !node.Marked && !node.Cordoned {
				d.mark = append(d.mark, target{g, m, node.Name})
			} else if node != nil {
				m.marked = true
			}
		}
	}
	return len(d.mark) == 0
}

// admit begins the drains that a group's capacity allows, and watches that it does not wait for ever.
func (d *decision) admit(g *group) {
	c := d.capacity(g)
	var waitsFor string
	admitted := false
	for _, m := range d.candidates(g) {
		node := d.index.byInstance[m.ID]
		takesBudget := g.Surge == 0 && !m.isDetached()
		switch {
		case d.drains >= d.Budget || takesBudget && d.load >= d.Budget:
		case !g.canSpare(c, m):
			waitsFor = model.Brief(c.faults)
		case node == nil && time.Since(m.Launched) < d.ReadyTimeout && m.isDetached():
			// It may be about to join, and to be given pods.
		case node != nil && d.index.hasZonalVolume(node) && !d.zoneCanSpare(g, c, m):
			waitsFor = fmt.Sprintf("the volumes on %s need another node of %s in %s", node.Name, g.Name, m.Zone)
		case node != nil && d.index.wouldQueue(node, d.queue()):
		default:
			d.begin(g, m, node)
			admitted = true
			if takesBudget {
				d.load++
			}
		}
	}
	if !admitted && len(g.draining) == 0 && c.detached == 0 {
		// A group that has more to detach can wait its turn. Any other must first be back at full strength.
		if g.active = g.active && len(c.serving) < g.desired && (g.Surge == 0 || len(g.detachable()) == 0); g.active {
			waitsFor = model.Brief(c.faults)
		}
	}
	d.watchWait(g, waitsFor, admitted)
}

// candidates are the machines that may be drained next, in the order in which they should be.
func (d *decision) candidates(g *group) []*machine {
	var begun, members, detached []*machine
	membersLeft := false
	for _, m := range g.stale {
		if m.Phase == live.Warm || m.drain != nil {
			continue
		}
		node := d.index.byInstance[m.ID]
		membersLeft = membersLeft || !m.isDetached()
		switch {
		case node != nil && node.Cordoned && node.Marked && (m.isDetached() || !g.ClassicBalancers):
			// An earlier process, or kops, was draining it.
			begun = append(begun, m)
		case m.isDetached():
			detached = append(detached, m)
		case g.InPlace && (node != nil || time.Since(m.Launched) >= d.ReadyTimeout):
			members = append(members, m)
		}
	}
	if g.InPlace && g.Surge > 0 && membersLeft {
		// The detached are the spare capacity on which the members are replaced, so they go last.
		detached = nil
	}
	return slices.Concat(begun, detached, members)
}

func (d *decision) queue() demand {
	if d.queued == nil {
		d.queued = demand{}
		for _, g := range d.groups {
			for _, m := range g.draining {
				d.index.addDemand(d.queued, d.index.byInstance[m.ID])
			}
		}
	}
	return d.queued
}

func (d *decision) begin(g *group, m *machine, node *live.Node) {
	d.index.addDemand(d.queue(), node)
	d.capacity(g).remove(m)
	d.drains++
	m.drain = &drain{since: time.Now()}
	g.draining, g.active = append(g.draining, m), true
	d.advance(g, m)
}

func (d *decision) watchWait(g *group, waitsFor string, progressed bool) {
	if g.waitsFor == "" || progressed || len(g.draining) > 0 {
		g.waitingSince = time.Now()
	}
	if g.waitsFor = waitsFor; waitsFor != "" && time.Since(g.waitingSince) > d.ReadyTimeout {
		d.fail(fault.New(fault.Failed, "gave up after waiting %s for replacements in %s: %s", d.ReadyTimeout, g.Name, waitsFor))
	}
}
