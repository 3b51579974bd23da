package kube

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

// Pods lists every pod that has not finished.
func (i Inspector) Pods(ctx context.Context) ([]inspect.Pod, error) {
	// Replicas have the same labels, which would otherwise be most of what is kept.
	shared := map[string]labels.Set{}
	return gather(ctx, i, "pods", metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"},
		func(api *connection) pageLister[*corev1.PodList] { return api.CoreV1().Pods("").List },
		func(pods []inspect.Pod, page *corev1.PodList) []inspect.Pod {
			for n := range page.Items {
				pod := inspectPod(&page.Items[n])
				key := pod.Labels.String()
				if _, seen := shared[key]; !seen {
					shared[key] = pod.Labels
				}
				pod.Labels = shared[key]
				pods = append(pods, pod)
			}
			return pods
		})
}

func inspectPod(pod *corev1.Pod) inspect.Pod {
	described := inspect.Pod{
		Ref: refTo(pod), Node: pod.Spec.NodeName, Labels: pod.Labels, Finalizers: pod.Finalizers,
		Pending: pod.Status.Phase == corev1.PodPending,
		Ready: slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
	}
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		described.Controller = controller.Kind
	}
	if metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) {
		described.Controller = "Node"
	}
	if pod.DeletionTimestamp != nil {
		described.DeleteBy = pod.DeletionTimestamp.Time
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			described.Claims = append(described.Claims, volume.PersistentVolumeClaim.ClaimName)
		}
		if volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault {
			described.DiskScratch = true
		}
	}
	return described
}

// LocalClaims lists the claims whose volume is on a node's own disk.
func (i Inspector) LocalClaims(ctx context.Context) ([]inspect.Ref, error) {
	return gather(ctx, i, "persistent volumes", metav1.ListOptions{},
		func(api *connection) pageLister[*corev1.PersistentVolumeList] {
			return api.CoreV1().PersistentVolumes().List
		},
		func(claims []inspect.Ref, page *corev1.PersistentVolumeList) []inspect.Ref {
			for _, volume := range page.Items {
				if claim := volume.Spec.ClaimRef; claim != nil && (volume.Spec.Local != nil || volume.Spec.HostPath != nil) {
					claims = append(claims, inspect.Ref{Namespace: claim.Namespace, Name: claim.Name})
				}
			}
			return claims
		})
}

// Budgets lists the PodDisruptionBudgets of every namespace.
func (i Inspector) Budgets(ctx context.Context) ([]inspect.Budget, error) {
	return gather(ctx, i, "disruption budgets", metav1.ListOptions{},
		func(api *connection) pageLister[*policyv1.PodDisruptionBudgetList] {
			return api.PolicyV1().PodDisruptionBudgets("").List
		},
		func(budgets []inspect.Budget, page *policyv1.PodDisruptionBudgetList) []inspect.Budget {
			for _, budget := range page.Items {
				described := inspect.Budget{
					Ref: refTo(&budget), Selector: selectorOrNothing(budget.Spec.Selector),
					MinAvailable: budget.Spec.MinAvailable, MaxUnavailable: budget.Spec.MaxUnavailable,
					Observed: budget.Status.ObservedGeneration >= budget.Generation,
					Expected: int(budget.Status.ExpectedPods), Allowed: int(budget.Status.DisruptionsAllowed),
				}
				condition := meta.FindStatusCondition(budget.Status.Conditions, policyv1.DisruptionAllowedCondition)
				if condition != nil && condition.Reason == policyv1.SyncFailedReason {
					described.SyncFailure = condition.Message
				}
				budgets = append(budgets, described)
			}
			return budgets
		})
}

