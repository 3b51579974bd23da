package checks

import (
	"cmp"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

func stuckPods(facts Facts) (Finding, error) {
	const overdue = 10 * time.Minute
	pods, err := facts.Pods()
	var stuck problems
	for _, pod := range pods {
		if !pod.Evicted() || pod.DeleteBy.IsZero() || time.Since(pod.DeleteBy) < overdue {
			continue
		}
		if len(pod.Finalizers) == 0 {
			stuck.add(Fail, "Find out why its kubelet does not stop it, or run `"+kubectl("delete pod", pod.Ref, "--force")+"`.",
				"the pod %s is stuck terminating on %s, and a drain would wait for it", pod.Ref, pod.Node)
			continue
		}
		stuck.add(Fail, "Repair the finalizer's controller, or run `"+kubectl("patch pod", pod.Ref, `--type merge --patch '{"metadata":{"finalizers":null}}'`)+"`.",
			"the pod %s is held by the finalizer %s, and a drain would wait for it", pod.Ref, strings.Join(pod.Finalizers, ", "))
	}
	return stuck.or("no pod is stuck terminating"), err
}

func barePods(facts Facts) (Finding, error) {
	pods, err := facts.Pods()
	var bare problems
	for _, pod := range pods {
		if pod.Evicted() && pod.Controller == "" && pod.DeleteBy.IsZero() {
			bare.add(Warn, "Put what must survive under a controller.", "the pod %s has no controller, and is gone once its node is drained", pod.Ref)
		}
	}
	return bare.or("every pod has a controller to replace it"), err
}

// localData leaves out the scratch space of stateless pods, which nearly every cluster has.
func localData(facts Facts) (Finding, error) {
	pods, errPods := facts.Pods()
	claims, errClaims := facts.LocalClaims()
	local := make(map[inspect.Ref]bool, len(claims))
	for _, claim := range claims {
		local[claim] = true
	}
	const fix = "Make sure that the data is replicated or can be lost, or move it to a network volume."
	var lost problems
	for _, pod := range pods {
		if !pod.Evicted() {
			continue
		}
		for _, claim := range pod.Claims {
			if local[inspect.Ref{Namespace: pod.Namespace, Name: claim}] {
				lost.add(Warn, fix, "the pod %s has its volume %s on its node's disk, and cannot start elsewhere until that claim is deleted", pod.Ref, claim)
			}
		}
		if pod.Controller == "StatefulSet" && pod.DiskScratch && len(pod.Claims) == 0 {
			lost.add(Warn, fix, "the stateful pod %s keeps its data in an emptyDir, which goes with its node", pod.Ref)
		}
	}
	return lost.or("no pod keeps lasting data on its node"), cmp.Or(errPods, errClaims)
}
