package kube

import (
	"context"
	"fmt"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Autoscalers finds the Deployments of node autoscalers in every namespace.
func (c *Client) Autoscalers(ctx context.Context) ([]model.Autoscaler, error) {
	var found []model.Autoscaler
	err := c.do(ctx, "listing deployments", func(api *connection) error {
		found = nil
		return eachPage(ctx, metav1.ListOptions{}, api.AppsV1().Deployments("").List, func(page *appsv1.DeploymentList) {
			for i := range page.Items {
				deployment := &page.Items[i]
				if kind, ok := autoscalerKind(deployment); ok {
					found = append(found, model.Autoscaler{
						Kind: kind, Namespace: deployment.Namespace, Name: deployment.Name,
						Replicas: ptr.Deref(deployment.Spec.Replicas, 1), Pods: deployment.Status.Replicas, Manager: managerOf(deployment),
					})
				}
			}
		})
	})
	return found, err
}

// autoscalerKind goes by what a Deployment runs, since names and labels differ with the way that it was installed.
func autoscalerKind(deployment *appsv1.Deployment) (model.AutoscalerKind, bool) {
	for _, container := range deployment.Spec.Template.Spec.Containers {
		switch image := model.ParseImage(container.Image); {
		case image.Is("cluster-autoscaler"), len(container.Command) > 0 && path.Base(container.Command[0]) == "cluster-autoscaler":
			return model.ClusterAutoscaler, true
		case image.Is("karpenter/controller"):
			return model.Karpenter, true
		}
	}
	if deployment.Labels["app.kubernetes.io/name"] == "karpenter" {
		return model.Karpenter, true
	}
	return "", false
}

// Scale sets a Deployment's replicas. One that is gone needs nothing.
func (c *Client) Scale(ctx context.Context, namespace, name string, replicas int32) error {
	return c.do(ctx, "scaling "+namespace+"/"+name, func(api *connection) error {
		patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
		_, err := api.AppsV1().Deployments(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
