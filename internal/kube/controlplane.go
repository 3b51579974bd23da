package kube

import (
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// StaticPods lists the pods in kube-system whose k8s-app label is one of components.
func (c *Client) StaticPods(ctx context.Context, components []string) ([]model.StaticPod, error) {
	options := metav1.ListOptions{LabelSelector: "k8s-app in (" + strings.Join(components, ",") + ")"}
	return eachPod(ctx, c, metav1.NamespaceSystem, options, func(pod *corev1.Pod) (model.StaticPod, bool) { return describeStaticPod(pod), true })
}

func describeStaticPod(pod *corev1.Pod) model.StaticPod {
	described := model.StaticPod{Component: pod.Labels["k8s-app"], Node: pod.Spec.NodeName}
	described.Ready = pod.DeletionTimestamp == nil && isReady(pod)
	// The API server's pod has a second container, whose image carries the version of kops.
	for _, container := range pod.Spec.Containers {
		if container.Name == described.Component {
			described.Version = model.ImageVersion(container.Image)
		}
	}
	return described
}

// AppliedAddons lists the addons that kops's addon manager has applied and found healthy.
func (c *Client) AppliedAddons(ctx context.Context) ([]model.Addon, error) {
	var addons []model.Addon
	err := c.do(ctx, "reading the addon annotations", func(api *connection) error {
		namespace, err := api.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for key, value := range namespace.Annotations {
			var applied struct {
				ID           string `json:"id"`
				ManifestHash string `json:"manifestHash"`
			}
			if name, isAddon := strings.CutPrefix(key, "addons.k8s.io/"); isAddon && json.Unmarshal([]byte(value), &applied) == nil {
				addons = append(addons, model.Addon{Name: name, ID: applied.ID, Hash: applied.ManifestHash})
			}
		}
		return nil
	})
	return addons, err
}
