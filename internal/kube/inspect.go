package kube

import (
	"context"
	"net/netip"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Inspector reads what only the checks need. It cannot write.
type Inspector struct {
	client *Client
}

// Inspector shares the client's connection.
func (c *Client) Inspector() Inspector { return Inspector{client: c} }

// Addresses reads the two well-known Services, and the range that each API server was started with.
func (i Inspector) Addresses(ctx context.Context) (inspect.Addresses, error) {
	servers := metav1.ListOptions{LabelSelector: "k8s-app=" + model.KubeAPIServer}
	ranges, err := eachPod(ctx, i.client, metav1.NamespaceSystem, servers, func(pod *corev1.Pod) (string, bool) { return serviceRangeOf(pod), true })
	if err != nil {
		return inspect.Addresses{}, err
	}
	api, err := i.client.APIServiceAddress(ctx)
	if err != nil {
		return inspect.Addresses{}, err
	}
	dns, err := i.client.serviceAddress(ctx, metav1.NamespaceSystem, "kube-dns")
	if apierrors.IsNotFound(err) {
		err = nil
	}
	addresses := inspect.Addresses{ServiceRanges: prefixesIn(ranges...)}
	addresses.API, _ = netip.ParseAddr(api)
	addresses.DNS, _ = netip.ParseAddr(dns)
	return addresses, err
}

func prefixesIn(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Machines lists what each Node reports about its system.
func (i Inspector) Machines(ctx context.Context) ([]inspect.Machine, error) {
	return eachNode(ctx, i.client, func(node *corev1.Node) inspect.Machine {
		info := node.Status.NodeInfo
		return inspect.Machine{
			Node: node.Name, Created: node.CreationTimestamp.Time, PodRanges: prefixesIn(node.Spec.PodCIDRs...),
			OS: info.OSImage, Runtime: info.ContainerRuntimeVersion, Architecture: info.Architecture,
			DoNotDisrupt: node.Annotations[inspect.DoNotDisrupt] == "true",
			Karpenter:    node.Labels["karpenter.sh/nodepool"] != "" || node.Labels["karpenter.sh/provisioner-name"] != "",
		}
	})
}

// DaemonSets lists them in every namespace.
func (i Inspector) DaemonSets(ctx context.Context) ([]inspect.DaemonSet, error) {
	return gather(ctx, i.client, "DaemonSets", metav1.ListOptions{},
		func(api *connection) pageLister[*appsv1.DaemonSetList] { return api.AppsV1().DaemonSets("").List },
		func(sets []inspect.DaemonSet, page *appsv1.DaemonSetList) []inspect.DaemonSet {
			for _, set := range page.Items {
				pod := set.Spec.Template.Spec
				sets = append(sets, inspect.DaemonSet{
					Ref: refTo(&set), Images: imagesOfPodSpec(pod), Architecture: pod.NodeSelector[corev1.LabelArchStable],
				})
			}
			return sets
		})
}

// DeploymentImages lists the images of one Deployment.
func (i Inspector) DeploymentImages(ctx context.Context, ref inspect.Ref) (images []string, err error) {
	err = i.client.do(ctx, "reading the Deployment "+ref.String(), func(api *connection) error {
		deployment, err := api.AppsV1().Deployments(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			images = imagesOfPodSpec(deployment.Spec.Template.Spec)
		}
		return err
	})
	return images, err
}

func imagesOfPodSpec(pod corev1.PodSpec) []string {
	var images []string
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		if !slices.Contains(images, container.Image) {
			images = append(images, container.Image)
		}
	}
	return images
}

// NamespaceLabels has each namespace's labels, by its name.
func (i Inspector) NamespaceLabels(ctx context.Context) (map[string]labels.Set, error) {
	found := map[string]labels.Set{}
	return found, i.client.do(ctx, "listing namespaces", func(api *connection) error {
		return eachPage(ctx, metav1.ListOptions{}, api.CoreV1().Namespaces().List, func(page *corev1.NamespaceList) {
			for _, namespace := range page.Items {
				found[namespace.Name] = namespace.Labels
			}
		})
	})
}

// Webhooks is the client's.
func (i Inspector) Webhooks(ctx context.Context) ([]inspect.Webhook, error) {
	return i.client.Webhooks(ctx)
}
