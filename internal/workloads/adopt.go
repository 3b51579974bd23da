package workloads

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// A pod also meets the new nodes when someone else deletes it: a restart, a reclaim, or a preemption by a pod that we have moved.
// Its workload is then no better off for our not having evicted it.

// createTime is how long a controller is given to create a pod.
const createTime = 15 * time.Second

// adopt records the loss of a pod that no drain has taken, if its successor may fail because of the roll.
func (l *Ledger) adopt(p *Pod) {
	switch w := p.Workload; {
	case l.policy.IsNew == nil:
	case l.onlyCounts:
	case w == nil:
	// An operator's workload has no known size, and so cannot be seen to fall short.
	case w.spec == nil:
	// It was broken before.
	case !p.hasWorked || p.IsFailing():
	case l.policy.Moved[w.Owner] || !l.policy.proves(l.index.Nodes[p.Node]):
		l.open(p).isAdopted = true
	}
}

// reviewAdopted drops the adopted losses that turn out to be nothing of ours.
func (l *Ledger) reviewAdopted() {
	for w := range l.owing {
		for _, loss := range model.Where(w.losses, (*Loss).isOfAnother) {
			if !l.review(loss) {
				l.remove(loss)
			}
		}
	}
}

func (l *Loss) isOfAnother() bool { return l.isAdopted }

// review says whether an adopted loss stands, and decides whether it is waited for.
func (l *Ledger) review(loss *Loss) (stands bool) {
	// A pod with other images is of a new release, which may fail for reasons of its own.
	successors := model.Where(loss.Workload.Successors(), func(p *Pod) bool { return slices.Equal(p.Images, loss.images) })
	isOnNew := func(p *Pod) bool { return l.policy.proves(l.index.Nodes[p.Node]) }
	hasNoNode := func(p *Pod) bool { return p.Node == "" }
	switch {
	case slices.ContainsFunc(successors, isOnNew):
		loss.Awaited = true
	case slices.ContainsFunc(successors, hasNoNode):
		// What we have moved may have taken its room.
		loss.Awaited = l.policy.Moved[loss.Workload.Owner]
		return loss.Awaited || loss.Age() < settleTime
	default:
		return loss.Age() < createTime
	}
	return true
}

// Claim has a workload's adopted losses count as any other, once its successors have failed.
func (w *Workload) Claim() {
	for _, loss := range w.losses {
		loss.isAdopted = false
	}
}
