package roller

import (
	"time"

	"k8s.io/apimachinery/pkg/selection"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// index is the cluster as the feed last told it, arranged so that a decision costs no more than what it is about.
type index struct {
	nodes      map[string]*live.Node
	byInstance map[string]*live.Node
	pods       map[live.UID]*pod
	podsOn     map[string]podSet
	workloads  map[live.Owner]*workload
	budgets    map[live.Name]*budget
	// budgetsBy files each budget under one label that its pods must have, or else under its namespace alone.
	budgetsBy map[label]map[*budget]bool
	// selectors counts the changes to what budgets select, each of which outdates the pods' matches.
	selectors   int
	daemons     map[live.Name]*live.Daemon
	volumes     map[string]live.Name
	zonalClaims map[live.Name]bool
	// stirred has the nodes whose pods the last delta changed.
	stirred map[string]bool
	// ailing has the pods of a critical priority that are not ready.
	ailing podSet
	// since is when the upgrade began. No pod older than that replaces one that we evicted.
	since time.Time
}

type podSet map[live.UID]*pod

type label struct{ namespace, key, value string }

type pod struct {
	// Pod is a copy, since in a large cluster following a pointer for each pod is most of a decision's cost.
	live.Pod
	workload *workload
	budget   *budget
	// matched is the value of index.selectors for which budget holds.
	matched int

	// lost is set from when we ask for its eviction, unless that is refused, and evicted once that is granted.
	lost, evicted bool
	retryAt       time.Time
	refusal       error
}

func (p *pod) leaving() bool { return p.lost || p.Terminating }

func newIndex(since time.Time) *index {
	return &index{
		nodes: map[string]*live.Node{}, byInstance: map[string]*live.Node{}, pods: podSet{}, podsOn: map[string]podSet{},
		workloads: map[live.Owner]*workload{}, budgets: map[live.Name]*budget{}, budgetsBy: map[label]map[*budget]bool{},
		daemons: map[live.Name]*live.Daemon{}, volumes: map[string]live.Name{}, zonalClaims: map[live.Name]bool{},
		ailing: podSet{}, since: since, selectors: 1,
	}
}

func (x *index) apply(delta live.Delta) {
	x.stirred = map[string]bool{}
	for name, node := range delta.Nodes {
		x.setNode(name, node)
	}
	for owner, spec := range delta.Workloads {
		w := x.workloadOf(owner)
		w.spec = spec
		x.dropIfUnused(w)
	}
	for uid, state := range delta.Pods {
		x.setPod(uid, state)
	}
	for name, state := range delta.Budgets {
		x.setBudget(name, state)
	}
	for name, daemon := range delta.Daemons {
		if x.daemons[name] = daemon; daemon == nil {
			delete(x.daemons, name)
		}
	}
	for name := range delta.Volumes {
		delete(x.zonalClaims, x.volumes[name])
		delete(x.volumes, name)
	}
	for name, volume := range delta.Volumes {
		if volume != nil {
			x.volumes[name], x.zonalClaims[volume.Claim] = volume.Claim, true
		}
	}
}

func (x *index) setNode(name string, node *live.Node) {
	if was := x.nodes[name]; was != nil && x.byInstance[was.InstanceID] == was {
		delete(x.byInstance, was.InstanceID)
	}
	delete(x.nodes, name)
	if node != nil {
		x.nodes[name], x.byInstance[node.InstanceID] = node, node
	}
}

func (x *index) setPod(uid live.UID, state *live.Pod) {
	p := x.pods[uid]
	if p == nil {
		p = &pod{}
	} else {
		x.unfile(p)
	}
	if state == nil {
		return
	}
	p.Pod, p.matched = *state, 0
	x.pods[uid], x.stirred[p.Node] = p, true
	if x.podsOn[p.Node] == nil {
		x.podsOn[p.Node] = podSet{}
	}
	x.podsOn[p.Node][uid] = p
	if p.Priority != live.Ordinary && !p.Ready && !p.Terminating && !p.Finished {
		x.ailing[uid] = p
	}
	if p.workload = nil; p.Owner.Kind != "" && p.Owner.Kind != live.Job && !p.Static && !p.Finished {
		p.workload = x.workloadOf(p.Owner)
		x.tally(p, 1)
	}
}

func (x *index) unfile(p *pod) {
	x.stirred[p.Node] = true
	delete(x.pods, p.UID)
	delete(x.ailing, p.UID)
	if delete(x.podsOn[p.Node], p.UID); len(x.podsOn[p.Node]) == 0 {
		delete(x.podsOn, p.Node)
	}
	if p.workload != nil {
		x.tally(p, -1)
		x.dropIfUnused(p.workload)
	}
}

func (x *index) workloadOf(owner live.Owner) *workload {
	if x.workloads[owner] == nil {
		x.workloads[owner] = &workload{owner: owner}
	}
	return x.workloads[owner]
}

func (x *index) dropIfUnused(w *workload) {
	if w.pods == 0 && w.spec == nil {
		delete(x.workloads, w.owner)
	}
}

func (x *index) setBudget(name live.Name, state *live.Budget) {
	b := x.budgets[name]
	if b != nil && state != nil && b.Selector.String() == state.Selector.String() && b.Selector.Empty() == state.Selector.Empty() {
		b.Budget, b.spent = state, 0
		return
	}
	x.selectors++
	if b != nil {
		delete(x.budgetsBy[b.filedUnder()], b)
		delete(x.budgets, name)
	}
	if state != nil {
		b = &budget{name: name, Budget: state}
		key := b.filedUnder()
		if x.budgetsBy[key] == nil {
			x.budgetsBy[key] = map[*budget]bool{}
		}
		x.budgets[name], x.budgetsBy[key][b] = b, true
	}
}

func (b *budget) filedUnder() label {
	requirements, _ := b.Selector.Requirements()
	for _, r := range requirements {
		if r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals {
			return label{b.name.Namespace, r.Key(), r.ValuesUnsorted()[0]}
		}
	}
	return label{namespace: b.name.Namespace}
}

// budgetOf returns a budget that selects the pod, or nil. The API refuses to evict a pod that has several.
func (x *index) budgetOf(p *pod) *budget {
	if p.matched == x.selectors {
		return p.budget
	}
	p.budget, p.matched = nil, x.selectors
	try := func(key label) {
		for b := range x.budgetsBy[key] {
			if b.Selector.Matches(p.Labels) {
				p.budget = b
			}
		}
	}
	try(label{namespace: p.Namespace})
	for key, value := range p.Labels {
		try(label{p.Namespace, key, value})
	}
	return p.budget
}

// hasZonalVolume reports whether a pod that must leave the node can restart only in the same zone.
func (x *index) hasZonalVolume(node *live.Node) bool {
	for _, p := range x.podsOn[node.Name] {
		for _, claim := range p.Claims {
			if !p.Pinned() && !p.Finished && x.zonalClaims[live.Name{Namespace: p.Namespace, Name: claim}] {
				return true
			}
		}
	}
	return false
}
