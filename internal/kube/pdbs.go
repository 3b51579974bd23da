package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	applypolicy "k8s.io/client-go/applyconfigurations/policy/v1"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const lentLabel = "kops-safe-upgrade/lent"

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

// LendBudget makes the budget, or changes it.
func (c *Client) LendBudget(ctx context.Context, lent model.LentBudget) error {
	spec := applypolicy.PodDisruptionBudgetSpec().WithMaxUnavailable(intstr.FromInt(lent.MaxUnavailable)).
		WithSelector(applymeta.LabelSelector().WithMatchLabels(lent.Labels)).WithUnhealthyPodEvictionPolicy(policyv1.AlwaysAllow)
	budget := applypolicy.PodDisruptionBudget(lent.Name, lent.Namespace).WithLabels(map[string]string{lentLabel: "true"}).WithSpec(spec)
	return c.do(ctx, "lending the disruption budget "+lent.String(), func(api *connection) error {
		_, err := api.PolicyV1().PodDisruptionBudgets(lent.Namespace).Apply(ctx, budget, metav1.ApplyOptions{FieldManager: "kops-safe-upgrade", Force: true})
		if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil
		}
		return err
	})
}

// DeleteLentBudgets deletes all that LendBudget has made.
func (c *Client) DeleteLentBudgets(ctx context.Context) error {
	budgets, err := c.PDBs(ctx)
	for _, budget := range model.Where(budgets, func(budget model.PDB) bool { return budget.IsLent }) {
		err = cmp.Or(err, c.do(ctx, "deleting the disruption budget "+budget.String(), func(api *connection) error {
			err := api.PolicyV1().PodDisruptionBudgets(budget.Namespace).Delete(ctx, budget.Name, metav1.DeleteOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		}))
	}
	return err
}

func describePDB(budget *policyv1.PodDisruptionBudget) *model.PDB {
	status := budget.Status
	described := &model.PDB{
		Ref: refTo(budget), Selector: selectorOrNothing(budget.Spec.Selector),
		MinAvailable: budget.Spec.MinAvailable, MaxUnavailable: budget.Spec.MaxUnavailable,
		// Zalando's Postgres operator sets no owner by default, and labels all that it makes.
		Managed:         len(budget.OwnerReferences) > 0 || budget.Labels["application"] == "spilo",
		IsLent:          budget.Labels[lentLabel] != "",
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
