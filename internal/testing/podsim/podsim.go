// Package podsim is the part of Kubernetes that a drain meets, in memory: controllers, a scheduler, budgets and
// watches. It counts what evictions cost each workload, apart from the roller's own books. Only tests link it.
package podsim

import (
	"cmp"
	"container/heap"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Namespace holds every pod.
const Namespace = "default"

// App is a workload.
type App struct {
	Name     string
	Kind     live.Kind
	Replicas int
	// MaxUnavailable is one by default. MinAvailable, if it is set, adds a budget.
	MaxUnavailable, MinAvailable int
	// Zonal gives each replica a volume in the zone where it first runs.
	Zonal    bool
	Priority live.Priority
	// Startup is the time from being scheduled to being ready, and Grace from being evicted to being gone.
	Startup, Grace time.Duration
	// Broken is how many of its replicas never turn ready.
	Broken int
}

// Cluster is not safe for concurrent use. Call Advance before anything else, to catch up with the clock.
type Cluster struct {
	// PodsPerNode is a node's room, DaemonSets aside.
	PodsPerNode int
	Evictions   int
	Refusals    int
	Breaches    []string

	now     time.Time
	timers  timers
	nodes   map[string]*node
	zones   []*zone
	apps    []*app
	daemons []*app
	pods    map[live.Name]*pod
	pending []*pod
	serial  int
	watches []*Watch
}

type app struct {
	App
	ready int
	// lost counts the replicas that were ready when evicted, and are not ready again.
	lost int
}

// replica outlives its pods.
type replica struct {
	*app
	ordinal int
	zone    string
	owed    bool
}

type pod struct {
	state   live.Pod
	replica *replica
	gone    bool
}

// New returns an empty cluster.
func New() *Cluster {
	return &Cluster{PodsPerNode: 110, now: time.Now(), nodes: map[string]*node{}, pods: map[live.Name]*pod{}}
}

// Deploy creates a workload. A DaemonSet runs on every worker, and has no Replicas.
func (c *Cluster) Deploy(spec App) {
	a := &app{App: spec}
	a.Kind, a.MaxUnavailable = cmp.Or(a.Kind, live.Deployment), max(1, a.MaxUnavailable)
	if a.Kind == live.DaemonSet {
		c.daemons = append(c.daemons, a)
		for _, n := range c.nodes {
			c.startDaemon(a, n)
		}
	} else {
		c.apps = append(c.apps, a)
	}
	c.publish(func(d live.Delta) { a.describe(d) })
	for i := range a.Replicas {
		c.create(&replica{app: a, ordinal: i})
	}
}

func (a *app) name() live.Name { return live.Name{Namespace: Namespace, Name: a.Name} }

func (a *app) describe(d live.Delta) {
	switch a.Kind {
	case live.DaemonSet:
		d.Daemons[a.name()] = &live.Daemon{}
	case live.Deployment, live.StatefulSet:
		d.Workloads[live.Owner{Kind: a.Kind, Name: a.name()}] = &live.Workload{Replicas: a.Replicas, MaxUnavailable: a.MaxUnavailable}
	}
	a.describeBudget(d)
	for i := 0; a.Zonal && i < a.Replicas; i++ {
		d.Volumes[a.claim(i)] = &live.Volume{Claim: live.Name{Namespace: Namespace, Name: a.claim(i)}}
	}
}

func (a *app) claim(ordinal int) string { return fmt.Sprintf("data-%s-%d", a.Name, ordinal) }

func (a *app) describeBudget(d live.Delta) {
	if a.MinAvailable > 0 {
		d.Budgets[a.name()] = &live.Budget{
			Selector: labels.SelectorFromValidatedSet(labels.Set{"app": a.Name}),
			Allowed:  max(0, a.ready-a.MinAvailable), Slack: a.Replicas - a.MinAvailable,
		}
	}
}

func (c *Cluster) newPod(r *replica) *pod {
	c.serial++
	name := fmt.Sprintf("%s-%06d", r.Name, c.serial)
	if r.Kind == live.StatefulSet {
		name = fmt.Sprintf("%s-%d", r.Name, r.ordinal)
	}
	p := &pod{replica: r, state: live.Pod{
		Name: live.Name{Namespace: Namespace, Name: name}, UID: live.UID(fmt.Sprint(c.serial)), Created: c.now, Priority: r.Priority,
		Owner: live.Owner{Kind: r.Kind, Name: r.name()}, Labels: labels.Set{"app": r.Name},
	}}
	if r.Zonal {
		p.state.Claims = []string{r.claim(r.ordinal)}
	}
	c.pods[p.state.Name] = p
	return p
}

func (c *Cluster) create(r *replica) {
	if p := c.newPod(r); !c.schedule(p) {
		c.pending = append(c.pending, p)
		c.publishPod(p)
	}
}

func (c *Cluster) start(p *pod, n *node) {
	p.state.Node = n.Name
	n.pods = append(n.pods, p)
	c.publishPod(p)
	r := p.replica
	c.after(r.Startup, func() {
		if p.gone || p.state.Terminating || r.ordinal < r.Broken {
			return
		}
		if r.owed {
			r.owed, r.lost = false, r.lost-1
		}
		p.state.Ready, r.ready = true, r.ready+1
		c.publishPod(p)
	})
}

// Evict answers as the API server does. A pod that is gone is no error.
func (c *Cluster) Evict(name live.Name) error {
	p := c.pods[name]
	if p == nil || p.state.Terminating {
		return nil
	}
	r := p.replica
	if p.state.Ready && r.MinAvailable > 0 && r.ready <= r.MinAvailable {
		c.Refusals++
		return model.ErrEvictionRefused
	}
	c.Evictions++
	if p.state.Ready {
		r.owed, r.lost, r.ready = true, r.lost+1, r.ready-1
		if r.MinAvailable == 0 && r.Kind != live.Job && r.lost > r.MaxUnavailable {
			c.Breaches = append(c.Breaches, fmt.Sprintf("availability: %s %s lost %d ready replicas to evictions", r.Kind, r.Name, r.lost))
		}
	}
	p.state.Terminating = true
	c.publishPod(p)
	if r.Kind != live.StatefulSet {
		c.create(r)
	}
	c.after(r.Grace, func() { c.remove(p) })
	return nil
}

func (c *Cluster) remove(p *pod) {
	if p.gone {
		return
	}
	r := p.replica
	if p.gone = true; p.state.Ready && !p.state.Terminating {
		r.ready--
	}
	delete(c.pods, p.state.Name)
	if n := c.nodes[p.state.Node]; n != nil {
		n.pods = slices.DeleteFunc(n.pods, func(other *pod) bool { return other == p })
		c.rank(n)
	}
	c.publishPod(p)
	if r.Kind == live.StatefulSet || r.Kind != live.DaemonSet && !p.state.Terminating {
		c.create(r)
	}
}

// Pending counts the pods that fit on no node.
func (c *Cluster) Pending() int { return len(c.pending) }

type timer struct {
	at     time.Time
	serial int
	fire   func()
}

type timers []timer

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t timers) Less(i, j int) bool {
	return cmp.Or(t[i].at.Compare(t[j].at), cmp.Compare(t[i].serial, t[j].serial)) < 0
}
func (t *timers) Push(item any) { *t = append(*t, item.(timer)) }
func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = slices.Delete(*t, len(*t)-1, len(*t))
	return last
}

func (c *Cluster) after(delay time.Duration, fire func()) {
	c.serial++
	heap.Push(&c.timers, timer{c.now.Add(delay), c.serial, fire})
}

// Advance does, in order, what has fallen due.
func (c *Cluster) Advance() {
	now := time.Now()
	for len(c.timers) > 0 && !c.timers[0].at.After(now) {
		due := heap.Pop(&c.timers).(timer)
		c.now = due.at
		due.fire()
	}
	c.now = now
}
