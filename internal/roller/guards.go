package roller

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

// A guard limits how many pods may be gone at once: a pod's PodDisruptionBudget or, if it has none, its workload.
type guard interface {
	// room is how many more ready pods may be evicted now, and slack how many when none is missing.
	room() int
	slack() int
	explain() string
}

// guardOf returns nil for a pod that can go at any time.
func (x *index) guardOf(p *pod) guard {
	if p.Pinned() || !p.Ready || p.lost || p.Terminating() {
		return nil
	}
	if b := x.budgetOf(p); b != nil {
		return b
	}
	if p.workload != nil {
		return p.workload
	}
	return nil
}

// heldBy returns the guard that keeps a pod from being evicted now, if one does.
func (x *index) heldBy(p *pod) guard {
	if g := x.guardOf(p); g != nil && g.room() <= 0 {
		return g
	}
	return nil
}

// setLost counts a pod as gone without waiting for the snapshot to say so, or takes that back.
func (x *index) setLost(p *pod, lost bool) {
	if p.lost == lost {
		return
	}
	step := 0
	if p.Ready && lost {
		step = 1
	} else if p.Ready {
		step = -1
	}
	if b := x.budgetOf(p); b != nil {
		b.spent = max(0, b.spent+step)
	}
	w := p.workload
	if w == nil {
		p.lost = lost
		return
	}
	w.tally(p, -1)
	p.lost, w.owed, w.presumed = lost, max(0, w.owed+step), false
	w.tally(p, 1)
}

// demand counts, for each guard, the ready pods that some nodes have yet to give up.
type demand map[guard]int

func (x *index) addDemand(d demand, node *model.Node) demand {
	if node == nil {
		return d
	}
	for _, p := range x.podsOn[node.Name] {
		if g := x.guardOf(p); g != nil {
			d[g]++
		}
	}
	return d
}

// contention says by how many rounds of evictions the others could hold up a node.
func (x *index) contention(node *model.Node, others demand) float64 {
	if node == nil {
		return 0
	}
	rounds := 0.0
	for _, p := range x.podsOn[node.Name] {
		if g := x.guardOf(p); others[g] > 0 && others[g] >= g.slack() {
			rounds = max(rounds, float64(others[g])/float64(g.slack()))
		}
	}
	return rounds
}

// wouldQueue reports whether a node's pods would have to wait behind those of the nodes that are draining.
// Such a node is better left in service, and its drain timeout left unspent.
func (x *index) wouldQueue(node *model.Node, draining demand) bool {
	for g, wanted := range x.addDemand(demand{}, node) {
		if draining[g] > 0 && draining[g]+wanted > g.room() {
			return true
		}
	}
	return false
}
