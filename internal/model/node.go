package model

import (
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// DoNotDisrupt is the annotation by which a pod or a Node holds off Karpenter.
const DoNotDisrupt = "karpenter.sh/do-not-disrupt"

// GPU is the resource by which pods ask for one.
const GPU corev1.ResourceName = "nvidia.com/gpu"

// Node is a Kubernetes Node. Its JSON form is that of a diagnosis bundle.
type Node struct {
	Name       string     `json:"name"`
	InstanceID string     `json:"instanceID,omitempty"`
	Traits     NodeTraits `json:"traits"`
	ServesAPI  bool       `json:"servesAPI"`
	Created    time.Time  `json:"created"`

	InternalIP string         `json:"-"`
	Kubelet    Version        `json:"-"`
	Runtime    string         `json:"-"`
	Labels     labels.Set     `json:"-"`
	PodRanges  []netip.Prefix `json:"-"`
	// Karpenter is set on a node that it launched, and NodePool if it also replaces the node when that drifts.
	Karpenter bool   `json:"-"`
	NodePool  string `json:"-"`

	// Ready is as kops has it: the condition of that name holds, and the network is not unavailable.
	Ready bool `json:"ready"`
	// Silent means that its kubelet has stopped reporting, so that the status of its pods is stale.
	Silent bool `json:"silent,omitempty"`
	// Since is when Ready last changed, and Complaint why it is false.
	Since     time.Time `json:"since"`
	Complaint string    `json:"complaint,omitempty"`
	// StartupTaint is one that an agent removes once the node can run pods. Taints are those that stay.
	StartupTaint    string         `json:"-"`
	Taints          []corev1.Taint `json:"-"`
	AttachedVolumes int            `json:"-"`

	Cordoned   bool      `json:"-"`
	CordonedAt time.Time `json:"cordonedAt,omitzero"`
	// Draining means that kops or we have begun to drain it, and not just that someone has cordoned it.
	Draining bool `json:"draining,omitempty"`
	// Tainted is the taint that kops and we put on the nodes that are due for replacement.
	Tainted bool `json:"-"`
	// Repels is the effect of our own taint, which keeps pods off a new node that they fail on.
	Repels corev1.TaintEffect `json:"-"`
	// NeedsUpdate is kops's annotation, which asks for a replacement whatever the node's template.
	NeedsUpdate  bool `json:"-"`
	DoNotDisrupt bool `json:"-"`
	// ScaleDownDisabled tells cluster-autoscaler to keep the node. ScaleDownHeld means that we set it, and not the user.
	ScaleDownDisabled bool `json:"-"`
	ScaleDownHeld     bool `json:"-"`
	// ScalingDown is set while cluster-autoscaler is removing the node.
	ScalingDown bool `json:"-"`
}

// IsStartupTaint reports whether an agent removes a taint once the node can run pods. Kubernetes, Cilium and the CSI
// drivers all end the names of theirs alike, and cluster-autoscaler has a prefix for any other.
func IsStartupTaint(key string) bool {
	return strings.HasSuffix(key, "not-ready") || strings.HasPrefix(key, "startup-taint.cluster-autoscaler.kubernetes.io/") ||
		key == "node.cloudprovider.kubernetes.io/uninitialized"
}

// IsReady is false for a Node that is not there.
func (n *Node) IsReady() bool { return n != nil && n.Ready }

// IsNotReady holds only for a Node that is there.
func (n *Node) IsNotReady() bool { return n != nil && !n.Ready }

// IsDraining is false for a Node that is not there.
func (n *Node) IsDraining() bool { return n != nil && n.Draining }

// IsCordoned is false for a Node that is not there.
func (n *Node) IsCordoned() bool { return n != nil && n.Cordoned }
