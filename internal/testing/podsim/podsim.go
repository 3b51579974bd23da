// Package podsim is the part of Kubernetes that a drain meets, in memory: controllers, a scheduler, budgets and
// watches. It counts what evictions cost each workload, apart from the engine's own books. Only tests link it.
package podsim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// Namespace holds every pod.
const Namespace = "default"

// App is a workload.
type App struct {
	Name     string
	Kind     model.Kind
	Replicas int
	// MaxUnavailable is one by default. MinAvailable, if it is set, adds a budget.
	MaxUnavailable, MinAvailable int
	// Zonal gives each replica a volume in the zone where it first runs.
	Zonal bool
	// Startup is the time from being scheduled to being ready, and Grace from being evicted to being gone.
	Startup, Grace time.Duration
	// Broken is how many of its replicas never turn ready.
	Broken int
	// Quota, if it is set, is how many of its replicas get a pod.
	Quota int
	// StuckRollout adds a pod of a later revision, which no node takes.
	StuckRollout bool
	// Runs is how long a Job's pod takes to end.
	Runs time.Duration
	// Pod has what its pods are marked with, such as Critical. Its Node, if set, is where they go if they may.
	Pod model.Pod
	// Operator, if it is set, owns the budget and moves the pods.
	Operator *Operator
}

// Operator moves a pod off a node by itself, after a while.
type Operator struct {
	After time.Duration
	// Webhook has it deny each eviction, and act on that. Without, it acts on the cordon.
	Webhook bool
}

// Cluster is not safe for concurrent use. Call Advance before anything else, to catch up with the clock.
type Cluster struct {
	// PodsPerNode is a node's room, DaemonSets aside.
	PodsPerNode int
	// VolumeDetach is how long a volume stays attached after its pod has gone.
	VolumeDetach time.Duration
	Evictions    int
	Refusals     int
	// JobsKilled counts the pods of Jobs that did not get to end.
	JobsKilled int
	Breaches   []string

	now     time.Time
	timers  timers
	nodes   map[string]*node
	zones   []*zone
	apps    []*app
	daemons []*app
	pods    map[model.Ref]*pod
	pending []*pod
	serial  int
	watches []*Watch
}

type app struct {
	App
	labels labels.Set
	ready  int
	// lost counts the replicas that were ready when evicted, and are not ready again.
	lost int
	// fewest is the least that were ready after an eviction.
	fewest int
}

// replica outlives its pods.
type replica struct {
	*app
	ordinal int
	zone    string
	owed    bool
}

type pod struct {
	// state is replaced at each change, since watchers keep it.
	state        *model.Pod
	replica      *replica
	gone, moving bool
}

// New returns an empty cluster.
func New() *Cluster {
	return &Cluster{PodsPerNode: 110, now: time.Now(), nodes: map[string]*node{}, pods: map[model.Ref]*pod{}}
}

// Deploy creates a workload. A DaemonSet runs on every worker, and has no Replicas.
func (c *Cluster) Deploy(spec App) {
	a := &app{App: spec, labels: labels.Set{"app": spec.Name}, fewest: spec.Replicas}
	a.Kind, a.MaxUnavailable = cmp.Or(a.Kind, model.KindDeployment), max(1, a.MaxUnavailable)
	if a.Kind == model.KindDeployment {
		a.labels[model.RevisionLabel] = "1"
	}
	if a.Kind == model.KindDaemonSet {
		c.daemons = append(c.daemons, a)
		for _, n := range c.nodes {
			c.startDaemon(a, n)
		}
	} else {
		c.apps = append(c.apps, a)
	}
	c.publish(a.describe)
	for i := range cmp.Or(a.Quota, a.Replicas) {
		c.create(&replica{app: a, ordinal: i})
	}
	if a.StuckRollout {
		c.change(c.newPod(&replica{app: a, ordinal: a.Replicas}), func(state *model.Pod) { state.Unschedulable = "no node matches" })
	}
}

// Fewest is the least replicas of a workload that an eviction has left ready.
func (c *Cluster) Fewest(name string) int {
	return c.apps[slices.IndexFunc(c.apps, func(a *app) bool { return a.Name == name })].fewest
}

func (a *app) ref() model.Ref { return model.Ref{Namespace: Namespace, Name: a.Name} }

func (a *app) describe(d snapshot.Delta) {
	switch a.Kind {
	case model.KindDaemonSet:
		d.DaemonSets[a.ref()] = &model.DaemonSet{Ref: a.ref(), Affinity: onWorkers}
	case model.KindDeployment, model.KindStatefulSet:
		d.Workloads[model.Owner{Kind: a.Kind, Ref: a.ref()}] = &model.Workload{Replicas: a.Replicas, MaxUnavailable: a.MaxUnavailable}
	}
	a.describeBudget(d)
	for i := 0; a.Zonal && i < a.Replicas; i++ {
		d.Volumes[a.claim(i)] = &model.Volume{Claim: model.Ref{Namespace: Namespace, Name: a.claim(i)}, Zonal: true}
	}
}

func (a *app) claim(ordinal int) string { return fmt.Sprintf("data-%s-%d", a.Name, ordinal) }

