package workloads

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// noteState is told of each new state of a workload's pod, before that is counted. was is nil for a pod that is new to us.
func (l *Ledger) noteState(p *Pod, was *model.Pod) {
	if was == nil {
		p.Workload.noteCreated()
	}
	if p.Restarts > restartsOf(was) {
		l.crashedAt[p] = time.Now()
		delete(l.trying, p)
		l.reopen(p)
	}
	if p.hasOutlivedEviction() {
		p.going = false
	}
	_, isTrying := l.trying[p]
	switch {
	case p.isLeaving():
		delete(l.trying, p)
		delete(l.paid, p)
	case !p.Ready:
		delete(l.trying, p)
		l.reopen(p)
	case p.hasWorked:
	case isTrying:
	case l.needsNoTrial(p, was):
		p.hasWorked = true
	default:
		l.trying[p] = time.Now()
	}
}

func (w *Workload) noteCreated() {
	if len(w.losses) == 0 {
		w.refusedFor = 0
	} else if w.IsRefusedPods() {
		w.refusedFor = w.losses[0].Age()
	}
}

// hasOutlivedEviction holds for a pod that was of no use when we asked, got no answer, and has turned ready since.
func (p *Pod) hasOutlivedEviction() bool {
	switch {
	case !p.going:
		return false
	case p.hasWorked:
		return false
	case p.Terminating():
		return false
	}
	return p.Ready
}

func restartsOf(pod *model.Pod) int32 {
	if pod == nil {
		return 0
	}
	return pod.Restarts
}

// needsNoTrial holds for a pod that was ready before we first saw it, and can be no successor.
func (l *Ledger) needsNoTrial(p *Pod, was *model.Pod) bool {
	switch {
	case was != nil:
		return false
	case len(p.Workload.losses) > 0:
		return false
	}
	return time.Since(p.Since) >= l.holdFor(p)
}

// reopen is for a successor that has stopped working so soon that it has made nothing good.
func (l *Ledger) reopen(p *Pod) {
	loss, node := l.paid[p], l.index.Nodes[p.Node]
	delete(l.paid, p)
	if loss == nil {
		return
	}
	// Its node's fault is not its move's.
	if !node.IsReady() {
		return
	}
	p.hasWorked, p.predates, loss.pod, loss.since = false, false, nil, time.Now()
	p.Workload.worksOnNew = false
	l.add(loss)
	l.Unsaved = true
}

func (l *Ledger) holdFor(p *Pod) time.Duration {
	switch {
	case p.Restarts >= crashLoop:
		return crashingHold
	case len(p.Workload.losses) == 0:
		return 0
	case p.Restarts > 0:
		return restartedHold
	case l.policy.wantsProof(p.Workload):
		return l.policy.Hold
	}
	return 0
}

// proveSuccessors counts the pods that have stayed ready for long enough. Each makes one loss good.
func (l *Ledger) proveSuccessors(touched map[*Workload]bool) {
	for p, readySince := range l.trying {
		if time.Since(readySince) < l.holdFor(p) {
			continue
		}
		delete(l.trying, p)
		p.Workload.tally(p, -1)
		p.hasWorked = true
		p.Workload.tally(p, 1)
		touched[p.Workload] = true
		l.pay(p)
	}
	for len(l.paidInOrder) > 0 {
		oldest := l.paidInOrder[0]
		if loss := l.paid[oldest]; loss != nil && time.Since(loss.since) < probation {
			break
		}
		delete(l.paid, oldest)
		l.paidInOrder[0], l.paidInOrder = nil, l.paidInOrder[1:]
	}
}

// lossMadeGoodBy returns nil for a pod that stands for some other, such as one that a reclaimed node had.
func (w *Workload) lossMadeGoodBy(p *Pod) *Loss {
	if len(w.losses) == 0 {
		return nil
	}
	if p.predates && p.hadNode {
		return nil
	}
	// A StatefulSet's successor has the name, and the volume, of the pod that it stands for.
	if i := slices.IndexFunc(w.losses, func(loss *Loss) bool { return loss.name == p.Name }); i >= 0 {
		return w.losses[i]
	}
	if failing := model.Where(w.Successors(), (*Pod).IsFailing); len(w.losses) <= len(failing) {
		return nil
	}
	if p.Controller == model.KindStatefulSet && w.losses[0].name != "" {
		return nil
	}
	return w.losses[0]
}

func (l *Ledger) pay(successor *Pod) {
	w := successor.Workload
	loss := w.lossMadeGoodBy(successor)
	isOnNew := l.policy.proves(l.index.Nodes[successor.Node])
	if loss == nil {
		if !isOnNew {
			w.own = max(w.own, min(w.own+1, w.ready))
		}
		return
	}
	l.remove(loss)
	l.lastStart = time.Now()
	if !isOnNew {
		return
	}
	w.worksOnNew = true
	if loss.Awaited {
		loss.pod, loss.since = nil, time.Now()
		l.paid[successor], l.paidInOrder = loss, append(l.paidInOrder, successor)
	}
}
