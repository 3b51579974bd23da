package roller

import (
	"cmp"
	"math"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// lookahead is how many of a group's nodes are compared for each one that is chosen.
const lookahead = 32

// surge launches as many replacements as may yet be in flight, so that they boot while others drain.
func surge(r *round, groups []*group) {
	if r.onlySurged {
		return
	}
	if r.inFlight >= r.allowance {
		return
	}
	var claims claimQueue
	for _, g := range groups {
		if surged := g.capacity().surged; surged < g.Surge {
			claims = claims.with(&claim{group: g, waiting: g.surgeable(), surged: surged})
		}
	}
	if len(claims) == 0 {
		return
	}
	for outgoing := outgoingDemand(r.fleet); r.inFlight < r.allowance && len(claims) > 0; {
		c := claims[len(claims)-1]
		i := pick(c.waiting, outgoing)
		if m := c.waiting[i]; surgeFor(r, m) {
			outgoing.Add(r.index, m.node())
			c.surged++
			r.inFlight++
		}
		c.waiting = slices.Delete(c.waiting, i, i+1)
		claims = claims[:len(claims)-1].with(c)
	}
}

// surgeFor has an instance's replacement launched, unless that would be in vain or must wait.
func surgeFor(r *round, m *instance) bool {
	if obstacle := drain.Irreplaceable(m.node(), r.index, r.Consent); obstacle != nil {
		r.setNodeAside(m, *obstacle)
		return false
	}
	if !m.isLastTarget() {
		m.leavesBalancers, r.detach = true, append(r.detach, m)
		return true
	}
	// A group is made larger for one instance at a time.
	if m.group.extra != nil || slices.ContainsFunc(r.grow, func(other *instance) bool { return other.group == m.group }) {
		return false
	}
	r.grow = append(r.grow, m)
	return true
}

// surgeOne is for the first wave, which does not count against the allowance.
func surgeOne(r *round, g *group) {
	if r.onlySurged {
		return
	}
	if waiting := g.surgeable(); len(waiting) > 0 {
		m := waiting[pick(waiting, workloads.Demand{})]
		m.isEarly = surgeFor(r, m)
	}
}

// claim is a group's call on what may be in flight.
type claim struct {
	group   *group
	waiting []*instance
	surged  int
	// need is in proportion to the work left, so that the groups finish together.
	need float64
}

// claimQueue has the neediest claim last.
type claimQueue []*claim

// with adds a claim, unless its group can surge no more.
func (q claimQueue) with(c *claim) claimQueue {
	if len(c.waiting) == 0 || c.surged >= c.group.Surge {
		return q
	}
	c.need = 0
	if slices.ContainsFunc(c.waiting, goesEarly) {
		c.need = float64(len(c.waiting)) / float64(c.surged+1)
	}
	place, _ := slices.BinarySearchFunc(q, c.need, func(other *claim, need float64) int { return cmp.Compare(other.need, need) })
	return slices.Insert(q, place, c)
}

func (g *group) surgeable() []*instance {
	switch {
	case g.needsRead:
		return nil
	case g.cannotGoOn():
		return nil
	// Detaching gains nothing in a group that lacks instances already.
	case g.wasShortBefore():
		return nil
	// A stale warm instance would be the replacement.
	case slices.ContainsFunc(g.stale, (*instance).isWarm):
		return nil
	}
	return model.Where(g.stale, canSurge)
}

func canSurge(m *instance) bool {
	// AWS detaches only an instance that is in service.
	return m.State == model.InService && !isOutgoing(m)
}

func isOutgoing(m *instance) bool { return m.isSurged() || m.drain != nil }

// outgoingDemand is that of every node that is surged or draining.
func outgoingDemand(f *fleet) workloads.Demand {
	outgoing := workloads.Demand{}
	for _, g := range f.groups {
		for _, m := range g.stale {
			if isOutgoing(m) {
				outgoing.Add(f.index, m.node())
			}
		}
	}
	return outgoing
}

// pick prefers a node that is of no use anyway, and then the one that shares least with the outgoing.
func pick(instances []*instance, outgoing workloads.Demand) int {
	if i := slices.IndexFunc(instances, isOfNoUse); i >= 0 {
		return i
	}
	best, least, compared := 0, math.Inf(1), 0
	for i, m := range instances {
		if m.goesLast() {
			continue
		}
		rounds := outgoing.Contention(m.fleet.index, m.node())
		if rounds == 0 {
			return i
		}
		if rounds < least {
			best, least = i, rounds
		}
		if compared++; compared == lookahead {
			break
		}
	}
	return best
}

func isOfNoUse(m *instance) bool {
	if !m.group.capacity().serving[m] {
		return true
	}
	if m.goesLast() {
		return false
	}
	// Its failing pod may be what uses up the budget that the other nodes wait for.
	if m.fleet.OutdatedAreBad && m.hasPod((*workloads.Pod).IsFailing) {
		return true
	}
	return m.node().IsCordoned()
}
