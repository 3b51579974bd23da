package model

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Workload is a Deployment or a StatefulSet.
type Workload struct {
	Replicas int
	// MaxUnavailable is how many replicas may be lost to evictions at once. It is at least one.
	MaxUnavailable int
	// Ordered is set for a StatefulSet that creates a pod only once all those before it are ready.
	Ordered bool
}

// HeldPartition keeps a StatefulSet from rolling out. It is above any ordinal, also after a scale-up.
const HeldPartition = math.MaxInt32

// Job is one that has not ended.
type Job struct {
	// SurvivesEviction is set if it would go on with all of its running pods evicted.
	SurvivesEviction bool
}

// PDB is a PodDisruptionBudget.
type PDB struct {
	Ref
	Selector                     labels.Selector
	MinAvailable, MaxUnavailable *intstr.IntOrString
	// Managed means that an operator owns it, and may move the pod or lift the budget on seeing a cordon.
	Managed bool
	// IsLent is set for one of ours, which lasts only while Karpenter drains.
	IsLent bool
	// EvictsUnhealthy is set if its unhealthyPodEvictionPolicy is AlwaysAllow.
	EvictsUnhealthy bool

	// Observed is set once the disruption controller has seen this revision, which makes the rest meaningful.
	Observed                            bool
	Allowed, Healthy, Desired, Expected int
	// Since is when it last began or ceased to allow disruptions.
	Since time.Time
	// SyncFailure is why the controller cannot work the budget out.
	SyncFailure string
}

// LentBudget is a PodDisruptionBudget that we give a workload which has none.
type LentBudget struct {
	Ref
	Labels         map[string]string
	MaxUnavailable int
}

// Covers reports whether evicting the pod asks this budget.
func (b *PDB) Covers(pod *Pod) bool {
	return b.Namespace == pod.Namespace && b.Selector.Matches(pod.Labels)
}

// AllowUnhealthyEvictions is the command that lets pods which are not ready go, whatever the budget's count.
func (b *PDB) AllowUnhealthyEvictions() string {
	return fmt.Sprintf(`kubectl --namespace %s patch poddisruptionbudget %s --type merge --patch '{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}'`,
		ShellQuote(b.Namespace), ShellQuote(b.Name))
}

// DaemonSet is a workload that each new node must be able to run.
type DaemonSet struct {
	Ref
	Images []string
	// Architecture is set if its node selector allows only one, and Node if it is tied to one by name.
	Architecture, Node string
	Placement
}

// Placement is what a pod asks of a node.
type Placement struct {
	Affinity    nodeaffinity.RequiredNodeAffinity
	Tolerations []corev1.Toleration
}

// Fits judges by the node's labels and lasting taints.
func (p *Placement) Fits(node *Node) bool {
	// An affinity that cannot be parsed matches nothing.
	selected, _ := p.Affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}})
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, node.Taints, p.Tolerations, nil, true)
	return selected && !repelled
}

// RunsOn judges as the DaemonSet controller will once the node has lost its start-up taints.
func (d *DaemonSet) RunsOn(node *Node) bool {
	return cmp.Or(d.Node, node.Name) == node.Name && d.Fits(node)
}

// DaemonSetFaults has a sentence, by namespace and name, for each DaemonSet that belongs on a node and has no Ready
// pod among the node's pods.
func DaemonSetFaults(node *Node, sets iter.Seq[*DaemonSet], pods iter.Seq[*Pod]) map[string]string {
	podOf := map[Ref]*Pod{}
	for pod := range pods {
		if set := pod.Owner().Ref; pod.Controller == KindDaemonSet && !pod.Terminating() && (podOf[set] == nil || pod.Ready) {
			podOf[set] = pod
		}
	}
	faults := map[string]string{}
	for set := range sets {
		switch pod := podOf[set.Ref]; {
		case pod == nil && set.RunsOn(node):
			faults[set.String()] = fmt.Sprintf("DaemonSet %s has no pod on %s", set, node.Name)
		case pod != nil && !pod.Ready:
			faults[set.String()] = fmt.Sprintf("DaemonSet %s has no Ready pod on %s: %s", set, node.Name, pod.Trouble())
		}
	}
	return faults
}

// Volume is a PersistentVolume that a claim is bound to.
type Volume struct {
	Claim Ref
	// Affinity selects the nodes that can mount it. It is nil if all can.
	Affinity *nodeaffinity.LazyErrorNodeSelector
	// Local is set for a local or hostPath volume.
	Local bool
}

// Volumes are by claim.
type Volumes map[Ref]*Volume

// ByClaim files a list of volumes.
func ByClaim(volumes []Volume) Volumes {
	filed := Volumes{}
	for volume := range Pointers(volumes) {
		filed[volume.Claim] = volume
	}
	return filed
}

// Of returns those that a pod mounts.
func (v Volumes) Of(pod *Pod) (mounted []*Volume) {
	for _, claim := range pod.Claims {
		if volume := v[Ref{Namespace: pod.Namespace, Name: claim}]; volume != nil {
			mounted = append(mounted, volume)
		}
	}
	return mounted
}

// Event is a warning event.
type Event struct {
	Object      string
	Reason      string
	Message     string
	First, Last time.Time
}
