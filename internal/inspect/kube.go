package inspect

import (
	"net/netip"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Addresses are those that the running cluster has handed out.
type Addresses struct {
	// API and DNS are the addresses of the kubernetes and kube-dns Services. DNS is zero if there is no such Service.
	API, DNS netip.Addr
	// ServiceRanges are those that the API servers were started with.
	ServiceRanges []netip.Prefix
}

// DoNotDisrupt is the annotation by which a pod or a Node holds off Karpenter.
const DoNotDisrupt = "karpenter.sh/do-not-disrupt"

// Machine is what a Node reports about the system under it.
type Machine struct {
	Node         string
	Created      time.Time
	OS           string
	Runtime      string
	Architecture string
	PodRanges    []netip.Prefix
	// Karpenter is set on a node that Karpenter launched, and that is thus in no Auto Scaling group.
	Karpenter    bool
	DoNotDisrupt bool
}

// Ref names an object in a namespace.
type Ref = types.NamespacedName

// Pod is the little of a pod that bears on a drain. There can be 150,000 of them.
type Pod struct {
	Ref
	Node   string
	Labels labels.Set
	// Controller is the kind of its controller: "" if it has none, and "Node" for a static pod.
	Controller string
	Pending    bool
	Ready      bool
	// DeleteBy is when a pod that is being deleted should have been gone.
	DeleteBy   time.Time
	Finalizers []string
	Claims     []string
	// DiskScratch is set if it has an emptyDir on the node's disk.
	DiskScratch bool
	// DoNotDisrupt is Karpenter's annotation.
	DoNotDisrupt bool
}

// Evicted reports whether draining its node would evict the pod.
func (p Pod) Evicted() bool {
	return p.Node != "" && p.Controller != "DaemonSet" && p.Controller != "Node"
}

// DaemonSet is a workload that each new node must be able to run.
type DaemonSet struct {
	Ref
	Images []string
	// Architecture is set if its node selector allows only one.
	Architecture string
}

// Budget is a PodDisruptionBudget.
type Budget struct {
	Ref
	Selector                     labels.Selector
	MinAvailable, MaxUnavailable *intstr.IntOrString
	// Observed is set once the disruption controller has seen this revision, which makes the rest meaningful.
	Observed bool
	// Expected is how many pods their controllers ask for.
	Expected int
	Allowed  int
	// SyncFailure is why the controller cannot work the budget out.
	SyncFailure string
	// Managed means that an operator owns it, and may lift it on seeing a cordon.
	Managed bool
}

// Webhook is an admission webhook that fails closed and is served from inside the cluster.
type Webhook struct {
	// Kind and Configuration name the object that holds it, as kubectl takes them.
	Kind, Configuration string
	Name                string
	Service             Ref
	Rules               []admissionv1.RuleWithOperations
	Namespaces, Objects labels.Selector
	// Conditional is set if it has match conditions, which only the API server can evaluate.
	Conditional bool
	// Backends are the Service's ready endpoints.
	Backends []Backend
}

// Backend is an endpoint of a Service. Both fields are empty for one outside the cluster.
type Backend struct {
	Pod, Node string
}

// DeprecatedAPI is a version of a resource that has been asked for since the API server started.
type DeprecatedAPI struct {
	// Name is such as "flowschemas.flowcontrol.apiserver.k8s.io/v1beta3".
	Name string
	// RemovedIn is the first minor version of Kubernetes that does not serve it.
	RemovedIn int
}
