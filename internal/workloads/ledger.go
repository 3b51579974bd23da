package workloads

import (
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// Hold is how long a workload's first pod on a new node must stay ready. A container with no probe is ready for as
	// long as it runs, also if that is only for a moment.
	Hold = 5 * time.Second
	// restartedHold takes its place for a pod that has restarted, and crashingHold for one that has crashLoop times.
	restartedHold, crashingHold = 30 * time.Second, time.Minute
	crashLoop                   = 3
	// probation is how long after that a successor's failure is still put down to its move.
	probation = 5 * time.Minute
	// landingTime is how long the API server may work on a request, and so how late an eviction can still take effect.
	landingTime = time.Minute
)

// Policy is what the books must know of the roll that keeps them.
type Policy struct {
	// IsNew tells the nodes on which a workload has to be proved. If it is nil, none has to be.
	IsNew func(*model.Node) bool
	// IsLeaving tells those that are being drained. Whoever deletes a pod there does so because of us.
	IsLeaving func(*model.Node) bool
	Hold      time.Duration
	// Moved has the workloads that have lost a pod to a drain, in this roll or an earlier one of its step. The books add to it.
	Moved map[model.Owner]bool
}

// wantsProof holds until a workload has shown that it works on the new nodes.
func (p Policy) wantsProof(w *Workload) bool { return p.IsNew != nil && !w.worksOnNew }

// proves reports whether a successor on the node shows that.
func (p Policy) proves(node *model.Node) bool {
	if p.IsNew == nil {
		return true
	}
	return node != nil && p.IsNew(node)
}

// Loss is a ready replica that a drain has taken. Only a ready successor makes it good: no flap, timer or resume does.
type Loss struct {
	Workload *Workload
	// From has the node that it ran on, or if an earlier process took it, those that it may have run on.
	From []string
	// Awaited is false once the roll has nothing more to do about it. It still holds the other replicas.
	Awaited bool
	// Inherited is set if it is the work of an earlier run, or of nodes that are now replaced themselves.
	Inherited bool
	// isAdopted is set if someone else took the pod. It is ours only if its successor fails on a new node.
	isAdopted bool
	// pod is what was lost, until that has gone. since is when it went.
	pod   *Pod
	since time.Time
	// askedUntil is set once its eviction is no longer being asked for.
	askedUntil time.Time
	// name, revision and images are that pod's, if this process has seen it.
	name, revision string
	images         []string
}

// IsStopping reports whether the lost pod is still there, and within its grace period.
func (l *Loss) IsStopping() bool {
	switch {
	case l.pod == nil:
		return false
	// The watch has yet to show its eviction.
	case !l.pod.Terminating():
		return true
	}
	return l.pod.IsWithinGrace()
}

// IsStoppingSlowly holds if it is also using a grace period that may last for hours.
func (l *Loss) IsStoppingSlowly() bool { return l.pod != nil && l.pod.IsStoppingSlowly() }

// Age is how long its successor has had.
func (l *Loss) Age() time.Duration {
	switch {
	case l.IsStopping():
		return 0
	case l.pod != nil:
		return time.Since(l.pod.DeleteBy)
	}
	return time.Since(l.since)
}

// IsOpen reports whether the roll waits for its successor.
func (l *Loss) IsOpen() bool { return l.Awaited && l.Workload.Owed() > 0 }

// Ledger has the losses that no successor has made good.
type Ledger struct {
	index  *Index
	policy Policy
	// onlyCounts has no loss waited for.
	onlyCounts bool
	// Unsaved is set by a loss that its keeper may not have recorded yet, and cleared by that keeper.
	Unsaved bool

	owing  map[*Workload]bool
	byNode map[string][]*Loss
	// trying has the pods that are ready and do not count yet, with the time from which they have been ready.
	trying map[*Pod]time.Time
	// crashedAt has the time of each pod's latest restart.
	crashedAt map[*Pod]time.Time
	// paid has the successors that are on probation, and paidInOrder the same by age.
	paid        map[*Pod]*Loss
	paidInOrder []*Pod
	// lastStart is when a successor last turned out to work.
	lastStart time.Time
}

func newLedger(x *Index, policy Policy) *Ledger {
	if policy.Moved == nil {
		policy.Moved = map[model.Owner]bool{}
	}
	return &Ledger{
		index: x, policy: policy, owing: map[*Workload]bool{}, byNode: map[string][]*Loss{},
		trying: map[*Pod]time.Time{}, crashedAt: map[*Pod]time.Time{}, paid: map[*Pod]*Loss{},
	}
}

// awaitsProof holds while one replica has gone ahead to try the new nodes.
func (l *Ledger) awaitsProof(w *Workload) bool { return l.policy.wantsProof(w) && w.Owed() > 0 }

// From returns the open losses of a node.
func (l *Ledger) From(node string) []*Loss { return model.Where(l.byNode[node], (*Loss).IsOpen) }

// Nodes names those that have losses, in no order.
func (l *Ledger) Nodes() []string { return slices.Collect(maps.Keys(l.byNode)) }

// Owing returns the workloads that have losses, in no order.
func (l *Ledger) Owing() []*Workload { return slices.Collect(maps.Keys(l.owing)) }

