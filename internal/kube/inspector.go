package kube

import (
	"context"
	"net/netip"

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
	servers, err := i.client.StaticPods(ctx, []string{model.KubeAPIServer})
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
	var addresses inspect.Addresses
	for _, server := range servers {
		addresses.ServiceRanges = append(addresses.ServiceRanges, prefixesIn(server.ServiceRange)...)
	}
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

// Pods lists every pod that has not ended.
func (i Inspector) Pods(ctx context.Context) ([]model.Pod, error) { return i.client.Pods(ctx, nil) }

// PDBs is the client's.
func (i Inspector) PDBs(ctx context.Context) ([]model.PDB, error) {
	budgets, err := i.client.PDBs(ctx)
	return model.Where(budgets, func(budget model.PDB) bool { return !budget.IsLent }), err
}

// DaemonSets lists them in every namespace.
func (i Inspector) DaemonSets(ctx context.Context) ([]model.DaemonSet, error) {
	return daemonSets.list(ctx, i.client, nil)
}

// Deployments lists them in every namespace.
func (i Inspector) Deployments(ctx context.Context) (map[model.Ref]model.Workload, error) {
	found := map[model.Ref]model.Workload{}
	return found, i.client.do(ctx, "listing "+deployments.name, func(api *connection) error {
		_, err := deployments.each(ctx, api, func(d *appsv1.Deployment) { found[refTo(d)] = *describeDeployment(d) })
		return err
	})
}

// Volumes lists those that a claim is bound to.
func (i Inspector) Volumes(ctx context.Context) ([]model.Volume, error) {
	return volumes.list(ctx, i.client, nil)
}

// DeploymentImages lists the images of one Deployment.
func (i Inspector) DeploymentImages(ctx context.Context, ref model.Ref) (images []string, err error) {
	err = i.client.do(ctx, "reading the Deployment "+ref.String(), func(api *connection) error {
		deployment, err := api.AppsV1().Deployments(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			images = imagesOf(&deployment.Spec.Template.Spec)
		}
		return err
	})
	return images, err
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

// HeldRollouts lists the StatefulSets that update a pod only when it is deleted, and whose template is ahead of some of their pods.
func (i Inspector) HeldRollouts(ctx context.Context) (held []model.Ref, err error) {
	err = i.client.do(ctx, "listing statefulsets", func(api *connection) error {
		held = nil
		return eachPage(ctx, metav1.ListOptions{}, api.AppsV1().StatefulSets("").List, func(page *appsv1.StatefulSetList) {
			for set := range model.Pointers(page.Items) {
				if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType && set.Status.UpdatedReplicas < set.Status.Replicas {
					held = append(held, refTo(set))
				}
			}
		})
	})
	return held, err
}
