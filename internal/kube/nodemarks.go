package kube

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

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
		node.Annotations[scaleDownAnnotation] = was
		if was == wasAbsent {
			delete(node.Annotations, scaleDownAnnotation)
		}
	})
}

// Taint sets kops's taint, which makes the scheduler prefer other nodes.
func (c *Client) Taint(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		if !slices.ContainsFunc(node.Spec.Taints, isTaint(rollingTaint)) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: rollingTaint, Effect: corev1.TaintEffectPreferNoSchedule})
		}
	})
}

// Repel keeps new pods off a node, with a taint of our own. With no effect, it removes that taint.
func (c *Client) Repel(ctx context.Context, name string, effect corev1.TaintEffect) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isTaint(repellingTaint))
		if effect != "" {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: repellingTaint, Effect: effect})
		}
	})
}

// Cordon also sets the label that takes a node out of the load balancers of Services.
func (c *Client) Cordon(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Unschedulable = true
		if !metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
		}
	})
}

// ClearRollMarks removes the taints of an unfinished roll and, if asked, the cordon and label of an unfinished drain.
// A cordon or a label that someone else has set stays.
func (c *Client) ClearRollMarks(ctx context.Context, name string, uncordon bool) error {
	return c.editNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isTaint(rollingTaint))
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isTaint(repellingTaint))
		cordon := cordonOf(node)
		if uncordon && cordon.byRoll {
			node.Spec.Unschedulable = false
		}
		if uncordon && cordon.labelledByRoll {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
	})
}

// cordon says when a node was cordoned, and whether kops or we did that and set the load balancers' label.
type cordon struct {
	at                     time.Time
	byRoll, labelledByRoll bool
}

// cordonOf reads the managed fields. Nothing else on a Node dates a cordon, or says whose it is.
func cordonOf(node *corev1.Node) cordon {
	cordoned, labelled := lastWriter(node, "unschedulable"), lastWriter(node, corev1.LabelNodeExcludeBalancers)
	// A manager is named after its binary, and a user's kops may have any name. The node termination handler sets
	// both too, but gives the label a value.
	setBoth := cordoned.Manager != "" && cordoned.Manager == labelled.Manager && node.Labels[corev1.LabelNodeExcludeBalancers] == ""
	isRoll := func(manager string) bool {
		return setBoth || strings.HasPrefix(manager, "kops") && manager != "kops-controller"
	}
	return cordon{
		at:     ptr.Deref(cordoned.Time, node.CreationTimestamp).Time,
		byRoll: isRoll(cordoned.Manager),
		// Control-plane nodes are born with the label.
		labelledByRoll: isRoll(labelled.Manager) && !servesAPI(node),
	}
}

func lastWriter(node *corev1.Node, field string) metav1.ManagedFieldsEntry {
	for _, entry := range node.ManagedFields {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`)) {
			return entry
		}
	}
	return metav1.ManagedFieldsEntry{}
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
