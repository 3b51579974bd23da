package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

// Pods lists every pod that has not finished.
func (i Inspector) Pods(ctx context.Context) ([]inspect.Pod, error) {
	// Replicas have the same labels, which would otherwise be most of what is kept.
	shared := map[string]labels.Set{}
	return eachPod(ctx, i.client, metav1.NamespaceAll, unfinishedPods, func(whole *corev1.Pod) (inspect.Pod, bool) {
		pod := inspectPod(whole)
		key := pod.Labels.String()
		if _, seen := shared[key]; !seen {
			shared[key] = pod.Labels
		}
		pod.Labels = shared[key]
		return pod, true
	})
}

func inspectPod(pod *corev1.Pod) inspect.Pod {
	described := inspect.Pod{
		Ref: refTo(pod), Node: pod.Spec.NodeName, Labels: pod.Labels, Finalizers: pod.Finalizers,
		Pending: pod.Status.Phase == corev1.PodPending, DoNotDisrupt: pod.Annotations[inspect.DoNotDisrupt] == "true",
		Ready: isReady(pod),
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
	return gather(ctx, i.client, "persistent volumes", metav1.ListOptions{},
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
	return gather(ctx, i.client, "disruption budgets", metav1.ListOptions{},
		func(api *connection) pageLister[*policyv1.PodDisruptionBudgetList] {
			return api.PolicyV1().PodDisruptionBudgets("").List
		},
		func(budgets []inspect.Budget, page *policyv1.PodDisruptionBudgetList) []inspect.Budget {
			for _, budget := range page.Items {
				described := inspect.Budget{
					Ref: refTo(&budget), Selector: selectorOrNothing(budget.Spec.Selector),
					MinAvailable: budget.Spec.MinAvailable, MaxUnavailable: budget.Spec.MaxUnavailable,
					Observed: budget.Status.ObservedGeneration >= budget.Generation, Managed: len(budget.OwnerReferences) > 0,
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
