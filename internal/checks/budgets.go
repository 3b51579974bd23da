package checks

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// podIndex finds the pods of a selector without trying every pod, which would be quadratic in a large namespace.
type podIndex map[podKey][]*model.Pod

// podKey is a label in a namespace. With no label it stands for the whole namespace.
type podKey struct{ namespace, label, value string }

func indexPods(pods []model.Pod) podIndex {
	index := podIndex{}
	for i := range pods {
		pod := &pods[i]
		index[podKey{namespace: pod.Namespace}] = append(index[podKey{namespace: pod.Namespace}], pod)
		for label, value := range pod.Labels {
			key := podKey{pod.Namespace, label, value}
			index[key] = append(index[key], pod)
		}
	}
	return index
}

func (index podIndex) selected(namespace string, selector labels.Selector) []*model.Pod {
	candidates := index[podKey{namespace: namespace}]
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if operator := requirement.Operator(); operator != selection.Equals && operator != selection.In {
			continue
		}
		var lists [][]*model.Pod
		count := 0
		for _, value := range requirement.Values().List() {
			list := index[podKey{namespace, requirement.Key(), value}]
			lists, count = append(lists, list), count+len(list)
		}
		if count < len(candidates) {
			if candidates = lists[0]; len(lists) > 1 {
				candidates = slices.Concat(lists...)
			}
		}
	}
	var matching []*model.Pod
	for _, pod := range candidates {
		if selector.Matches(pod.Labels) {
			matching = append(matching, pod)
		}
	}
	return matching
}

// guarded reports whether evicting the pod asks its budget. The API server lets a pending or terminating pod go.
func guarded(pod *model.Pod) bool { return pod.Evictable() && !pod.Pending && pod.DeleteBy.IsZero() }

func disruptionBudgets(facts Facts) (Finding, error) {
	budgets, errBudgets := facts.PDBs()
	pods, errPods := facts.Pods()
	if err := cmp.Or(errBudgets, errPods); err != nil {
		return Finding{}, err
	}
	// The pods of a node that is down start elsewhere once it has been replaced, which it is first.
	view, _ := facts.View()
	down := map[string]bool{}
	for _, node := range view.Nodes {
		down[node.Name] = !node.Ready
	}
	index, coveredBy, staying := indexPods(pods), map[*model.Pod]model.Ref{}, stayingNodes(facts)
	var wrong problems
	for _, budget := range budgets {
		selected := index.selected(budget.Namespace, budget.Selector)
		if !slices.ContainsFunc(selected, func(pod *model.Pod) bool { return guarded(pod) && !staying[pod.Node] }) {
			continue
		}
		judgeBudget(&wrong, budget, selected, down)
		overlaps := map[model.Ref]bool{}
		for _, pod := range selected {
			if other, covered := coveredBy[pod]; !covered {
				coveredBy[pod] = budget.Ref
			} else if guarded(pod) && !overlaps[other] {
				overlaps[other] = true
				wrong.add(Fail, "Narrow one of the selectors, or run `"+kubectl("delete poddisruptionbudget", budget.Ref)+"`.",
					"the budgets %s and %s both cover the pod %s, which therefore cannot be evicted", other, budget.Ref, pod.Name)
			}
		}
	}
	return wrong.or("%s, and none forbids a drain", model.Count(len(budgets), "disruption budget")), nil
}

// judgeBudget follows the disruption controller's sums, for the best case in which every pod is ready.
func judgeBudget(wrong *problems, budget model.PDB, pods []*model.Pod, down map[string]bool) {
	patch := func(spec string) string {
		return run(kubectl("patch poddisruptionbudget", budget.Ref, "--type merge --patch", model.ShellQuote(`{"spec":{`+spec+`}}`)))
	}
	// Only a whole number in minAvailable works for pods whose controller has no scale.
	byCount := patch(fmt.Sprintf(`"maxUnavailable":null,"minAvailable":%d`, len(pods)-1))
	allowOne := patch(`"minAvailable":null,"maxUnavailable":1`)
	if slices.ContainsFunc(pods, func(pod *model.Pod) bool { return !scalable[pod.Controller] }) {
		allowOne = byCount
	}
	never := func(fix, why string, args ...any) {
		if budget.Managed {
			wrong.add(Warn, "Make sure that its operator moves the pod, or lifts the budget, when a node is cordoned.",
				"the budget %s, which an operator owns, allows no eviction: %s", budget.Ref, fmt.Sprintf(why, args...))
			return
		}
		wrong.add(Fail, fix, "the budget %s can never allow an eviction: %s", budget.Ref, fmt.Sprintf(why, args...))
	}

	expected := len(pods)
	if countsPods := budget.MinAvailable != nil && budget.MinAvailable.Type == intstr.Int; !countsPods && budget.Observed {
		expected = budget.Expected
	}
	scaled := func(limit *intstr.IntOrString) int {
		// The API server has validated it.
		value, _ := intstr.GetScaledValueFromIntOrPercent(limit, expected, true)
		return value
	}
	switch {
	case budget.SyncFailure != "":
		never(byCount, "its controller fails with %q", budget.SyncFailure)
	case budget.MinAvailable == nil && budget.MaxUnavailable == nil:
		never(allowOne, "it sets neither minAvailable nor maxUnavailable")
	case expected == 0:
		never(byCount, "its pods have no controller that says how many there should be")
	case budget.MaxUnavailable != nil && scaled(budget.MaxUnavailable) == 0:
		never(allowOne, "maxUnavailable is %s", budget.MaxUnavailable)
	case budget.MinAvailable != nil && scaled(budget.MinAvailable) >= expected:
		never(allowOne, "minAvailable is %s, of %s", budget.MinAvailable, model.Count(expected, "pod"))
	case budget.Observed && budget.Allowed == 0:
		judgeSpentBudget(wrong, budget, pods, expected, down)
	}
}

// judgeSpentBudget is for one that would allow an eviction if its pods were healthy.
func judgeSpentBudget(wrong *problems, budget model.PDB, pods []*model.Pod, expected int, down map[string]bool) {
	const longEnough = 10 * time.Minute
	unready := model.Where(pods, func(pod *model.Pod) bool { return !pod.Ready })
	lasts := !budget.Since.IsZero() && time.Since(budget.Since) > longEnough ||
		slices.ContainsFunc(unready, func(pod *model.Pod) bool { return pod.Failing.Crashed && pod.Failing.Restarts > 1 })
	result := Warn
	if lasts && !budget.Managed && !slices.ContainsFunc(unready, func(pod *model.Pod) bool { return down[pod.Node] }) {
		result = Fail
	}
	switch {
	case len(unready) == len(pods) && budget.EvictsUnhealthy:
	case len(unready) == len(pods):
		wrong.add(result, "Get its pods ready, or set its unhealthyPodEvictionPolicy: `"+budget.AllowUnhealthyEvictions()+"`.",
			"no pod under the budget %s is ready, and it lets none of them be evicted", budget.Ref)
	case len(unready) > 0:
		wrong.add(result, "Get its pods ready first, or relax it: a drain waits for them.",
			"the budget %s allows no eviction now: the pod %s is not ready", budget.Ref, unready[0].Name)
	case len(pods) < expected:
		wrong.add(result, "Find out why pods are missing, or relax it: a drain waits for them.",
			"the budget %s allows no eviction now: it has %d of %s", budget.Ref, len(pods), model.Count(expected, "pod"))
	}
}

var scalable = map[model.Kind]bool{"ReplicaSet": true, "StatefulSet": true, "ReplicationController": true}
