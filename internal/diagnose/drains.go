package diagnose

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	drainThreshold = 30 * time.Second
	// drainFatalThreshold leaves time for an operator that moves its pod, or lifts its budget, on seeing a cordon.
	drainFatalThreshold = time.Minute
)

// findBlockedDrains looks at what is still on the cordoned nodes.
func (e *exam) findBlockedDrains(ctx context.Context) {
	left := model.Where(e.pods, func(pod model.Pod) bool {
		cordoned := e.node[pod.Node].CordonedAt
		return !cordoned.IsZero() && e.lasted(cordoned, drainThreshold) && !pod.Pinned()
	})
	if len(left) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	pdbs, err := e.objects.PDBs(ctx)
	e.noteReadError(err)
	for _, pod := range left {
		if pod.Terminating() {
			e.diagnoseTermination(pod)
			continue
		}
		var covering []*model.PDB
		for budget := range model.Pointers(pdbs) {
			if budget.Observed && budget.Covers(&pod) {
				covering = append(covering, budget)
			}
		}
		switch answer := eviction.Judge(&pod, covering...); answer {
		case eviction.Overlap:
			e.addBlockedDrain(pod, covering, true, "it has more than one PodDisruptionBudget, so the eviction API refuses to evict it",
				"Change their selectors so that only one covers the pod")
		case eviction.Never:
			e.addBlockedDrain(pod, covering, true, fmt.Sprintf("its PodDisruptionBudget %s can never allow an eviction", covering[0]),
				"Add a replica, or relax the PodDisruptionBudget")
		case eviction.UntilItsOperatorActs:
			e.addBlockedDrain(pod, covering, false, fmt.Sprintf("its PodDisruptionBudget %s can never allow an eviction until its operator acts", covering[0]),
				"Find out why that operator does not move the pod, or lift the PodDisruptionBudget")
		case eviction.Spent, eviction.Unhealthy:
			e.diagnoseSpentPDB(pod, covering)
		}
	}
}

// diagnoseSpentPDB names the pod that the budget waits for. To wait for the last evicted pod's successor is how a drain should go.
func (e *exam) diagnoseSpentPDB(pod model.Pod, pdbs []*model.PDB) {
	pdb := pdbs[0]
	unready := model.Where(e.pods, func(other model.Pod) bool { return !other.Ready && !other.Terminating() && pdb.Covers(&other) })
	for _, other := range unready {
		switch {
		case !e.lasted(other.Since, crashThreshold):
		case other.Unschedulable != "":
			e.addUnplacedSibling(pod, other)
			return
		case reportsError(other):
			e.addBlockedDrain(pod, pdbs, false, fmt.Sprintf("its PodDisruptionBudget %s waits for %s, whose %s", pdb, other, other.Trouble()),
				"Fix that pod, or relax the PodDisruptionBudget")
			return
		}
	}
	if e.lasted(latest(pdb.Since, e.node[pod.Node].CordonedAt), stallThreshold) {
		e.addBlockedDrain(pod, pdbs, false, fmt.Sprintf("its PodDisruptionBudget %s waits for other pods to be Ready", pdb),
			"Find out why they are not Ready, or relax the PodDisruptionBudget")
	}
}

// addUnplacedSibling does not speak of the budget, which is doing its job.
func (e *exam) addUnplacedSibling(pod, unplaced model.Pod) {
	e.add(unplaced.Namespace+"/"+unplaced.Workload+":unplaced", model.Finding{
		ID: model.FindingDrainBlocked, Nodes: []string{pod.Node},
		Message:  fmt.Sprintf("%s cannot be drained until the Pending pod %s has a node.", pod.Node, unplaced),
		Evidence: []string{fmt.Sprintf("pod %s, for %s: %s", unplaced, e.age(unplaced.Since), unplaced.Unschedulable)},
		Fix: fmt.Sprintf("Give it a node that has room, and that its selectors and volumes accept: `kubectl describe pod -n %s %s`.",
			model.ShellQuote(unplaced.Namespace), model.ShellQuote(unplaced.Name)),
	})
}

func (e *exam) addBlockedDrain(pod model.Pod, pdbs []*model.PDB, certain bool, why, fix string) {
	node, first := e.node[pod.Node], pdbs[0]
	evidence := []string{fmt.Sprintf("pod %s is on %s, which has been cordoned for %s", pod, node.Name, e.age(node.CordonedAt))}
	if e.finding(string(model.FindingDrainBlocked)+":"+first.String()) == nil {
		for _, b := range pdbs {
			evidence = append(evidence, fmt.Sprintf("PodDisruptionBudget %s needs %d healthy, has %d of %d, and allows %s",
				b, b.Desired, b.Healthy, b.Expected, model.Count(b.Allowed, "disruption")))
		}
	}
	e.add(first.String(), model.Finding{
		ID: model.FindingDrainBlocked, Nodes: []string{node.Name}, Evidence: evidence,
		Message: fmt.Sprintf("%s cannot be drained because of the pod %s: %s.", node.Name, pod, why),
		Fix:     fmt.Sprintf("%s: `kubectl edit pdb -n %s %s`.", fix, model.ShellQuote(first.Namespace), model.ShellQuote(first.Name)),
		// A node that someone cordoned for reasons of their own holds nothing up.
		Fatal: certain && node.Draining && e.lasted(latest(node.CordonedAt, first.Since), drainFatalThreshold),
	})
}

func (e *exam) diagnoseTermination(pod model.Pod) {
	why, threshold := "its kubelet has not stopped it", stallThreshold
	fix := "Check the node's kubelet and the pod's volumes"
	if len(pod.Finalizers) > 0 {
		why, threshold = "nothing removes its finalizer "+strings.Join(pod.Finalizers, ", "), drainThreshold
		fix = "Fix the controller that owns the finalizer. If that controller is gone, remove the finalizer"
	}
	if e.lasted(pod.DeleteBy, threshold) {
		e.add(pod.Namespace+"/"+pod.Workload+":terminating", model.Finding{
			ID: model.FindingDrainBlocked, Nodes: []string{pod.Node},
			Message:  fmt.Sprintf("%s cannot be drained because of the pod %s: %s.", pod.Node, pod, why),
			Evidence: []string{fmt.Sprintf("the grace period of pod %s ended %s ago", pod, e.age(pod.DeleteBy))},
			Fix:      fmt.Sprintf("%s: `kubectl describe pod -n %s %s`.", fix, model.ShellQuote(pod.Namespace), model.ShellQuote(pod.Name)),
		})
	}
}
