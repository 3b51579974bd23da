package kube

import (
	"context"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/kubectl/pkg/drain"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Roller is a connection of its own for replacing workers without kops.
type Roller struct{ client *Client }

// Roller allows more requests than c does: fifty drains begin with some 1,500 evictions.
func (c *Client) Roller() *Roller {
	return &Roller{NewVerified(c.cluster, func(ctx context.Context) (*rest.Config, error) {
		config, err := c.credentials(ctx)
		if err == nil {
			config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(200, 400)
		}
		return config, err
	}, c.verify)}
}

// Nodes lists every Node.
func (r *Roller) Nodes(ctx context.Context) ([]model.Node, error) { return r.client.Nodes(ctx) }

// Mark sets kops's taint. Like kops it passes over a cordoned node, so that a cordon beside the taint is a roll's own.
func (r *Roller) Mark(ctx context.Context, name string) error {
	return r.client.editNode(ctx, name, func(node *corev1.Node) {
		if !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, isTaint(rollingTaint)) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: rollingTaint, Effect: corev1.TaintEffectPreferNoSchedule})
		}
	})
}

// Cordon also sets the label that takes a node out of the load balancers of Services.
func (r *Roller) Cordon(ctx context.Context, name string) error {
	return r.client.editNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Unschedulable = true
		if !metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
		}
	})
}

// drainHelper has kops's settings. Force admits pods that have no controller; it does not override a budget.
func drainHelper(ctx context.Context, api *connection) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: api, Force: true, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
		ChunkSize: pageSize, Out: io.Discard, ErrOut: io.Discard,
	}
}

// Evict asks once. It returns model.ErrEvictionRefused if the pod has to stay for now.
func (r *Roller) Evict(ctx context.Context, pod live.Name, uid live.UID) error {
	return r.client.EvictPod(ctx, pod.Namespace, pod.Name, string(uid))
}

// PodsLeft names the pods that kubectl would still have to evict from a node.
func (r *Roller) PodsLeft(ctx context.Context, node string) ([]live.Name, error) {
	var left []live.Name
	err := r.client.do(ctx, "listing the pods on "+node, func(api *connection) error {
		list, errs := drainHelper(ctx, api).GetPodsForDeletion(node)
		if len(errs) > 0 {
			return errs[0]
		}
		for _, pod := range list.Pods() {
			// kubectl counts a DaemonSet's pod that has finished or lost its owner. It ends with the node.
			if slim := slimPod(&pod); !slim.Pinned() {
				left = append(left, slim.Name)
			}
		}
		return nil
	})
	return left, err
}
