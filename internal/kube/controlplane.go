package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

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

// EtcdHealthAt asks the one API server at an address about its etcd members.
func (c *Client) EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error) {
	api, err := c.connect(ctx)
	if err != nil {
		return model.EtcdUnreachable, err
	}
	config := rest.CopyConfig(api.config)
	config.Host, config.ServerName = "https://"+net.JoinHostPort(address, "443"), "api.internal."+c.cluster
	config.Timeout = 4 * time.Second
	single, err := kubernetes.NewForConfig(config)
	if err != nil {
		return model.EtcdUnreachable, err
	}
	var answer apierrors.APIStatus
	switch err := askAboutEtcd(ctx, single); {
	case err == nil:
		return model.EtcdHealthy, nil
	case errors.As(err, &answer) && answer.Status().Code >= 500:
		return model.EtcdUnhealthy, nil
	}
	return model.EtcdUnreachable, ctx.Err()
}

// CheckEtcd asks whichever API server answers the cluster's address about its etcd members.
func (c *Client) CheckEtcd(ctx context.Context) error {
	return c.do(ctx, "asking about etcd", func(api *connection) error { return askAboutEtcd(ctx, api) })
}

// askAboutEtcd makes an API server read from both of its etcd clusters, which their members answer only with a quorum.
func askAboutEtcd(ctx context.Context, api kubernetes.Interface) error {
	if err := api.CoreV1().RESTClient().Get().AbsPath("/readyz/etcd").MaxRetries(0).Do(ctx).Error(); err != nil {
		return err
	}
	_, err := api.CoreV1().Events(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{Limit: 1})
	return err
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
