package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Ref names an object in a namespace.
type Ref = types.NamespacedName

// Kind is the kind of a pod's controller.
type Kind string

// The controllers that get treatment of their own.
const (
	KindDeployment  Kind = "Deployment"
	KindReplicaSet  Kind = "ReplicaSet"
	KindStatefulSet Kind = "StatefulSet"
	KindDaemonSet   Kind = "DaemonSet"
	KindJob         Kind = "Job"
)

// IsCustom reports whether the controller is an operator, and none of Kubernetes's own.
func (k Kind) IsCustom() bool {
	return !slices.Contains([]Kind{"", KindDeployment, KindReplicaSet, KindStatefulSet, KindDaemonSet, KindJob, "ReplicationController"}, k)
}

// RevisionLabel tells the ReplicaSets of one Deployment apart.
const RevisionLabel = "pod-template-hash"

// Pod is a pod that has not ended. There can be 150,000 of them. It has no place for a variable or an argument, since
// its JSON form is that of a diagnosis bundle.
type Pod struct {
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	UID       string     `json:"uid"`
	Node      string     `json:"node,omitempty"`
	Labels    labels.Set `json:"-"`
	// Workload is the same for all replicas. Controller is empty for a static pod, and for a bare one.
	Workload   string `json:"workload"`
	Controller Kind   `json:"controller,omitempty"`
	Static     bool   `json:"static,omitempty"`
	// Critical pods are those that kops's validation waits for. NodeCritical ones matter to their own node only.
	Critical     bool `json:"critical,omitempty"`
	NodeCritical bool `json:"-"`
	HostNetwork  bool `json:"hostNetwork,omitempty"`
	// ToleratesCordon means that the scheduler may put its successor on the node that is being drained.
	ToleratesCordon bool `json:"-"`
	// DoNotDisrupt is Karpenter's annotation, and NotSafeToEvict cluster-autoscaler's.
	DoNotDisrupt   bool `json:"-"`
	NotSafeToEvict bool `json:"-"`
	// Ends is set if its containers are not started again once they have succeeded.
	Ends bool `json:"-"`
	// DiskScratch is set if it has an emptyDir on the node's disk, and HostData if it writes data into a hostPath.
	DiskScratch bool     `json:"-"`
	HostData    bool     `json:"-"`
	Claims      []string `json:"-"`
	Images      []string `json:"images"`
	// Placement is nil if it asks nothing of its node, and tolerates no lasting taint.
	Placement   *Placement    `json:"-"`
	GracePeriod time.Duration `json:"-"`

	Pending bool `json:"pending,omitempty"`
	Ready   bool `json:"ready"`
	// Restarts are those of a container that has not been running for long since.
	Restarts int32 `json:"-"`
	// Since is when Ready last changed, or else when the pod was scheduled or created.
	Since time.Time `json:"since"`
	// Unschedulable is the scheduler's complaint.
	Unschedulable string `json:"unschedulable,omitempty"`
	// DeleteBy is when the grace period of a deleted pod ends.
	DeleteBy   time.Time `json:"dueGone,omitzero"`
	Finalizers []string  `json:"finalizers,omitempty"`
	// Failing is the first container, in the order of starting, that is not ready.
	Failing Container `json:"failing,omitzero"`

	// Version, ServiceRange and TrustFlags are those of a static pod of Kubernetes's own.
	TrustFlags   map[string][]string `json:"-"`
	Version      Version             `json:"-"`
	ServiceRange string              `json:"serviceRange,omitempty"`
}

// TrustFlags are the flags by which the cluster's parts know each other, with the setting that each is made from.
// None holds a secret.
var TrustFlags = map[string]string{
	"service-account-issuer": "kubeAPIServer.serviceAccountIssuer", "service-account-jwks-uri": "kubeAPIServer.serviceAccountJWKSURI",
	"api-audiences": "kubeAPIServer.apiAudiences", "authorization-mode": "kubeAPIServer.authorizationMode",
	"cluster-name": "kubeControllerManager.clusterName",
}

// The static pods that carry the Kubernetes version.
const (
	KubeAPIServer         = "kube-apiserver"
	KubeControllerManager = "kube-controller-manager"
	KubeScheduler         = "kube-scheduler"
)

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Ref names the pod.
func (p *Pod) Ref() Ref { return Ref{Namespace: p.Namespace, Name: p.Name} }

// Component is the name of a control-plane pod, such as kube-apiserver or etcd-manager-main.
func (p *Pod) Component() string { return p.Labels["k8s-app"] }

// Terminating reports whether the pod has been deleted.
func (p *Pod) Terminating() bool { return !p.DeleteBy.IsZero() }

// IsWithinGrace holds for a pod that has been deleted, until its grace period ends.
func (p *Pod) IsWithinGrace() bool { return time.Now().Before(p.DeleteBy) }

// HasSuccessor reports whether a controller would create another in its place, on some other node.
func (p *Pod) HasSuccessor() bool {
	switch p.Controller {
	case "", KindJob, KindDaemonSet:
		return false
	}
	return !p.Static
}

// Pinned reports whether the pod belongs to its node, and so is never evicted.
func (p *Pod) Pinned() bool { return p.Static || p.Controller == KindDaemonSet }

// Evictable reports whether draining its node would evict the pod.
func (p *Pod) Evictable() bool { return p.Node != "" && !p.Pinned() }

// Owner is a pod's controller, or the Deployment above its ReplicaSet.
type Owner struct {
	Kind Kind
	Ref
}

func (o Owner) String() string { return cmp.Or(string(o.Kind), "Pod") + " " + o.Ref.String() }

// Owner has no Kind for a pod without a controller.
func (p *Pod) Owner() Owner {
	owner := Owner{Kind: p.Controller, Ref: Ref{Namespace: p.Namespace, Name: p.Workload}}
	if p.Controller == KindReplicaSet && p.Labels[RevisionLabel] != "" {
		owner.Kind = KindDeployment
	}
	return owner
}

// Trouble says in a few words why the pod is not Ready. It quotes nothing that a container wrote.
func (p *Pod) Trouble() string {
	c, kind := p.Failing, "container"
	if c.Init {
		kind = "init container"
	}
	switch {
	case p.Node == "":
		return "it is not scheduled"
	case c.Name == "" && p.Pending:
		return "it has not started"
	case c.Name == "":
		return "it is not Ready"
	case c.Crashed:
		return fmt.Sprintf("%s %s exits with code %d (%s, %s)", kind, c.Name, c.ExitCode, c.Reason, Count(int(c.Restarts), "restart"))
	case c.Running:
		return fmt.Sprintf("%s %s runs but is not ready", kind, c.Name)
	}
	return fmt.Sprintf("%s %s waits (%s)", kind, c.Name, c.Reason)
}

// Container is the state of a container that is not ready.
type Container struct {
	Name    string `json:"name"`
	Image   string `json:"image"`
	Init    bool   `json:"init,omitempty"`
	Running bool   `json:"running,omitempty"`
	// Crashed means that it has just ended, with ExitCode, and is to be started again.
	Crashed  bool  `json:"crashed,omitempty"`
	ExitCode int32 `json:"exitCode,omitempty"`
	Restarts int32 `json:"restarts,omitempty"`
	// Reason and Message say why it waits, or why it ended.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}