// Losses returns the workload's own, oldest first.
func (w *Workload) Losses() []*Loss { return w.losses }

// StopAwaiting is for a workload that nothing more can be done for. Its losses still hold its other replicas.
func (w *Workload) StopAwaiting() {
	for _, loss := range w.losses {
		loss.Awaited, loss.isAdopted = false, false
	}
}

// Postpone keeps an outage of ours from counting against a successor.
func (l *Ledger) Postpone(outage time.Duration) {
	for w := range l.owing {
		for _, loss := range w.losses {
			loss.since = loss.since.Add(outage)
		}
	}
}

// Forgive drops a workload's losses.
func (l *Ledger) Forgive(w *Workload) {
	for len(w.losses) > 0 {
		l.remove(w.losses[0])
	}
}

func (l *Ledger) add(loss *Loss) {
	w := loss.Workload
	w.losses, l.owing[w] = append(w.losses, loss), true
	for _, node := range loss.From {
		l.byNode[node] = append(l.byNode[node], loss)
	}
}

func (l *Ledger) remove(loss *Loss) {
	w, isIt := loss.Workload, func(other *Loss) bool { return other == loss }
	if w.losses = slices.DeleteFunc(w.losses, isIt); len(w.losses) == 0 {
		w.losses = nil
		delete(l.owing, w)
	}
	for _, node := range loss.From {
		if l.byNode[node] = slices.DeleteFunc(l.byNode[node], isIt); len(l.byNode[node]) == 0 {
			delete(l.byNode, node)
		}
	}
}

// lose records the loss of a pod, if it was of any use. One that was broken before needs no successor.
func (l *Ledger) lose(p *Pod) {
	switch {
	case p.Workload == nil:
	case !p.hasWorked:
	case p.Ready || l.index.mayBeFlapping(p):
		l.open(p)
		l.policy.Moved[p.Workload.Owner] = true
	}
}

func (l *Ledger) open(p *Pod) *Loss {
	w := p.Workload
	delete(l.paid, p)
	if len(w.losses) == 0 {
		w.setUnreadyApart()
	}
	w.patience = patienceFor(p)
	loss := &Loss{Workload: w, From: []string{p.Node}, Awaited: !l.onlyCounts, pod: p, name: p.Name, revision: p.Labels[model.RevisionLabel], images: p.Images}
	l.add(loss)
	return loss
}

func (w *Workload) setUnreadyApart() {
	for _, p := range w.unready {
		p.predates, p.hadNode = true, p.Node != ""
	}
}

func (l *Ledger) lossOf(p *Pod) *Loss {
	if p.Workload == nil {
		return nil
	}
	if i := slices.IndexFunc(p.Workload.losses, func(loss *Loss) bool { return loss.pod == p }); i >= 0 {
		return p.Workload.losses[i]
	}
	return nil
}

// takeBack is for a pod that stays after all.
func (l *Ledger) takeBack(p *Pod) {
	if p.Terminating() {
		return
	}
	if loss := l.lossOf(p); loss != nil {
		l.remove(loss)
	}
}

// StopAsking is for a pod of a drain that is given up. A request that had no answer may still evict it.
func (l *Ledger) StopAsking(p *Pod) {
	if loss := l.lossOf(p); loss != nil {
		loss.askedUntil = time.Now()
	}
}

// TakeBackUnevicted drops the losses of those pods that have stayed after all, for which no successor will come.
func (l *Ledger) TakeBackUnevicted() {
	for _, w := range l.Owing() {
		for _, loss := range model.Where(w.losses, (*Loss).hasStayed) {
			l.index.SetGoing(loss.pod, false)
		}
	}
}

func (l *Loss) hasStayed() bool {
	switch {
	case l.pod == nil, l.askedUntil.IsZero():
		return false
	case l.pod.Terminating():
		return false
	}
	return time.Since(l.askedUntil) > landingTime
}

// noteDeleted counts what kops, Karpenter or an operator takes from a node that is being drained. p is as it was before.
func (l *Ledger) noteDeleted(p *Pod) {
	if p.isLeaving() {
		return
	}
	if node := l.index.Nodes[p.Node]; node == nil || !l.policy.IsLeaving(node) {
		l.adopt(p)
		return
	}
	if l.lose(p); l.lossOf(p) != nil {
		l.Unsaved = true
	}
}

func (l *Ledger) noteGone(p *Pod) {
	delete(l.crashedAt, p)
	delete(l.trying, p)
	delete(l.paid, p)
	if p.Workload != nil {
		p.Workload.lastGone = time.Now()
	}
	if loss := l.lossOf(p); loss != nil {
		loss.pod, loss.since = nil, time.Now()
	}
}

// dropSurplus forgets the losses of a workload that has all that it is due without them, as after it was scaled down.
func (l *Ledger) dropSurplus(w *Workload) {
	lacks := w.deserved() - w.ready
	if w.spec == nil {
		lacks = max(lacks, len(w.losses))
		// Its successors are overdue, and it has done without.
		if w.hasDoneWithout() {
			lacks = 0
		}
	}
	for len(w.losses) > max(0, lacks) {
		l.remove(w.losses[0])
	}
}
