// Package podsim is the part of Kubernetes that a drain meets, in memory: controllers, a scheduler, budgets and
// watches. It counts what evictions cost each workload, apart from the engine's own books. Only tests link it.
package podsim

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// Namespace holds every pod.
const Namespace = "default"

// Bare is the Kind of pods that have no controller.
const Bare model.Kind = "Pod"

// App is a workload.
type App struct {
	Name     string
	Kind     model.Kind
	Replicas int
	// MaxUnavailable is one by default. MinAvailable, if it is set, adds a budget.
	MaxUnavailable, MinAvailable int
	// Zonal gives each replica a volume in the zone where it first runs, and Local one on that very node.
	Zonal, Local bool
	// Selector is its pods' nodeSelector.
	Selector labels.Set
	// Ordered has a StatefulSet create no pod while one before it is not ready.
	Ordered bool
	// CrashesAfter is how long a pod is ready before each crash, where it fails. One with no probe is ready while it runs.
	CrashesAfter time.Duration
	// Startup is the time from being scheduled to being ready, and Grace from being evicted to being gone.
	Startup, Grace time.Duration
	// Broken is how many of its replicas never turn ready.
	Broken int
	// Quota, if it is set, is how many of its replicas get a pod.
	Quota int
	// StuckRollout adds a pod of a later revision, which no node takes.
	StuckRollout bool
	// CreatesAfter is how long an operator takes to create a pod in place of one that has gone.
	CreatesAfter time.Duration
	// Spread has its pods differ by at most one between the workers, cordoned ones included.
	Spread bool
	// Runs is how long a Job's pod takes to end. With NoRetry, the Job fails if that pod does.
	Runs    time.Duration
	NoRetry bool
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
	// Destroyed names the bare pods, local volumes and Jobs that are gone for good.
	Destroyed []string
	Breaches  []string
	// FailsOn, if it is set, says which pods crash on the node that they are on. It is asked at each start of a container.
	FailsOn func(*model.Pod) bool
	// HasRoom, if it is set, tells the nodes that are large enough for a pod.
	HasRoom func(node string) bool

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
	labels   labels.Set
	replicas []*replica
	ready    int
	// lost counts the replicas that were ready when evicted, and are not ready again.
	lost int
	// fewest is the least that were ready after an eviction.
	fewest int
	// lent is its budget, if that is the product's.
	lent model.LentBudget
}

// replica outlives its pods.
type replica struct {
	*app
	ordinal int
	// zone and home are where its volume is.
	zone, home string
	owed       bool
	pod        *pod
}

type pod struct {
	// state is replaced at each change, since watchers keep it.
	state        *model.Pod
	replica      *replica
	gone, moving bool
	// works is set while its container runs well.
	works bool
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
	if a.Selector != nil {
		a.Pod.Placement = &model.Placement{Affinity: selecting(a.Selector)}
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
		a.replicas = append(a.replicas, &replica{app: a, ordinal: i})
		c.create(a.replicas[i])
	}
	if a.StuckRollout {
		c.change(c.newPod(&replica{app: a, ordinal: a.Replicas}), func(state *model.Pod) { state.Unschedulable = "no node matches" })
	}
}

func (c *Cluster) app(name string) *app {
	return c.apps[slices.IndexFunc(c.apps, func(a *app) bool { return a.Name == name })]
}

// Fewest is the least replicas of a workload that an eviction has left ready.
func (c *Cluster) Fewest(name string) int { return c.app(name).fewest }

// Ready counts a workload's ready replicas.
func (c *Cluster) Ready(name string) int { return c.app(name).ready }

func (a *app) ref() model.Ref { return model.Ref{Namespace: Namespace, Name: a.Name} }

func (a *app) describe(d snapshot.Delta) {
	switch a.Kind {
	case model.KindDaemonSet:
		d.DaemonSets[a.ref()] = &model.DaemonSet{Ref: a.ref(), Affinity: onWorkers}
	case model.KindDeployment, model.KindStatefulSet:
		d.Workloads[model.Owner{Kind: a.Kind, Ref: a.ref()}] = &model.Workload{Replicas: a.Replicas, MaxUnavailable: a.MaxUnavailable, Ordered: a.Ordered}
	case model.KindJob:
		d.Jobs[a.ref()] = &model.Job{SurvivesEviction: !a.NoRetry}
	}
	a.describeBudget(d)
	for _, r := range a.replicas {
		r.describeVolume(d)
	}
}

func (a *app) describeBudget(d snapshot.Delta) {
	if a.MinAvailable > 0 {
		name := cmp.Or(a.lent.Ref, a.ref())
		d.PDBs[name] = &model.PDB{
			Ref: name, Selector: labels.SelectorFromValidatedSet(labels.Set{"app": a.Name}), Managed: a.Operator != nil,
			MinAvailable: new(intstr.FromInt(a.MinAvailable)),
			Observed:     true, Allowed: max(0, a.ready-a.MinAvailable), Healthy: a.ready, Desired: a.MinAvailable, Expected: a.Replicas,
		}
		if budget := d.PDBs[name]; name != a.ref() {
			budget.IsLent, budget.MinAvailable, budget.MaxUnavailable = true, nil, new(intstr.FromInt(a.lent.MaxUnavailable))
		}
	}
}

// Lend gives a workload a budget.
func (c *Cluster) Lend(budget model.LentBudget) {
	a := c.app(budget.Labels["app"])
	a.lent, a.MinAvailable = budget, a.Replicas-budget.MaxUnavailable
	c.publish(a.describeBudget)
}

// DeleteLent returns how many there were.
func (c *Cluster) DeleteLent() (deleted int) {
	for _, a := range model.Where(c.apps, func(a *app) bool { return a.lent.Name != "" }) {
		c.publish(func(d snapshot.Delta) { d.PDBs[a.lent.Ref] = nil })
		a.lent, a.MinAvailable, deleted = model.LentBudget{}, 0, deleted+1
	}
	return deleted
}
