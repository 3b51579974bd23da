package roller

import (
	"cmp"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// lookahead is how many of a group's nodes are compared for each one that is chosen.
const lookahead = 32

// surge spends what is left of the budget on detaching instances, so that their replacements boot while others drain.
func (d *decision) surge() {
	if d.load >= d.Budget {
		return
	}
	var claims claimQueue
	for _, g := range d.groups {
		if waiting := g.detachable(); len(waiting) > 0 {
			claims = claims.with(&claim{group: g, waiting: waiting, detached: d.capacity(g).detached})
		}
	}
	if len(claims) == 0 {
		return
	}
	for outgoing := d.outgoing(); d.load < d.Budget && len(claims) > 0; d.load++ {
		c := claims[len(claims)-1]
		i := d.leastContended(c.group, c.waiting, outgoing)
		d.index.addDemand(outgoing, d.index.byInstance[c.waiting[i].ID])
		d.detach = append(d.detach, target{group: c.group, machine: c.waiting[i]})
		c.waiting, c.detached = slices.Delete(c.waiting, i, i+1), c.detached+1
		claims = claims[:len(claims)-1].with(c)
	}
}

// claim is a group's call on the budget.
type claim struct {
	group    *group
	waiting  []*machine
	detached int
}

// need shares the budget out in proportion to the work left, so that the groups finish together.
func (c *claim) need() float64 { return float64(len(c.waiting)) / float64(c.detached+1) }

// claimQueue has the neediest claim last.
type claimQueue []*claim

// with adds a claim, unless its group can detach no more.
func (q claimQueue) with(c *claim) claimQueue {
	if len(c.waiting) == 0 || c.detached >= c.group.Surge {
		return q
	}
	place, _ := slices.BinarySearchFunc(q, c.need(), func(other *claim, need float64) int { return cmp.Compare(other.need(), need) })
	return slices.Insert(q, place, c)
}

func (g *group) detachable() []*machine {
	// A stale instance in the warm pool would be the first replacement.
	if g.outdated || slices.ContainsFunc(g.stale, func(m *machine) bool { return m.Phase == live.Warm }) {
		return nil
	}
	var machines []*machine
	for _, m := range g.stale {
		if m.Phase == live.Launching {
			// AWS cannot detach it yet.
			g.active, g.awaitsAWS = true, true
		} else if !m.isDetached() && m.drain == nil {
			machines = append(machines, m)
		}
	}
	return machines
}

// outgoing is the demand of every node that is detached or draining.
func (d *decision) outgoing() demand {
	outgoing := demand{}
	for _, g := range d.groups {
		for _, m := range g.stale {
			if m.isDetached() || m.drain != nil {
				d.index.addDemand(outgoing, d.index.byInstance[m.ID])
			}
		}
	}
	return outgoing
}

// leastContended prefers a node that is of no use anyway, and then the one that shares least with the outgoing.
func (d *decision) leastContended(g *group, machines []*machine, outgoing demand) int {
	serving := d.capacity(g).serving
	if i := slices.IndexFunc(machines, func(m *machine) bool { return !serving[m] || d.index.byInstance[m.ID].Cordoned }); i >= 0 {
		return i
	}
	best, least := 0, -1.0
	for i, m := range machines[:min(lookahead, len(machines))] {
		if rounds := d.index.contention(d.index.byInstance[m.ID], outgoing); least < 0 || rounds < least {
			best, least = i, rounds
		}
		if least == 0 {
			break
		}
	}
	return best
}
