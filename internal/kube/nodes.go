package kube

import (
	"context"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	needsUpdateAnnotation = "kops.k8s.io/needs-update"
	rollingTaint          = "kops.k8s.io/scheduled-for-update"
	scalingDownTaint      = "ToBeDeletedByClusterAutoscaler"
	scaleDownAnnotation   = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// heldAnnotation marks a scaleDownAnnotation as ours, and keeps the value that it had: "absent" if it had none.
	heldAnnotation = "kops-safe-upgrade/scale-down-disabled-was"
	wasAbsent      = "absent"
)

// Nodes lists every Node.
func (c *Client) Nodes(ctx context.Context) ([]model.Node, error) {
	return eachNode(ctx, c, describeNode)
}

func describeNode(node *corev1.Node) model.Node {
	// A kubelet that reports no readable version counts as behind.
	kubelet, _ := model.ParseVersion(node.Status.NodeInfo.KubeletVersion)
	described := model.Node{
		Name:              node.Name,
		NodePool:          node.Labels["karpenter.sh/nodepool"],
		Kubelet:           kubelet,
		Architecture:      node.Status.NodeInfo.Architecture,
		ServesAPI:         servesAPI(node),
		Cordoned:          node.Spec.Unschedulable,
		NeedsUpdate:       metav1.HasAnnotation(node.ObjectMeta, needsUpdateAnnotation),
		Tainted:           slices.ContainsFunc(node.Spec.Taints, isTaint(rollingTaint)),
		ScalingDown:       slices.ContainsFunc(node.Spec.Taints, isTaint(scalingDownTaint)),
		ScaleDownHeld:     metav1.HasAnnotation(node.ObjectMeta, heldAnnotation),
		ScaleDownDisabled: node.Annotations[scaleDownAnnotation] == "true",
	}
	if node.Spec.ProviderID != "" {
		described.InstanceID = path.Base(node.Spec.ProviderID)
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && described.InternalIP == "" {
			described.InternalIP = address.Address
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			described.Ready = condition.Status == corev1.ConditionTrue
		}
	}
	return described
}

func servesAPI(node *corev1.Node) bool {
	return metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/control-plane") ||
		metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/api-server")
}

func isTaint(key string) func(corev1.Taint) bool {
	return func(taint corev1.Taint) bool { return taint.Key == key }
}

// MarkNeedsUpdate makes kops replace a node. Unlike --force, this survives an interruption.
func (c *Client) MarkNeedsUpdate(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, needsUpdateAnnotation, "")
	})
}

// HoldScaleDown tells cluster-autoscaler to keep a node, unless it has been told so already.
func (c *Client) HoldScaleDown(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		was, present := node.Annotations[scaleDownAnnotation]
		if was == "true" {
			return
		}
		if !present {
			was = wasAbsent
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, heldAnnotation, was)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, scaleDownAnnotation, "true")
	})
}

// ReleaseScaleDown undoes HoldScaleDown.
func (c *Client) ReleaseScaleDown(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		was, held := node.Annotations[heldAnnotation]
		if !held {
			return
		}
		delete(node.Annotations, heldAnnotation)
		if node.Annotations[scaleDownAnnotation] = was; was == wasAbsent {
			delete(node.Annotations, scaleDownAnnotation)
		}
	})
}

// ClearRollMarks removes the taint of an unfinished roll and, if asked, the cordon and label of an unfinished drain.
func (c *Client) ClearRollMarks(ctx context.Context, name string, uncordon bool) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isTaint(rollingTaint))
		if !uncordon {
			return
		}
		node.Spec.Unschedulable = false
		// Control-plane nodes are born with this label.
		if !servesAPI(node) {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
	})
}

// editNode patches a node with what edit changes, provided that nobody else has changed it meanwhile.
// A node that is gone needs no edit.
func (c *Client) editNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	return c.do(ctx, "changing node "+name, func(api *connection) error {
		err := patchWith(ctx, api.CoreV1().Nodes(), name, edit)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