func (a *app) describeBudget(d snapshot.Delta) {
	if a.MinAvailable > 0 {
		d.PDBs[a.ref()] = &model.PDB{
			Ref: a.ref(), Selector: labels.SelectorFromValidatedSet(labels.Set{"app": a.Name}), Managed: a.Operator != nil,
			Observed: true, Allowed: max(0, a.ready-a.MinAvailable), Healthy: a.ready, Desired: a.MinAvailable, Expected: a.Replicas,
		}
	}
}

func (c *Cluster) newPod(r *replica) *pod {
	c.serial++
	state := r.Pod
	state.Namespace, state.Name, state.UID = Namespace, fmt.Sprintf("%s-%06d", r.Name, c.serial), fmt.Sprint(c.serial)
	state.Node, state.Controller, state.Workload, state.Labels = "", r.Kind, r.Name, r.labels
	switch r.Kind {
	case model.KindStatefulSet:
		state.Name = fmt.Sprintf("%s-%d", r.Name, r.ordinal)
	case model.KindDeployment:
		state.Controller = model.KindReplicaSet
	}
	if r.Zonal {
		state.Claims = []string{r.claim(r.ordinal)}
	}
	p := &pod{replica: r, state: &state}
	c.pods[state.Ref()] = p
	return p
}

func (c *Cluster) change(p *pod, edit func(*model.Pod)) {
	p.state = new(*p.state)
	edit(p.state)
	c.publishPod(p)
}

func (c *Cluster) create(r *replica) {
	if p := c.newPod(r); !c.schedule(p) {
		c.pending = append(c.pending, p)
		c.change(p, func(state *model.Pod) { state.Unschedulable = "no node has room" })
	}
}

func (c *Cluster) start(p *pod, n *node) {
	n.pods = append(n.pods, p)
	c.change(p, func(state *model.Pod) { state.Node, state.Unschedulable, state.Since = n.Name, "", c.now })
	r := p.replica
	if r.Zonal {
		c.attach(n, 1)
	}
	c.after(r.Startup, func() {
		if p.gone || p.state.Terminating() || r.ordinal < r.Broken {
			return
		}
		if r.owed {
			r.owed, r.lost = false, r.lost-1
		}
		c.setReady(p, true)
	})
	if r.Kind == model.KindJob {
		c.after(r.Runs, func() { c.remove(p) })
	}
}

func (c *Cluster) setReady(p *pod, ready bool) {
	if p.state.Ready == ready || p.state.Terminating() {
		return
	}
	if ready {
		p.replica.ready++
	} else {
		p.replica.ready--
	}
	c.change(p, func(state *model.Pod) { state.Ready, state.Since = ready, c.now })
}

// Evict answers as the API server does. A pod that is gone is no error.
func (c *Cluster) Evict(name model.Ref) error {
	p := c.pods[name]
	if p == nil || p.state.Terminating() {
		return nil
	}
	r := p.replica
	if r.Operator != nil && r.Operator.Webhook {
		c.move(p)
		return model.ErrEvictionDenied
	}
	// A pod that runs and is not ready may go only while its budget is met.
	if r.MinAvailable > 0 && (p.state.Ready && r.ready <= r.MinAvailable || r.ordinal < r.Broken && r.ready < r.MinAvailable) {
		c.Refusals++
		return model.ErrEvictionRefused
	}
	c.Evictions++
	if r.Kind == model.KindJob {
		c.JobsKilled++
	} else if p.state.Ready {
		r.owed, r.lost, r.fewest = true, r.lost+1, min(r.fewest, r.ready-1)
		// A workload that had no room for all of its replicas may lose what it has gained meanwhile.
		if r.MinAvailable == 0 && r.lost > r.MaxUnavailable && len(c.pending) < r.lost {
			c.Breaches = append(c.Breaches, fmt.Sprintf("availability: %s %s lost %d ready replicas to evictions", r.Kind, r.Name, r.lost))
		}
	}
	c.delete(p)
	return nil
}

func (c *Cluster) move(p *pod) {
	if !p.moving {
		p.moving = true
		c.after(p.replica.Operator.After, func() { c.delete(p) })
	}
}

func (c *Cluster) delete(p *pod) {
	r := p.replica
	if p.gone {
		return
	}
	if p.state.Ready {
		r.ready--
	}
	c.change(p, func(state *model.Pod) { state.DeleteBy = c.now.Add(r.Grace) })
	if r.Kind != model.KindStatefulSet && r.Kind != model.KindJob {
		c.create(r)
	}
	c.after(r.Grace, func() {
		if n := c.nodes[p.state.Node]; n == nil || n.Ready {
			c.remove(p)
		}
	})
}

func (c *Cluster) remove(p *pod) {
	if p.gone {
		return
	}
	r, wasDeleted := p.replica, p.state.Terminating()
	c.setReady(p, false)
	p.gone = true
	delete(c.pods, p.state.Ref())
	if n := c.nodes[p.state.Node]; n != nil {
		n.pods = slices.DeleteFunc(n.pods, func(other *pod) bool { return other == p })
		c.rank(n)
		if r.Zonal {
			c.after(c.VolumeDetach, func() { c.attach(n, -1) })
		}
	}
	c.publishPod(p)
	if r.Kind == model.KindStatefulSet || !p.state.Pinned() && r.Kind != model.KindJob && !wasDeleted {
		c.create(r)
	}
}

// Pending counts the pods that fit on no node.
func (c *Cluster) Pending() int { return len(c.pending) }
