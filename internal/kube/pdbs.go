package kube

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func pdbs(namespace string) resource[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, model.PDB] {
	return resource[*policyv1.PodDisruptionBudgetList, *policyv1.PodDisruptionBudget, model.PDB]{
		name: "disruption budgets", describe: describePDB,
		client: func(api *connection) listWatcher[*policyv1.PodDisruptionBudgetList] {
			return api.PolicyV1().PodDisruptionBudgets(namespace)
		},
	}
}

// PDBs lists the PodDisruptionBudgets of every namespace.
func (c *Client) PDBs(ctx context.Context) ([]model.PDB, error) {
	return pdbs(metav1.NamespaceAll).list(ctx, c, nil)
}

func describePDB(budget *policyv1.PodDisruptionBudget) *model.PDB {
	status := budget.Status
	described := &model.PDB{
		Ref: refTo(budget), Selector: selectorOrNothing(budget.Spec.Selector),
		MinAvailable: budget.Spec.MinAvailable, MaxUnavailable: budget.Spec.MaxUnavailable,
		// Zalando's Postgres operator sets no owner by default, and labels all that it makes.
		Managed:         len(budget.OwnerReferences) > 0 || budget.Labels["application"] == "spilo",
		EvictsUnhealthy: ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow,
		Observed:        status.ObservedGeneration >= budget.Generation, Since: budget.CreationTimestamp.Time,
		Allowed: int(status.DisruptionsAllowed), Healthy: int(status.CurrentHealthy), Desired: int(status.DesiredHealthy), Expected: int(status.ExpectedPods),
	}
	if condition := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition); condition != nil {
		described.Since = condition.LastTransitionTime.Time
		if condition.Reason == policyv1.SyncFailedReason {
			described.SyncFailure = condition.Message
		}
	}
	return described
}

// selectorOrNothing reads a selector as the eviction API does: one that is absent or invalid matches nothing.
func selectorOrNothing(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}
