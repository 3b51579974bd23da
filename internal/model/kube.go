package model

import "errors"

// ErrEvictionRefused means that a pod has to stay for now, as a rule because of its disruption budget.
var ErrEvictionRefused = errors.New("the eviction is refused")

// ErrNoPortForward means that the way to one API server could not be opened, which says nothing of that server.
var ErrNoPortForward = errors.New("a port-forward to its API server failed")

// Node is a Kubernetes Node.
type Node struct {
	Name         string
	InstanceID   string
	InternalIP   string
	Architecture string
	// NodePool is set on a node that Karpenter replaces when it drifts.
	NodePool  string
	Kubelet   Version
	Ready     bool
	ServesAPI bool
	Cordoned  bool
	// NeedsUpdate is kops's annotation, which makes it replace a node whatever its template.
	NeedsUpdate bool
	// Tainted is the taint that kops puts on the nodes of a group that it is about to roll.
	Tainted bool
	// ScaleDownHeld is set where we, and not the user, told cluster-autoscaler to keep the node.
	ScaleDownHeld bool
	// ScaleDownDisabled is set whoever did so.
	ScaleDownDisabled bool
	// ScalingDown is set while cluster-autoscaler is removing the node.
	ScalingDown bool
}

// StaticPod is a control-plane or etcd pod that a kubelet runs from a file.
type StaticPod struct {
	// Component is its k8s-app label, such as kube-apiserver or etcd-manager-main.
	Component string
	Node      string
	// Version is that of its image, if the tag is one.
	Version Version
	Ready   bool
}

// The static pods that carry the Kubernetes version.
const (
	KubeAPIServer         = "kube-apiserver"
	KubeControllerManager = "kube-controller-manager"
	KubeScheduler         = "kube-scheduler"
)

// EtcdComponent is the static pod that runs a member of the named etcd cluster.
func EtcdComponent(etcdCluster string) string { return "etcd-manager-" + etcdCluster }

// EtcdHealth is one API server's answer about its etcd.
type EtcdHealth int

// The possible answers.
const (
	EtcdUnreachable EtcdHealth = iota
	EtcdUnhealthy
	EtcdHealthy
)

// Failure is one complaint of `kops validate cluster`.
type Failure struct {
	// Type is what is wrong, such as Machine, Node or Pod, and Name which one.
	Type    string `json:"type"`
	Name    string `json:"name"`
	Message string `json:"message"`
}

// Messages returns the text of each failure.
func Messages(failures []Failure) []string {
	messages := make([]string, len(failures))
	for i, failure := range failures {
		messages[i] = failure.Message
	}
	return messages
}
