package roller

import (
	"iter"
	"maps"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// index is the snapshot, arranged so that a decision costs no more than what it is about. It shares the snapshot's objects.
type index struct {
	nodes      map[string]*model.Node
	byInstance map[string]*model.Node
	// servers has the names of the nodes that run an API server.
	servers   map[string]bool
	pods      podSet
	podsOn    map[string]podSet
	workloads map[model.Owner]*workload
	budgets   map[model.Ref]*budget
	// budgetsBy files each budget under one label that its pods must have, or else under its namespace alone.
	budgetsBy map[label]map[*budget]bool
	// selectors counts the changes to what budgets select, each of which outdates the pods' matches.
	selectors   int
	daemonSets  map[model.Ref]*model.DaemonSet
	volumes     map[string]model.Ref
	zonalClaims map[model.Ref]bool

	// changed has the nodes whose pods have changed since the last decision.
	changed         map[string]bool
	unreadyCritical podSet
	// mayBeAwaited counts, by node, the pods of Jobs and those that ask not to be evicted.
	mayBeAwaited map[string]int
}

// podSet is by UID.
type podSet map[string]*pod

// pod is a roll's working state for one pod.
type pod struct {
	*model.Pod
	workload *workload
	budget   *budget
	// matched is the value of index.selectors for which budget holds.
	matched int

	// lost is set from when we ask for its eviction, unless that is refused, and evicted once that is granted.
	lost, evicted bool
	// awaited is set while a drain gives it time to end.
	awaited bool
	retryAt time.Time
	refusal error
}

func newIndex() *index {
	return &index{
		nodes: map[string]*model.Node{}, byInstance: map[string]*model.Node{}, servers: map[string]bool{}, pods: podSet{}, podsOn: map[string]podSet{},
		workloads: map[model.Owner]*workload{}, budgets: map[model.Ref]*budget{}, budgetsBy: map[label]map[*budget]bool{}, selectors: 1,
		daemonSets: map[model.Ref]*model.DaemonSet{}, volumes: map[string]model.Ref{}, zonalClaims: map[model.Ref]bool{},
		unreadyCritical: podSet{}, mayBeAwaited: map[string]int{}, changed: map[string]bool{},
	}
}

func (x *index) apply(delta snapshot.Delta) {
	for name, node := range delta.Nodes {
		x.setNode(name, node)
	}
	touched := map[*workload]bool{}
	for owner, spec := range delta.Workloads {
		w := x.workloadOf(owner)
		w.spec, touched[w] = spec, true
	}
	for uid, state := range delta.Pods {
		x.setPod(uid, state, touched)
	}
	for w := range touched {
		w.settle()
		// An operator's last pod may be about to be created again, but there is then no other replica to hold back.
		if w.pods == 0 && w.spec == nil {
			delete(x.workloads, w.owner)
		}
	}
	for name, state := range delta.PDBs {
		x.setBudget(name, state)
	}
	maps.Copy(x.daemonSets, delta.DaemonSets)
	maps.DeleteFunc(x.daemonSets, func(_ model.Ref, set *model.DaemonSet) bool { return set == nil })
	for name := range delta.Volumes {
		delete(x.zonalClaims, x.volumes[name])
		delete(x.volumes, name)
	}
	for name, volume := range delta.Volumes {
		if volume != nil && volume.Zonal {
			x.volumes[name], x.zonalClaims[volume.Claim] = volume.Claim, true
		}
	}
}

func (x *index) setNode(name string, node *model.Node) {
	if was := x.nodes[name]; was != nil && x.byInstance[was.InstanceID] == was {
		delete(x.byInstance, was.InstanceID)
	}
	delete(x.nodes, name)
	delete(x.servers, name)
	if node == nil {
		return
	}
	x.nodes[name], x.byInstance[node.InstanceID] = node, node
	if node.ServesAPI {
		x.servers[name] = true
	}
}

func (x *index) setPod(uid string, state *model.Pod, touched map[*workload]bool) {
	p, wasReady := x.pods[uid], false
	if p == nil {
		p = &pod{}
	} else {
		wasReady = p.Ready
		x.unfile(p)
	}
	if p.workload != nil {
		touched[p.workload] = true
		if state == nil {
			p.workload.lastGone = time.Now()
		}
	}
	if state == nil {
		return
	}
	p.Pod, p.matched, p.workload = state, 0, nil
	if p.Controller != "" && p.Controller != model.KindJob && !p.Pinned() {
		p.workload = x.workloadOf(p.Owner())
		touched[p.workload] = true
		if p.Ready && !wasReady {
			p.workload.owed = max(0, p.workload.owed-1)
		}
	}
	x.file(p)
}

func (x *index) file(p *pod) {
	if x.podsOn[p.Node] == nil {
		x.podsOn[p.Node] = podSet{}
	}
	x.pods[p.UID], x.podsOn[p.Node][p.UID] = p, p
	if p.Critical && !p.Ready && !p.Terminating() {
		x.unreadyCritical[p.UID] = p
	}
	x.tally(p, 1)
}

func (x *index) unfile(p *pod) {
	delete(x.pods, p.UID)
	delete(x.unreadyCritical, p.UID)
	delete(x.podsOn[p.Node], p.UID)
	x.tally(p, -1)
	if len(x.podsOn[p.Node]) == 0 {
		delete(x.podsOn, p.Node)
		delete(x.mayBeAwaited, p.Node)
	}
}

func (x *index) tally(p *pod, sign int) {
	x.changed[p.Node] = true
	if p.Node != "" && (p.Controller == model.KindJob || p.DoNotDisrupt || p.NotSafeToEvict) {
		x.mayBeAwaited[p.Node] += sign
	}
	if p.workload != nil {
		p.workload.tally(p, sign)
	}
}

func (x *index) workloadOf(owner model.Owner) *workload {
	if x.workloads[owner] == nil {
		x.workloads[owner] = &workload{owner: owner}
	}
	return x.workloads[owner]
}

func (x *index) podsOf(node *model.Node) iter.Seq[*model.Pod] {
	return func(yield func(*model.Pod) bool) {
		for _, p := range x.podsOn[node.Name] {
			if !yield(p.Pod) {
				return
			}
		}
	}
}

func (x *index) staticPodsOn(node *model.Node) (pods []model.Pod) {
	for p := range x.podsOf(node) {
		if p.Static {
			pods = append(pods, *p)
		}
	}
	return pods
}

func (x *index) daemonSetFaults(node *model.Node) map[string]string {
	return model.DaemonSetFaults(node, maps.Values(x.daemonSets), x.podsOf(node))
}

// hasZonalVolume reports whether a pod that must leave the node can restart only in the same zone.
func (x *index) hasZonalVolume(node *model.Node) bool {
	for p := range x.podsOf(node) {
		for _, claim := range p.Claims {
			if !p.Pinned() && x.zonalClaims[model.Ref{Namespace: p.Namespace, Name: claim}] {
				return true
			}
		}
	}
	return false
}

// hasState reports whether a node runs a StatefulSet or has a volume.
func (x *index) hasState(node *model.Node) bool {
	if node == nil {
		return false
	}
	for p := range x.podsOf(node) {
		if !p.Pinned() && (p.Controller == model.KindStatefulSet || len(p.Claims) > 0) {
			return true
		}
	}
	return false
}
