package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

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
		covering := model.Where(pdbs, func(b model.PDB) bool { return b.Observed && b.Covers(&pod) })
		switch {
		case !pod.DeleteBy.IsZero():
			e.diagnoseTermination(pod)
		case pod.Pending:
			// No budget protects it.
		case len(covering) > 1:
			e.addBlockedDrain(pod, covering, true, "it has more than one PodDisruptionBudget, so the eviction API refuses to evict it",
				"Change their selectors so that only one covers the pod")
		case len(covering) == 1 && covering[0].Allowed == 0:
			e.diagnosePDB(pod, covering[0])
		}
	}
}

func (e *exam) diagnosePDB(pod model.Pod, pdb model.PDB) {
	pdbs := []model.PDB{pdb}
	if pod.Ready && pdb.NeverAllows() {
		e.addBlockedDrain(pod, pdbs, !pdb.Managed, fmt.Sprintf("its PodDisruptionBudget %s can never allow an eviction", pdb),
			"Add a replica, or relax the PodDisruptionBudget")
		return
	}
	// A budget that waits for the last evicted pod's replacement is how a drain should go.
	failing := slices.IndexFunc(e.pods, func(other model.Pod) bool {
		return !other.Ready && pdb.Covers(&other) && reportsError(other) && e.lasted(other.Since, crashThreshold)
	})
	if failing >= 0 {
		other := e.pods[failing]
		e.addBlockedDrain(pod, pdbs, false, fmt.Sprintf("its PodDisruptionBudget %s waits for %s, whose %s", pdb, other, other.Trouble()),
			"Fix that pod, or relax the PodDisruptionBudget")
	} else if e.lasted(latest(pdb.Since, e.node[pod.Node].CordonedAt), stallThreshold) {
		e.addBlockedDrain(pod, pdbs, false, fmt.Sprintf("its PodDisruptionBudget %s waits for other pods to be Ready", pdb),
			"Find out why they are not Ready, or relax the PodDisruptionBudget")
	}
}

func (e *exam) addBlockedDrain(pod model.Pod, pdbs []model.PDB, certain bool, why, fix string) {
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
