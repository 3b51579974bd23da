package kube

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Inspector reads what only the checks need. It cannot write.
type Inspector struct {
	client *Client
}

// Inspector shares the client's connection.
func (c *Client) Inspector() Inspector { return Inspector{client: c} }

// gather lists in pages, and keeps only what describe makes of each.
func gather[List metav1.ListInterface, Item any](ctx context.Context, i Inspector, what string, options metav1.ListOptions,
	list func(*connection) pageLister[List], describe func([]Item, List) []Item,
) (items []Item, err error) {
	err = i.client.do(ctx, "listing "+what, func(api *connection) error {
		items = nil
		return eachPage(ctx, options, list(api), func(page List) { items = describe(items, page) })
	})
	return items, err
}

type pageLister[List any] = func(context.Context, metav1.ListOptions) (List, error)

// Addresses reads the two well-known Services, and the range that each API server was started with.
func (i Inspector) Addresses(ctx context.Context) (inspect.Addresses, error) {
	ranges, err := gather(ctx, i, "API server pods", metav1.ListOptions{LabelSelector: "k8s-app=" + model.KubeAPIServer},
		func(api *connection) pageLister[*corev1.PodList] {
			return api.CoreV1().Pods(metav1.NamespaceSystem).List
		},
		func(ranges []netip.Prefix, page *corev1.PodList) []netip.Prefix {
			for _, pod := range page.Items {
				for _, container := range pod.Spec.Containers {
					for _, match := range serviceRangeFlag.FindAllStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " "), -1) {
						ranges = appendPrefixes(ranges, match[1])
					}
				}
			}
			return ranges
		})
	if err != nil {
		return inspect.Addresses{}, err
	}
	addresses := inspect.Addresses{ServiceRanges: ranges}
	err = i.client.do(ctx, "reading the kubernetes and kube-dns Services", func(api *connection) error {
		service, err := api.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		if err != nil {
			return err
		}
		addresses.API, _ = netip.ParseAddr(service.Spec.ClusterIP)
		if service, err = api.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, "kube-dns", metav1.GetOptions{}); err == nil {
			addresses.DNS, _ = netip.ParseAddr(service.Spec.ClusterIP)
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
	return addresses, err
}

var serviceRangeFlag = regexp.MustCompile(`--service-cluster-ip-range=([^,\s]+)`)

func appendPrefixes(prefixes []netip.Prefix, texts ...string) []netip.Prefix {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Machines lists what each Node reports about its system.
func (i Inspector) Machines(ctx context.Context) ([]inspect.Machine, error) {
	return gather(ctx, i, "nodes", metav1.ListOptions{},
		func(api *connection) pageLister[*corev1.NodeList] { return api.CoreV1().Nodes().List },
		func(machines []inspect.Machine, page *corev1.NodeList) []inspect.Machine {
			for _, node := range page.Items {
				info := node.Status.NodeInfo
				machines = append(machines, inspect.Machine{
					Node: node.Name, Created: node.CreationTimestamp.Time, PodRanges: appendPrefixes(nil, node.Spec.PodCIDRs...),
					OS: info.OSImage, Runtime: info.ContainerRuntimeVersion, Architecture: info.Architecture,
					DoNotDisrupt: node.Annotations[inspect.DoNotDisrupt] == "true",
					Karpenter:    node.Labels["karpenter.sh/nodepool"] != "" || node.Labels["karpenter.sh/provisioner-name"] != "",
				})
			}
			return machines
		})
}

// DaemonSets lists them in every namespace.
func (i Inspector) DaemonSets(ctx context.Context) ([]inspect.DaemonSet, error) {
	return gather(ctx, i, "DaemonSets", metav1.ListOptions{},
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

func refTo(object metav1.Object) inspect.Ref {
	return inspect.Ref{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// DeprecatedAPIs reads the metrics of whichever API server answers.
func (i Inspector) DeprecatedAPIs(ctx context.Context) (apis []inspect.DeprecatedAPI, err error) {
	err = i.client.do(ctx, "reading the API server's metrics", func(api *connection) error {
		metrics, err := api.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").Stream(ctx)
		if err != nil {
			return err
		}
		apis, err = scanDeprecatedAPIs(metrics)
		return errors.Join(err, metrics.Close())
	})
	return apis, err
}

var metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)

// scanDeprecatedAPIs goes a line at a time, since a large cluster's metrics run to tens of megabytes.
func scanDeprecatedAPIs(metrics io.Reader) ([]inspect.DeprecatedAPI, error) {
	const maxMetricsBytes = 512 << 20
	limited := &io.LimitedReader{R: metrics, N: maxMetricsBytes}
	var apis []inspect.DeprecatedAPI
	lines := bufio.NewScanner(limited)
	for lines.Scan() {
		if !strings.HasPrefix(lines.Text(), "apiserver_requested_deprecated_apis{") {
			continue
		}
		label := map[string]string{}
		for _, match := range metricLabel.FindAllStringSubmatch(lines.Text(), -1) {
			label[match[1]] = match[2]
		}
		// An API that is deprecated with no end in sight has no release.
		minor, err := strconv.Atoi(strings.TrimPrefix(label["removed_release"], "1."))
		api := inspect.DeprecatedAPI{Name: strings.TrimSuffix(label["resource"]+"."+label["group"], ".") + "/" + label["version"], RemovedIn: minor}
		if err == nil && !slices.Contains(apis, api) {
			apis = append(apis, api)
		}
	}
	if limited.N == 0 {
		return nil, errors.New("they are too large")
	}
	return apis, lines.Err()
}
