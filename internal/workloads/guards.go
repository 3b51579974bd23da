package workloads

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// A Guard limits how many pods may be gone at once: a pod's PodDisruptionBudget or, if it has none, its Workload.
type Guard interface {
	// Room is how many more ready pods may be evicted now, and Slack how many when none is missing.
	Room() int
	Slack() int
	Explain() string
}

// GuardOf returns nil for a pod whose eviction takes no ready replica.
func (x *Index) GuardOf(p *Pod) Guard {
	if p.Pinned() {
		return nil
	}
	if !p.isServing() {
		return nil
	}
	if b := x.BudgetOf(p); b != nil {
		return b
	}
	if p.Workload != nil {
		return p.Workload
	}
	return nil
}

func (p *Pod) isServing() bool { return p.Ready && !p.isLeaving() }
func (p *Pod) isLeaving() bool { return p.going || p.Terminating() }

// HeldBy returns what keeps a pod from being evicted now, or nil.
func (x *Index) HeldBy(p *Pod) Guard {
	guard := x.GuardOf(p)
	if guard == nil {
		return x.holdUnready(p)
	}
	switch w := p.Workload; {
	case guard.Room() <= 0:
		return guard
	case w == nil:
		return nil
	case x.Ledger.awaitsProof(w):
		return Successor{w}
	case w.stallsAfter(p):
		return order{w}
	}
	return nil
}

// holdUnready is HeldBy for a pod that no budget or strategy counts.
func (x *Index) holdUnready(p *Pod) Guard {
	switch w := p.Workload; {
	case w == nil:
		return nil
	case p.isLeaving():
		return nil
	case !x.mayBeFlapping(p):
		return nil
	case w.Owed() > 0:
		return Successor{w}
	case !p.hasWorked:
		return unsettled{w}
	}
	return nil
}

// mayBeFlapping holds for a pod that is not ready, and may only have failed a probe. It can be a workload's last.
func (x *Index) mayBeFlapping(p *Pod) bool {
	switch {
	case !x.Nodes[p.Node].IsReady():
		return false
	case !isRecent(p.Since):
		return false
	case p.hasWorked:
		return true
	case p.Pending:
		return false
	}
	return p.Restarts == 0
}

// Successor holds a workload's pods until the one that takes the place of an evicted pod has shown that it works.
type Successor struct{ *Workload }

// Room implements Guard.
func (s Successor) Room() int {
	if s.Owed() > 0 {
		return 0
	}
	return 1
}

// Explain implements Guard.
func (s Successor) Explain() string {
	return fmt.Sprintf("%s has lost a replica, whose successor is not ready yet", s.Owner)
}

// unsettled holds a pod that we have never seen ready, until it is known whether its eviction would be a loss.
type unsettled struct{ *Workload }

func (unsettled) Explain() string { return "it is not ready, and may be about to be" }

// order holds the pods that an ordered StatefulSet would not create again.
type order struct{ *Workload }

func (o order) Room() int {
	if len(o.unready) > 0 {
		return 0
	}
	return 1
}

func (o order) Explain() string {
	return fmt.Sprintf("%s would not create it again while an earlier pod is not ready", o.Owner)
}

func (w *Workload) stallsAfter(p *Pod) bool {
	if !w.isOrdered() {
		return false
	}
	for _, other := range w.unready {
		if ordinal(other) < ordinal(p) {
			return true
		}
	}
	return false
}

func (w *Workload) isOrdered() bool { return w.spec != nil && w.spec.Ordered }

func ordinal(p *Pod) int {
	n, _ := strconv.Atoi(p.Name[strings.LastIndex(p.Name, "-")+1:])
	return n
}

// SetGoing counts a pod as gone without waiting for the snapshot to say so, or takes that back.
func (x *Index) SetGoing(p *Pod, going bool) {
	if x.pods[p.UID] != p {
		return
	}
	if p.going == going {
		return
	}
	if b := x.BudgetOf(p); b != nil && p.Ready {
		if going {
			b.spent++
		} else {
			b.spent = max(0, b.spent-1)
		}
	}
	x.tally(p, -1)
	p.going = going
	x.tally(p, 1)
	if going {
		x.Ledger.lose(p)
	} else {
		x.Ledger.takeBack(p)
	}
	if p.Workload != nil {
		x.settle(p.Workload)
	}
}

// Demand counts, for each guard, the ready pods that some nodes have yet to give up.
type Demand map[Guard]int

// Add counts those of one more node.
func (d Demand) Add(x *Index, node *model.Node) Demand {
	for _, p := range x.PodsOn(node) {
		if g := x.GuardOf(p); g != nil {
			d[g]++
		}
	}
	return d
}

// Contention says by how many rounds of evictions these nodes could hold up another.
func (d Demand) Contention(x *Index, node *model.Node) (rounds float64) {
	for _, p := range x.PodsOn(node) {
		g := x.GuardOf(p)
		if d[g] == 0 {
			continue
		}
		if d[g] >= g.Slack() {
			rounds = max(rounds, float64(d[g])/float64(g.Slack()))
		}
	}
	return rounds
}

// WouldQueue reports whether a node's pods would have to wait behind these. Such a node is better left in service, and
// its drain timeout left unspent.
func (d Demand) WouldQueue(x *Index, node *model.Node) bool {
	for g, wanted := range (Demand{}).Add(x, node) {
		if d[g] > 0 && d[g]+wanted > g.Room() {
			return true
		}
	}
	return false
}