// selectorOrNothing reads a selector as the eviction API does: one that is absent or invalid matches nothing.
func selectorOrNothing(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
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

// Webhooks lists the admission webhooks that fail closed and that a Service in the cluster answers for.
func (i Inspector) Webhooks(ctx context.Context) ([]inspect.Webhook, error) {
	type validatingList = *admissionv1.ValidatingWebhookConfigurationList
	validating, err := gather(ctx, i, "validating webhooks", metav1.ListOptions{},
		func(api *connection) pageLister[validatingList] {
			return api.AdmissionregistrationV1().ValidatingWebhookConfigurations().List
		},
		func(hooks []inspect.Webhook, page validatingList) []inspect.Webhook {
			for _, configuration := range page.Items {
				for _, hook := range configuration.Webhooks {
					hooks = appendIfClosed(hooks, "validatingwebhookconfiguration", configuration.Name, hook)
				}
			}
			return hooks
		})
	if err != nil {
		return nil, err
	}
	type mutatingList = *admissionv1.MutatingWebhookConfigurationList
	mutating, err := gather(ctx, i, "mutating webhooks", metav1.ListOptions{},
		func(api *connection) pageLister[mutatingList] {
			return api.AdmissionregistrationV1().MutatingWebhookConfigurations().List
		},
		func(hooks []inspect.Webhook, page mutatingList) []inspect.Webhook {
			for _, configuration := range page.Items {
				for _, hook := range configuration.Webhooks {
					hooks = appendIfClosed(hooks, "mutatingwebhookconfiguration", configuration.Name, admissionv1.ValidatingWebhook{
						Name: hook.Name, ClientConfig: hook.ClientConfig, Rules: hook.Rules, FailurePolicy: hook.FailurePolicy,
						NamespaceSelector: hook.NamespaceSelector, ObjectSelector: hook.ObjectSelector, MatchConditions: hook.MatchConditions,
					})
				}
			}
			return hooks
		})
	if err != nil {
		return nil, err
	}

	hooks, backends := slices.Concat(validating, mutating), map[inspect.Ref][]inspect.Backend{}
	for n, hook := range hooks {
		if _, known := backends[hook.Service]; !known {
			if backends[hook.Service], err = i.backends(ctx, hook.Service); err != nil {
				return nil, err
			}
		}
		hooks[n].Backends = backends[hook.Service]
	}
	return hooks, nil
}

func appendIfClosed(hooks []inspect.Webhook, kind, configuration string, hook admissionv1.ValidatingWebhook) []inspect.Webhook {
	service := hook.ClientConfig.Service
	if service == nil || ptr.Deref(hook.FailurePolicy, admissionv1.Fail) != admissionv1.Fail {
		return hooks
	}
	// The API server fills in both selectors, so neither is ever absent.
	return append(hooks, inspect.Webhook{
		Kind: kind, Configuration: configuration, Name: hook.Name, Rules: hook.Rules, Conditional: len(hook.MatchConditions) > 0,
		Service:    inspect.Ref{Namespace: service.Namespace, Name: service.Name},
		Namespaces: selectorOrNothing(hook.NamespaceSelector), Objects: selectorOrNothing(hook.ObjectSelector),
	})
}

func (i Inspector) backends(ctx context.Context, service inspect.Ref) ([]inspect.Backend, error) {
	backends, err := gather(ctx, i, "the endpoints of "+service.String(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name},
		func(api *connection) pageLister[*discoveryv1.EndpointSliceList] {
			return api.DiscoveryV1().EndpointSlices(service.Namespace).List
		},
		func(backends []inspect.Backend, page *discoveryv1.EndpointSliceList) []inspect.Backend {
			for _, slice := range page.Items {
				for _, endpoint := range slice.Endpoints {
					if ptr.Deref(endpoint.Conditions.Ready, true) {
						pod := ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).Name
						backends = append(backends, inspect.Backend{Pod: pod, Node: ptr.Deref(endpoint.NodeName, "")})
					}
				}
			}
			return backends
		})
	if err != nil || len(backends) > 0 {
		return backends, err
	}
	err = i.client.do(ctx, "reading the Service "+service.String(), func(api *connection) error {
		found, err := api.CoreV1().Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil && found.Spec.Type == corev1.ServiceTypeExternalName {
			backends = []inspect.Backend{{}}
		}
		return err
	})
	return backends, err
}
