// Package eviction is the one judge of whether a pod may be evicted: what its PodDisruptionBudget would say, and whether
// anything would be lost for good. It only reads the model.
package eviction

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// BudgetsCheck is the ID of the plan's check. Its waiver says that something will lift a budget.
const BudgetsCheck = "disruption-budgets"

// Answer is what the eviction API would say.
type Answer int

// The answers. All but the first are refusals.
const (
	Allowed Answer = iota
	// Spent lasts until other pods under the budget are ready.
	Spent
	// Unhealthy is Spent for a pod that is not ready itself, which the budget's policy could let go.
	Unhealthy
	// UntilItsOperatorActs would be Never, but an operator may move the pod, or lift the budget, on seeing a cordon.
	UntilItsOperatorActs
	// Never holds even with every pod ready.
	Never
	// Overlap is for a pod with more than one budget.
	Overlap
)

// Asks reports whether evicting the pod asks its budget. The API server lets a pending or terminating pod go.
func Asks(pod *model.Pod) bool {
	switch {
	case pod.Pending:
		return false
	case pod.Terminating():
		return false
	}
	return pod.Evictable()
}

// Judge answers for a pod, given the budgets that cover it.
func Judge(pod *model.Pod, budgets ...*model.PDB) Answer {
	if !Asks(pod) {
		return Allowed
	}
	switch len(budgets) {
	case 0:
		return Allowed
	case 1:
		return judgeUnder(budgets[0], pod)
	}
	return Overlap
}

func judgeUnder(budget *model.PDB, pod *model.Pod) Answer {
	switch {
	case budget.Allowed > 0:
		return Allowed
	case !pod.Ready:
		return judgeUnready(budget)
	case !budget.Observed:
		return Spent
	case WhyNever(budget, budget.Expected) == "":
		return Spent
	case IsOperators(budget, pod):
		return UntilItsOperatorActs
	}
	return Never
}

func judgeUnready(budget *model.PDB) Answer {
	switch {
	case budget.EvictsUnhealthy:
		return Allowed
	case 0 < budget.Desired && budget.Desired <= budget.Healthy:
		return Allowed
	case !budget.Observed:
		return Spent
	}
	return Unhealthy
}

// NeedsNoPod reports whether the budget holds whatever becomes of its pods. The eviction API still refuses one that is
// not ready, as it does the only replica under "maxUnavailable: 1".
func NeedsNoPod(budget *model.PDB) bool {
	if !budget.Observed {
		return false
	}
	return budget.Expected > 0 && budget.Desired == 0
}

// IsOperators reports whether an operator looks after a pod's budget. Longhorn's have no owner, but their pods do.
func IsOperators(budget *model.PDB, pods ...*model.Pod) bool {
	return budget.Managed || slices.ContainsFunc(pods, func(pod *model.Pod) bool { return pod.Controller.IsCustom() })
}

// Expected is how many pods the budget counts from, given how many it covers.
func Expected(budget *model.PDB, pods int) int {
	if !budget.Observed {
		return pods
	}
	if budget.MinAvailable != nil && budget.MinAvailable.Type == intstr.Int {
		return pods
	}
	return budget.Expected
}

// WhyNever says why a budget would refuse an eviction even with all of its pods ready, or returns "". It follows the
// disruption controller's sums.
func WhyNever(budget *model.PDB, pods int) string {
	expected := Expected(budget, pods)
	// The API server has validated it, and lets a budget set only one of the two.
	limit := cmp.Or(budget.MaxUnavailable, budget.MinAvailable)
	scaled, _ := intstr.GetScaledValueFromIntOrPercent(limit, expected, true)
	switch {
	case budget.SyncFailure != "":
		return fmt.Sprintf("its controller fails with %q", budget.SyncFailure)
	case limit == nil:
		return "it sets neither minAvailable nor maxUnavailable"
	case expected == 0:
		return "its pods have no controller that says how many there should be"
	case limit == budget.MaxUnavailable:
		if scaled == 0 {
			return fmt.Sprintf("maxUnavailable is %s", limit)
		}
	case scaled >= expected:
		return fmt.Sprintf("minAvailable is %s, of %s", limit, model.Count(expected, "pod"))
	}
	return ""
}
