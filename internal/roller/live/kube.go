// Package live is what the roller knows of a cluster from moment to moment. Each type keeps only the fields that a
// decision needs, so that 150,000 pods fit in little memory.
package live

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// Name identifies an object in a namespace.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Kind is the kind of a pod's controller.
type Kind string

// The controllers that get treatment of their own.
const (
	Deployment  Kind = "Deployment"
	StatefulSet Kind = "StatefulSet"
	DaemonSet   Kind = "DaemonSet"
	Job         Kind = "Job"
)

// Owner is a pod's controller, or the Deployment above its ReplicaSet. It is zero for a bare pod.
type Owner struct {
	Kind Kind
	Name
}

func (o Owner) String() string { return string(o.Kind) + " " + o.Name.String() }

// Node is a Kubernetes Node.
type Node struct {
	Name, InstanceID string
	Labels           labels.Set
	// Taints are those that keep pods away for good.
	Taints []Taint
	// Ready also requires that its network is up, and that it has shed the taints that a node starts with.
	Ready     bool
	ServesAPI bool
	Cordoned  bool
	// Marked is kops's taint for a node that is due for replacement.
	Marked bool
}

// Taint is a node's taint or, with empty fields standing for anything, a toleration.
type Taint struct {
	Key, Value, Effect string
	// AnyValue is set in a toleration whose operator is not Equal.
	AnyValue bool
}

// UID tells a pod from a later one of the same name.
type UID string

// Priority is a pod's priority class, as far as kops's validation cares.
type Priority int

// The priorities.
const (
	Ordinary Priority = iota
	NodeCritical
	ClusterCritical
)

// Pod is a Kubernetes Pod.
type Pod struct {
	Name
	UID      UID
	Node     string
	Owner    Owner
	Labels   labels.Set
	Claims   []string
	Created  time.Time
	Priority Priority
	Ready    bool
	// Static is set for the mirror of a pod that a kubelet runs from a file.
	Static      bool
	Terminating bool
	Finished    bool
}

// Pinned reports whether the pod belongs to its node, and so is never evicted.
func (p *Pod) Pinned() bool { return p.Static || p.Owner.Kind == DaemonSet }

// Workload is a Deployment or a StatefulSet.
type Workload struct {
	Replicas int
	// MaxUnavailable is how many replicas may be lost to evictions at once. It is at least one.
	MaxUnavailable int
}

// Budget is a PodDisruptionBudget.
type Budget struct {
	Selector labels.Selector
	// Allowed is how many evictions it would allow now, and Slack how many if every pod were healthy.
	Allowed, Slack int
}

// Daemon says which nodes a DaemonSet runs on.
type Daemon struct {
	// Selectors are alternatives.
	Selectors   []labels.Selector
	Tolerations []Taint
}

// RunsOn reports whether the node is due a pod.
func (d *Daemon) RunsOn(node *Node) bool {
	for _, taint := range node.Taints {
		if !d.tolerates(taint) {
			return false
		}
	}
	for _, selector := range d.Selectors {
		if selector.Matches(node.Labels) {
			return true
		}
	}
	return false
}

func (d *Daemon) tolerates(taint Taint) bool {
	for _, t := range d.Tolerations {
		if (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect) && (t.AnyValue || t.Value == taint.Value) {
			return true
		}
	}
	return false
}

// Volume is a PersistentVolume that can be mounted in one zone only.
type Volume struct{ Claim Name }

// Delta has the latest state of each object that changed, or nil for one that is gone.
type Delta struct {
	Nodes     map[string]*Node
	Pods      map[UID]*Pod
	Workloads map[Owner]*Workload
	Budgets   map[Name]*Budget
	Daemons   map[Name]*Daemon
	Volumes   map[string]*Volume
}

// NewDelta returns an empty Delta.
func NewDelta() Delta {
	return Delta{
		Nodes: map[string]*Node{}, Pods: map[UID]*Pod{}, Workloads: map[Owner]*Workload{},
		Budgets: map[Name]*Budget{}, Daemons: map[Name]*Daemon{}, Volumes: map[string]*Volume{},
	}
}

// Feed follows a cluster.
type Feed interface {
	// Next returns what changed since the last call, waiting up to patience for something to. The first Delta is the
	// whole cluster. While the feed is behind it returns an error that may pass, and keeps the changes for later.
	Next(patience time.Duration) (Delta, error)
	Close()
}
