package roller

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// lookahead is how many of a group's nodes are compared for each one that is chosen.
const lookahead = 32

// surge spends what is left of the budget on detaching instances, so that their replacements boot while others drain.
func (d *decision) surge() {
	var outgoing demand
	waiting, chosen := map[*group][]*machine{}, map[*group]int{}
	for ; d.load < d.Budget; d.load++ {
		g := d.neediest(waiting, chosen)
		if g == nil {
			return
		}
		if outgoing == nil {
			outgoing = d.outgoing()
		}
		i := d.leastContended(g, waiting[g], outgoing)
		m := waiting[g][i]
		waiting[g] = slices.Delete(waiting[g], i, i+1)
		d.index.addDemand(outgoing, d.index.byInstance[m.ID])
		chosen[g]++
		d.detach = append(d.detach, target{group: g, machine: m})
	}
}

// neediest shares the budget out in proportion to the work left, so that the groups finish together.
func (d *decision) neediest(waiting map[*group][]*machine, chosen map[*group]int) *group {
	var best *group
	bestShare := 0.0
	for _, g := range d.groups {
		if _, listed := waiting[g]; !listed {
			waiting[g] = g.detachable()
		}
		if len(waiting[g]) == 0 {
			continue
		}
		detached := d.capacity(g).detached + chosen[g]
		if share := float64(len(waiting[g])) / float64(detached+1); detached < g.Surge && share > bestShare {
			best, bestShare = g, share
		}
	}
	return best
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
