package checks

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// workload is the pods of one owner that a drain would evict.
type workload struct {
	owner model.Owner
	pods  []*model.Pod
}

// workloadsToEvict groups by owner the pods on the nodes that are still to be replaced. A pod with no controller is its own.
func workloadsToEvict(facts Facts) (sets []workload, err error) {
	pods, errPods := facts.Pods()
	view, errView := facts.View()
	done := stayingNodes(facts)
	for _, node := range view.Nodes {
		done[node.Name] = done[node.Name] || facts.Underway && !facts.KeepsVersion && node.Kubelet == facts.lastHop().Version
	}
	byOwner, due := map[model.Owner][]*model.Pod{}, map[model.Owner]bool{}
	for i := range pods {
		if pod := &pods[i]; pod.Evictable() && !pod.Terminating() {
			byOwner[pod.Owner()] = append(byOwner[pod.Owner()], pod)
			due[pod.Owner()] = due[pod.Owner()] || !done[pod.Node]
		}
	}
	for owner, pods := range byOwner {
		if due[owner] {
			sets = append(sets, workload{owner, pods})
		}
	}
	slices.SortFunc(sets, func(a, b workload) int {
		return cmp.Or(cmp.Compare(a.owner.Namespace, b.owner.Namespace), cmp.Compare(a.owner.Name, b.owner.Name), cmp.Compare(a.owner.Kind, b.owner.Kind))
	})
	return sets, cmp.Or(errPods, errView)
}

func (s workload) String() string { return s.owner.String() }

// workloadDowntime leaves out kops's own addons, whose single replicas are made to be restarted.
func workloadDowntime(facts Facts) (Finding, error) {
	sets, errSets := workloadsToEvict(facts)
	pdbOf, errPDBs := pdbsByPod(facts)
	deployments, errDeployments := facts.Deployments()
	if err := cmp.Or(errSets, errPDBs, errDeployments); err != nil {
		return Finding{}, err
	}
	byKops := facts.Options.Parallel == ""
	var down problems
	for _, set := range sets {
		ready := model.Where(set.pods, func(pod *model.Pod) bool { return pod.Ready })
		if len(ready) == 0 || set.owner.Kind == "" || set.owner.Kind == model.KindJob || ready[0].Labels["kops.k8s.io/managed-by"] == "kops" {
			continue
		}
		onOneNode := !slices.ContainsFunc(ready, func(pod *model.Pod) bool { return pod.Node != ready[0].Node })
		why := ""
		switch pdb := pdbOf[ready[0]]; {
		case pdb != nil && pdb.Observed && pdb.Desired >= pdb.Healthy:
		case len(ready) == 1:
			why = "it has only one that is ready"
		case pdb != nil:
			if pdb.Observed && pdb.Desired == 0 {
				why = "its PodDisruptionBudget " + pdb.Name + " allows all replicas to be evicted at once"
			}
		case byKops && onOneNode:
			why = "all are on one node, and kops evicts them together"
		case !byKops && set.owner.Kind == model.KindDeployment && deployments[set.owner.Ref].MaxUnavailable >= len(ready):
			why = "its maxUnavailable allows all replicas to be evicted at once"
		}
		if why != "" {
			down.add(Warn, "If it must stay up, give it a second replica and a PodDisruptionBudget.", "%s will have no ready replica for a while: %s", set, why)
		}
	}
	return down.or("every workload keeps a ready replica"), nil
}

func pdbsByPod(facts Facts) (map[*model.Pod]*model.PDB, error) {
	pdbs, errPDBs := facts.PDBs()
	pods, errPods := facts.Pods()
	index, pdbOf := indexPods(pods), map[*model.Pod]*model.PDB{}
	for i := range pdbs {
		for _, pod := range index.selected(pdbs[i].Namespace, pdbs[i].Selector) {
			pdbOf[pod] = &pdbs[i]
		}
	}
	return pdbOf, cmp.Or(errPDBs, errPods)
}

// runningJobs names each pod that a drain waits for, and says what becomes of it.
func runningJobs(facts Facts) (Finding, error) {
	sets, err := workloadsToEvict(facts)
	drifting, _ := karpenterNodes(facts) // Its error is in the other.
	var known eviction.Facts
	var cut problems
	if slices.ContainsFunc(sets, func(set workload) bool { return set.owner.Kind == model.KindJob }) {
		var errJobs error
		if known.Jobs, errJobs = facts.Jobs(); errJobs != nil {
			cut.addUnknown(errJobs)
		}
	}
	when := fmt.Sprintf("if it still runs %s after its node is due to be drained", facts.Options.JobTimeout.Duration)
	fix := "Let it end first, or allow more time with --job-timeout."
	if facts.Options.Parallel == "" {
		when, fix = "when kops drains its node", "Let it end first, or leave --parallel 0 out."
	}
	for _, set := range sets {
		switch {
		case set.owner.Kind != model.KindJob:
			// karpenter-drift names those that Karpenter never evicts.
			for _, pod := range model.Where(set.pods, func(pod *model.Pod) bool {
				return eviction.AsksToStay(pod) && (!pod.DoNotDisrupt || !drifting[pod.Node])
			}) {
				cut.add(Warn, fix, "the pod %s asks not to be evicted, and is evicted %s", pod, when)
			}
		case known.CanRetry(set.pods[0]) || facts.Options.JobTimeoutIsGiven:
			cut.add(Warn, fix, "%s is evicted %s", set, when)
		default:
			cut.add(Warn, "Let it end first. To have it evicted after a time of your choice, give --job-timeout.",
				"%s could fail for good if it were evicted, so the run pauses at its node for as long as it runs", set)
		}
	}
	return cut.or("no Job is running, and no pod asks not to be evicted"), err
}

// gracePeriods only warns where the engine drains, since that adds a long grace period to its timeout.
func gracePeriods(facts Facts) (Finding, error) {
	sets, err := workloadsToEvict(facts)
	timeout := facts.Options.DrainTimeout.Duration
	var slow problems
	var longest time.Duration
	for _, set := range sets {
		longest = max(longest, set.pods[0].GracePeriod)
	}
	for _, set := range sets {
		switch grace := set.pods[0].GracePeriod; {
		case timeout == 0 || grace <= timeout:
		case facts.Options.Parallel == "":
			slow.add(Fail, fmt.Sprintf("Add --drain-timeout %s.", longest+timeout), "%s may take %s to stop, and kops gives up on a drain after %s", set, grace, timeout)
		default:
			slow.add(Warn, "Allow for that in your window.", "%s may take %s to stop, and each drain waits for it", set, grace)
		}
	}
	return slow.or("every pod stops within --drain-timeout"), err
}
