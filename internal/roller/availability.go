package roller

import (
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// A guard limits how many pods may be gone at once: a pod's budget or, if it has none, its workload.
type guard interface {
	// room is how many more ready pods may be evicted now, and slack how many when none is missing.
	room() int
	slack() int
	explain() string
}

// guardOf returns nil for a pod that can go at any time.
func (x *index) guardOf(p *pod) guard {
	if p.Pinned() || p.Finished {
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

// budget only saves asking in vain. It is the API server that enforces a PodDisruptionBudget.
type budget struct {
	*live.Budget
	name live.Name
	// spent counts our evictions since its status was last seen.
	spent int
}

func (b *budget) room() int  { return b.Allowed - b.spent }
func (b *budget) slack() int { return max(1, b.Slack) }
func (b *budget) explain() string {
	return fmt.Sprintf("the PodDisruptionBudget %s allows no disruption", b.name)
}

// workload counts the pods of one controller.
type workload struct {
	owner live.Owner
	// spec is nil for a controller that we do not watch, such as an operator's.
	spec        *live.Workload
	pods, ready int
	// broken counts unready pods that are older than the upgrade, and so not of our making.
	broken int
	// inherited counts the broken pods that we evicted, whose successors may be just as broken.
	inherited int
}

func (x *index) tally(p *pod, sign int) {
	w := p.workload
	w.pods += sign
	switch {
	case p.leaving():
	case p.Ready:
		w.ready += sign
	case p.Created.Before(x.since):
		w.broken += sign
	}
}

// missing is how many replicas may be down because of us, in this process or in an earlier one.
func (w *workload) missing() int {
	wanted := w.pods
	if w.spec != nil {
		wanted = w.spec.Replicas
	}
	down := max(0, wanted-w.ready-w.broken)
	w.inherited = min(w.inherited, down)
	return down - w.inherited
}

func (w *workload) room() int { return w.slack() - w.missing() }

func (w *workload) slack() int {
	if w.spec == nil {
		return 1
	}
	return w.spec.MaxUnavailable
}

func (w *workload) explain() string {
	return fmt.Sprintf("%s has no budget, and is already short of %d of its replicas", w.owner, w.missing())
}

// heldBy returns the guard that keeps a pod from being evicted now, if one does.
func (x *index) heldBy(p *pod) guard {
	if g := x.guardOf(p); g != nil && p.Ready && !p.leaving() && g.room() <= 0 {
		return g
	}
	return nil
}

// setLost counts a pod as gone without waiting for the feed to say so, or takes that back.
func (x *index) setLost(p *pod, lost bool) {
	if p.lost == lost {
		return
	}
	step := 1
	if !lost {
		step = -1
	}
	if b := x.budgetOf(p); b != nil && p.Ready {
		b.spent = max(0, b.spent+step)
	}
	if p.workload == nil {
		p.lost = lost
		return
	}
	if !p.Ready && p.Created.Before(x.since) {
		p.workload.inherited = max(0, p.workload.inherited+step)
	}
	x.tally(p, -1)
	p.lost = lost
	x.tally(p, 1)
}

// demand counts, for each guard, the ready pods that some nodes have yet to give up.
type demand map[guard]int

func (x *index) addDemand(d demand, node *live.Node) demand {
	if node == nil {
		return d
	}
	for _, p := range x.podsOn[node.Name] {
		if g := x.guardOf(p); g != nil && p.Ready && !p.leaving() {
			d[g]++
		}
	}
	return d
}

// contention says by how many rounds of evictions the others could hold up a node.
func (x *index) contention(node *live.Node, others demand) float64 {
	if node == nil {
		return 0
	}
	rounds := 0.0
	for _, p := range x.podsOn[node.Name] {
		if g := x.guardOf(p); g != nil && others[g] >= g.slack() {
			rounds = max(rounds, float64(others[g])/float64(g.slack()))
		}
	}
	return rounds
}

// wouldQueue reports whether a node's pods would have to wait behind those of the nodes that are draining.
// Such a node is better left in service, and its drain timeout left unspent.
func (x *index) wouldQueue(node *live.Node, draining demand) bool {
	for g, wanted := range x.addDemand(demand{}, node) {
		if draining[g] > 0 && draining[g]+wanted > g.room() {
			return true
		}
	}
	return false
}
