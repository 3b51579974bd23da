// Package live is what the roller knows of a cluster from moment to moment. Each type keeps only the fields that a
// decision needs, so that 150,000 pods fit in little memory.
package live

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Name identifies an object in a namespace.
type Name = types.NamespacedName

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
	Taints []corev1.Taint
	// Ready also requires that its network is up, and that it has shed the taints that a node starts with.
	Ready     bool
	ServesAPI bool
	Cordoned  bool
	// Marked is kops's taint for a node that is due for replacement.
	Marked bool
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
	// Node is set if it is tied to one by name.
	Node        string
	Affinity    nodeaffinity.RequiredNodeAffinity
	Tolerations []corev1.Toleration
}

// RunsOn judges as the DaemonSet controller will once the node has lost the taints that it is born with.
func (d *Daemon) RunsOn(node *Node) bool {
	// An affinity that cannot be parsed matches nothing.
	selected, _ := d.Affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}})
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, node.Taints, d.Tolerations, nil, true)
	return cmp.Or(d.Node, node.Name) == node.Name && selected && !repelled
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
