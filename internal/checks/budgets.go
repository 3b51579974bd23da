package checks

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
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
			candidates = lists[0]
			if len(lists) > 1 {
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

func disruptionBudgets(facts Facts) (Finding, error) {
	pdbs, errPDBs := facts.PDBs()
	pods, errPods := facts.Pods()
	if err := cmp.Or(errPDBs, errPods); err != nil {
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
	for _, pdb := range pdbs {
		selected := index.selected(pdb.Namespace, pdb.Selector)
		if !slices.ContainsFunc(selected, func(pod *model.Pod) bool { return eviction.Asks(pod) && !staying[pod.Node] }) {
			continue
		}
		if !isCuredByGoingBack(facts, &pdb, selected) {
			checkPDB(&wrong, pdb, selected, down)
		}
		overlaps := map[model.Ref]bool{}
		for _, pod := range selected {
			if other, covered := coveredBy[pod]; !covered {
				coveredBy[pod] = pdb.Ref
			} else if eviction.Asks(pod) && !overlaps[other] {
				overlaps[other] = true
				wrong.add(Fail, "Narrow one of the selectors, or run `"+kubectl("delete poddisruptionbudget", pdb.Ref)+"`.",
					"the PodDisruptionBudgets %s and %s both cover the pod %s, which therefore cannot be evicted", other, pdb.Ref, pod.Name)
			}
		}
	}
	return wrong.or("%s, and none blocks a drain", model.Count(len(pdbs), "PodDisruptionBudget")), nil
}

// isCuredByGoingBack holds for a budget that failing pods have used up, and that lets them go to where they work.
func isCuredByGoingBack(facts Facts, pdb *model.PDB, pods []*model.Pod) bool {
	if len(facts.Cluster.Restored()) == 0 || eviction.WhyNever(pdb, len(pods)) != "" {
		return false
	}
	return slices.ContainsFunc(pods, func(pod *model.Pod) bool { return !pod.Ready && eviction.Judge(pod, pdb) == eviction.Allowed })
}

func checkPDB(wrong *problems, pdb model.PDB, pods []*model.Pod, down map[string]bool) {
	switch why := eviction.WhyNever(&pdb, len(pods)); {
	case why != "" && eviction.IsOperators(&pdb, pods...):
		wrong.add(Warn, "Make sure that its operator moves the pod, or relaxes the PodDisruptionBudget, when a node is cordoned.",
			"the PodDisruptionBudget %s, which an operator owns, allows no eviction: %s", pdb.Ref, why)
	case why != "":
		wrong.add(Fail, allowOneEviction(pdb, pods), "the PodDisruptionBudget %s can never allow an eviction: %s", pdb.Ref, why)
	case pdb.Observed && pdb.Allowed == 0:
		checkExhaustedPDB(wrong, pdb, pods, down)
	}
}

func allowOneEviction(pdb model.PDB, pods []*model.Pod) string {
	spec := `"minAvailable":null,"maxUnavailable":1`
	lacksScale := func(pod *model.Pod) bool { return !scalable[pod.Controller] }
	// Only a whole number in minAvailable works for pods whose controller has no scale.
	if pdb.SyncFailure != "" || eviction.Expected(&pdb, len(pods)) == 0 || slices.ContainsFunc(pods, lacksScale) {
		spec = fmt.Sprintf(`"maxUnavailable":null,"minAvailable":%d`, len(pods)-1)
	}
	return run(kubectl("patch poddisruptionbudget", pdb.Ref, "--type merge --patch", model.ShellQuote(`{"spec":{`+spec+`}}`)))
}

// checkExhaustedPDB is for one that would allow an eviction if its pods were healthy.
func checkExhaustedPDB(wrong *problems, pdb model.PDB, pods []*model.Pod, down map[string]bool) {
	const longEnough = 10 * time.Minute
	expected := eviction.Expected(&pdb, len(pods))
	unready := model.Where(pods, func(pod *model.Pod) bool { return !pod.Ready })
	lasts := !pdb.Since.IsZero() && time.Since(pdb.Since) > longEnough ||
		slices.ContainsFunc(unready, func(pod *model.Pod) bool { return pod.Failing.Crashed && pod.Failing.Restarts > 1 })
	result := Warn
	if lasts && !eviction.IsOperators(&pdb, pods...) && !slices.ContainsFunc(unready, func(pod *model.Pod) bool { return down[pod.Node] }) {
		result = Fail
	}
	switch {
	case len(unready) == len(pods) && pdb.EvictsUnhealthy:
	case len(unready) == len(pods):
		wrong.add(result, "Get its pods ready, or set its unhealthyPodEvictionPolicy: `"+pdb.AllowUnhealthyEvictions()+"`.",
			"no pod under the PodDisruptionBudget %s is ready, and it lets none of them be evicted", pdb.Ref)
	case len(unready) > 0:
		wrong.add(result, "Get its pods ready first, or relax it: a drain waits for them.",
			"the PodDisruptionBudget %s allows no eviction now: the pod %s is not ready", pdb.Ref, unready[0].Name)
	case len(pods) < expected:
		wrong.add(result, "Find out why pods are missing, or relax it: a drain waits for them.",
			"the PodDisruptionBudget %s allows no eviction now: it has %d of %s", pdb.Ref, len(pods), model.Count(expected, "pod"))
	}
}

var scalable = map[model.Kind]bool{"ReplicaSet": true, "StatefulSet": true, "ReplicationController": true}
