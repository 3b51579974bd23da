package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// DescribePod is for a pod that was read by other means.
func DescribePod(pod *corev1.Pod) *model.Pod { return describePod(pod) }

// DescribePDB is the same for a PodDisruptionBudget.
func DescribePDB(budget *policyv1.PodDisruptionBudget) *model.PDB { return describePDB(budget) }

// EachObject lists, a page at a time, all that decides where pods can run and whether they can be evicted. Nodes and pods come
// first. An error from visit ends it. After a renewal of credentials, visit may see an object again.
func (i Inspector) EachObject(ctx context.Context, visit func(runtime.Object) error) error {
	api, err := i.client.connect(ctx)
	if err != nil {
		return err
	}
	for n, kind := range wholeKinds(api) {
		var stopped error
		err := i.client.do(ctx, "listing "+kind.name, func(api *connection) error {
			pages := pager.New(wholeKinds(api)[n].list)
			pages.PageSize, pages.PageBufferSize = pageSize, 0
			return pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: kind.fields}, func(object runtime.Object) error {
				stopped = visit(object)
				return stopped
			})
		})
		if err := cmp.Or(stopped, err); err != nil {
			return err
		}
	}
	return nil
}

type wholeKind struct {
	name, fields string
	list         pager.ListPageFunc
}

func wholeKinds(api *connection) []wholeKind {
	const all = metav1.NamespaceAll
	core, apps, admission := api.CoreV1(), api.AppsV1(), api.AdmissionregistrationV1()
	return []wholeKind{
		{"nodes", "", untyped(core.Nodes().List)},
		{"pods", unfinished, untyped(core.Pods(all).List)},
		{"ReplicaSets", "", untyped(apps.ReplicaSets(all).List)},
		{"Deployments", "", untyped(apps.Deployments(all).List)},
		{"StatefulSets", "", untyped(apps.StatefulSets(all).List)},
		{"DaemonSets", "", untyped(apps.DaemonSets(all).List)},
		{"disruption budgets", "", untyped(api.PolicyV1().PodDisruptionBudgets(all).List)},
		{"resource quotas", "", untyped(core.ResourceQuotas(all).List)},
		{"limit ranges", "", untyped(core.LimitRanges(all).List)},
		{"priority classes", "", untyped(api.SchedulingV1().PriorityClasses().List)},
		{"persistent volume claims", "", untyped(core.PersistentVolumeClaims(all).List)},
		{"persistent volumes", "", untyped(core.PersistentVolumes().List)},
		{"namespaces", "", untyped(core.Namespaces().List)},
		{"mutating webhooks", "", untyped(admission.MutatingWebhookConfigurations().List)},
		{"validating webhooks", "", untyped(admission.ValidatingWebhookConfigurations().List)},
	}
}

func untyped[List runtime.Object](list pageLister[List]) pager.ListPageFunc {
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	}
}

// WithConfig is for reads that need a client of their own.
func (i Inspector) WithConfig(ctx context.Context, doing string, read func(*rest.Config) error) error {
	return i.client.do(ctx, doing, func(api *connection) error { return read(api.config) })
}
