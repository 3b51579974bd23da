package roller

import (
	"cmp"
	"math"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// lookahead is how many of a group's nodes are compared for each one that is chosen.
const lookahead = 32

// surge detaches as many instances as may yet be in flight, so that their replacements boot while others drain.
func (d *decision) surge(groups []*group) {
	if d.inFlight >= d.maxInFlight || d.onlyDetached {
		return
	}
	var claims claimQueue
	for _, g := range groups {
		if detached := d.capacity(g).detached; g.strategy == byDrain && detached < g.Surge {
			claims = claims.with(&claim{group: g, waiting: g.detachable(), detached: detached}, d.goesLast)
		}
	}
	if len(claims) == 0 {
		return
	}
	for outgoing := d.outgoing(); d.inFlight < d.maxInFlight && len(claims) > 0; d.inFlight++ {
		c := claims[len(claims)-1]
		i := d.pick(c.group, c.waiting, outgoing)
		d.index.addDemand(outgoing, d.nodeOf(c.waiting[i]))
		d.detach = append(d.detach, c.waiting[i])
		c.waiting, c.detached = slices.Delete(c.waiting, i, i+1), c.detached+1
		claims = claims[:len(claims)-1].with(c, d.goesLast)
	}
}

// claim is a group's call on what may be in flight.
type claim struct {
	group    *group
	waiting  []*instance
	detached int
	// need is in proportion to the work left, so that the groups finish together.
	need float64
}

// claimQueue has the neediest claim last.
type claimQueue []*claim

// with adds a claim, unless its group can detach no more.
func (q claimQueue) with(c *claim, goesLast func(*instance) bool) claimQueue {
	if len(c.waiting) == 0 || c.detached >= c.group.Surge {
		return q
	}
	c.need = 0
	if slices.ContainsFunc(c.waiting, func(m *instance) bool { return !goesLast(m) }) {
		c.need = float64(len(c.waiting)) / float64(c.detached+1)
	}
	place, _ := slices.BinarySearchFunc(q, c.need, func(other *claim, need float64) int { return cmp.Compare(other.need, need) })
	return slices.Insert(q, place, c)
}

func (g *group) detachable() []*instance {
	// Detaching gains nothing in a group that lacks instances already.
	isShort := g.cannotLaunch() || !g.shortSince.IsZero() && !g.active
	if g.needsRead || g.isSetAside || isShort || slices.ContainsFunc(g.stale, func(m *instance) bool { return m.State == model.Warmed }) {
		return nil
	}
	// AWS detaches only an instance that is in service.
	return model.Where(g.stale, func(m *instance) bool { return m.State == model.InService && !m.detached && m.drain == nil })
}

// outgoing is the demand of every node that is detached or draining.
func (d *decision) outgoing() demand {
	outgoing := demand{}
	for _, g := range d.groups {
		for _, m := range g.stale {
			if m.isDetached() || m.drain != nil {
				d.index.addDemand(outgoing, d.nodeOf(m))
			}
		}
	}
	return outgoing
}

// pick prefers a node that is of no use anyway, and then the one that shares least with the outgoing.
func (d *decision) pick(g *group, instances []*instance, outgoing demand) int {
	serving := d.capacity(g).serving
	isOfNoUse := func(m *instance) bool {
		node := d.nodeOf(m)
		return !serving[m] || node != nil && node.Cordoned && !d.goesLast(m)
	}
	if i := slices.IndexFunc(instances, isOfNoUse); i >= 0 {
		return i
	}
	best, least, compared := 0, math.Inf(1), 0
	for i, m := range instances {
		if least == 0 || compared == lookahead {
			break
		}
		if d.goesLast(m) {
			continue
		}
		compared++
		if rounds := d.index.contention(d.nodeOf(m), outgoing); rounds < least {
			best, least = i, rounds
		}
	}
	return best
}
