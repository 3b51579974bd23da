// Package workloads keeps the engine's books: which pods run where, how many a workload can spare, and which of those
// that it has lost have no ready successor yet. It makes no request.
package workloads

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// Index is the snapshot, arranged so that a decision costs no more than what it is about. It shares the snapshot's objects.
type Index struct {
	Nodes map[string]*model.Node
	// ByInstance has the same Nodes, and Servers those that run an API server.
	ByInstance, Servers map[string]*model.Node
	DaemonSets          map[model.Ref]*model.DaemonSet
	eviction.Facts
	UnreadyCritical Pods
	// Changed has the nodes whose pods have changed since its user last cleared it.
	Changed map[string]bool
	Ledger  *Ledger

	pods      Pods
	podsOn    map[string]Pods
	workloads map[model.Owner]*Workload
	budgets   budgets
	// claims has each volume's claim, by the volume's name.
	claims map[string]model.Ref
	// mayEnd counts, by node, the pods that a drain may give time to end.
	mayEnd map[string]int
}

// Pods are by UID.
type Pods map[string]*Pod

// Sorted orders them by namespace and name.
func (pods Pods) Sorted() []*Pod { return slices.SortedFunc(maps.Values(pods), ByName) }

// ByName is that order.
func ByName(a, b *Pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Pod is a pod, and what the books say of it.
type Pod struct {
	*model.Pod
	// Workload is nil if no controller would put another in its place.
	Workload *Workload
	budget   *Budget
	// matched is the revision of the selectors for which budget holds.
	matched int32

	// going is set from when we ask for its eviction, unless that is refused.
	going bool
	// hasWorked is set once it has stayed ready for long enough to count. A flap does not clear it.
	hasWorked bool
	// predates is set if it was not ready before its workload lost a replica, and so stands for none. Unless it hadNode by
	// then, it may yet take the room of one that does.
	predates, hadNode bool
}

func (p *Pod) isDown() bool { return !p.Ready && !p.Terminating() }

// HasNode reports whether the pod has been scheduled.
func (p *Pod) HasNode() bool { return p.Node != "" }

// IsGoing reports whether the pod is counted as gone, whatever the snapshot says.
func (p *Pod) IsGoing() bool { return p.going }

// IsStoppingSlowly holds for as long as the pod really uses a grace period beyond what --drain-timeout is meant to cover.
func (p *Pod) IsStoppingSlowly() bool {
	const usualGrace = time.Minute
	return p.GracePeriod > usualGrace && p.IsWithinGrace()
}

// New returns an empty Index.
func New(policy Policy) *Index {
	x := &Index{
		Nodes: map[string]*model.Node{}, ByInstance: map[string]*model.Node{}, Servers: map[string]*model.Node{},
		DaemonSets: map[model.Ref]*model.DaemonSet{}, Facts: eviction.Facts{Volumes: model.Volumes{}, Jobs: map[model.Ref]*model.Job{}},
		UnreadyCritical: Pods{}, Changed: map[string]bool{},
		pods: Pods{}, podsOn: map[string]Pods{}, workloads: map[model.Owner]*Workload{}, budgets: newBudgets(),
		claims: map[string]model.Ref{}, mayEnd: map[string]int{},
	}
	x.Ledger = newLedger(x, policy)
	return x
}

// Apply takes in what has changed. It must be called as time passes too, since that is what proves a successor.
func (x *Index) Apply(delta snapshot.Delta) {
	for name, node := range delta.Nodes {
		if node != nil {
			x.setNode(name, node)
		}
	}
	touched := map[*Workload]bool{}
	for owner, spec := range delta.Workloads {
		w := x.workloadOf(owner)
		if spec == nil && w.spec != nil {
			// It has been deleted, and wants no replica. With no spec it would pass for an operator's, and be waited for.
			spec = &model.Workload{}
		}
		w.spec, touched[w] = spec, true
	}
	// A loss comes before its successor, which would otherwise seem to have been there already.
	for uid, state := range delta.Pods {
		if p := x.pods[uid]; p != nil && isDeleted(state) {
			x.Ledger.noteDeleted(p)
		}
	}
	for uid, state := range delta.Pods {
		x.setPod(uid, state, touched)
	}
	// A node goes after its pods, so that it is known which of them have ended with a drain.
	for name, node := range delta.Nodes {
		if node == nil {
			x.setNode(name, nil)
		}
	}
	x.Ledger.proveSuccessors(touched)
	for w := range touched {
		x.settle(w)
	}
	x.Ledger.reviewAdopted()
	for name, state := range delta.PDBs {
		x.budgets.set(name, state)
	}
	merge(x.DaemonSets, delta.DaemonSets)
	merge(x.Jobs, delta.Jobs)
	x.setVolumes(delta.Volumes)
}

func isDeleted(pod *model.Pod) bool { return pod == nil || pod.Terminating() }

func merge[Object any](objects, changed map[model.Ref]*Object) {
	for name, object := range changed {
		if objects[name] = object; object == nil {
			delete(objects, name)
		}
	}
}

func (x *Index) settle(w *Workload) {
	w.updateExpected()
	x.Ledger.dropSurplus(w)
	if w.spec != nil {
		return
	}
	if w.pods+len(w.losses) == 0 {
		delete(x.workloads, w.Owner)
	}
}

func (x *Index) setVolumes(volumes map[string]*model.Volume) {
	for name := range volumes {
		delete(x.Volumes, x.claims[name])
		delete(x.claims, name)
	}
	for name, volume := range volumes {
		if volume != nil {
			x.claims[name], x.Volumes[volume.Claim] = volume.Claim, volume
		}
	}
}

func (x *Index) setNode(name string, node *model.Node) {
	if was := x.Nodes[name]; was != nil && x.ByInstance[was.InstanceID] == was {
		delete(x.ByInstance, was.InstanceID)
	}
	delete(x.Nodes, name)
	delete(x.Servers, name)
	if node == nil {
		return
	}
	x.Nodes[name], x.ByInstance[node.InstanceID] = node, node
	if node.ServesAPI {
		x.Servers[name] = node
	}
}

func (x *Index) setPod(uid string, state *model.Pod, touched map[*Workload]bool) {
	p, isKnown := x.pods[uid]
	if isKnown {
		x.unfile(p)
	} else {
		p = &Pod{}
	}
	if p.Workload != nil {
		touched[p.Workload] = true
	}
	if state == nil {
		x.Ledger.noteGone(p)
		return
	}
	was := p.Pod
	p.Pod, p.matched, p.Workload = state, 0, nil
	if state.HasSuccessor() {
		p.Workload = x.workloadOf(p.Owner())
		touched[p.Workload] = true
		x.Ledger.noteState(p, was)
	}
	x.file(p)
}

func (x *Index) file(p *Pod) {
	if x.podsOn[p.Node] == nil {
		x.podsOn[p.Node] = Pods{}
	}
	x.pods[p.UID], x.podsOn[p.Node][p.UID] = p, p
	if p.Critical && p.isDown() {
		x.UnreadyCritical[p.UID] = p
	}
	x.tally(p, 1)
}

func (x *Index) unfile(p *Pod) {
	delete(x.pods, p.UID)
	delete(x.UnreadyCritical, p.UID)
	delete(x.podsOn[p.Node], p.UID)
	x.tally(p, -1)
	if len(x.podsOn[p.Node]) == 0 {
		delete(x.podsOn, p.Node)
		delete(x.mayEnd, p.Node)
	}
}

func (x *Index) tally(p *Pod, sign int) {
	x.Changed[p.Node] = true
	if p.HasNode() && MayEnd(p.Pod) {
		x.mayEnd[p.Node] += sign
	}
	if p.Workload != nil {
		p.Workload.tally(p, sign)
	}
}

// MayEnd holds for a pod that a drain gives time to end by itself: a Job's, one that runs once, or one that asks to stay.
func MayEnd(pod *model.Pod) bool {
	switch {
	case pod.Pinned():
		return false
	case pod.Terminating():
		return false
	case pod.Controller == model.KindJob:
		return true
	case pod.Controller == "" && pod.Ends:
		return true
	}
	return eviction.AsksToStay(pod)
}

// HasPodThatMayEnd reports whether a node runs such a pod.
func (x *Index) HasPodThatMayEnd(node string) bool { return x.mayEnd[node] > 0 }

func (x *Index) workloadOf(owner model.Owner) *Workload {
	if x.workloads[owner] == nil {
		x.workloads[owner] = &Workload{Owner: owner}
	}
	return x.workloads[owner]
}

// Pod returns nil for one that the snapshot does not have.
func (x *Index) Pod(uid string) *Pod { return x.pods[uid] }

// IsStaying is false for a pod that has been deleted.
func (x *Index) IsStaying(p *Pod) bool { return x.pods[p.UID] != nil && !p.Terminating() }

// PodsOn returns none for a machine that has no Node.
func (x *Index) PodsOn(node *model.Node) Pods {
	if node == nil {
		return nil
	}
	return x.podsOn[node.Name]
}

// StatesOn is PodsOn for the model's functions.
func (x *Index) StatesOn(node *model.Node) iter.Seq[*model.Pod] {
	return func(yield func(*model.Pod) bool) {
		for _, p := range x.PodsOn(node) {
			if !yield(p.Pod) {
				return
			}
		}
	}
}

// AnyOn reports whether a pod that a drain of the node would evict matches.
func (x *Index) AnyOn(node *model.Node, matches func(*Pod) bool) bool {
	for _, p := range x.PodsOn(node) {
		if !p.Pinned() && matches(p) {
			return true
		}
	}
	return false
}

// WouldTake reports whether the scheduler would put the pod on the node now, if that had room.
func (x *Index) WouldTake(node *model.Node, p *Pod) bool {
	switch {
	case !node.IsReady():
		return false
	case node.Cordoned:
		return false
	case node.Repels == corev1.TaintEffectNoSchedule:
		return false
	}
	return placement.Accepts(node, p.Pod, x.Volumes)
}

// isRecent holds for a time within which a pod that has turned unready may yet be back by itself.
func isRecent(since time.Time) bool { return time.Since(since) < settleTime }
