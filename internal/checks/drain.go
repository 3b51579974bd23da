package checks

import (
	"cmp"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func stuckPods(facts Facts) (Finding, error) {
	const overdue = 10 * time.Minute
	pods, err := drainedPods(facts)
	var stuck problems
	for _, pod := range pods {
		if !pod.Evictable() || pod.DeleteBy.IsZero() || time.Since(pod.DeleteBy) < overdue {
			continue
		}
		if len(pod.Finalizers) == 0 {
			stuck.add(Fail, "Find out why its kubelet does not stop it, or run `"+kubectl("delete pod", pod.Ref(), "--force")+"`.",
				"the pod %s is stuck terminating on %s, and a drain would wait for it", pod.Ref(), pod.Node)
			continue
		}
		stuck.add(Fail, "Repair the finalizer's controller, or run `"+kubectl("patch pod", pod.Ref(), `--type merge --patch '{"metadata":{"finalizers":null}}'`)+"`.",
			"the pod %s is held by the finalizer %s, and a drain would wait for it", pod.Ref(), strings.Join(pod.Finalizers, ", "))
	}
	return stuck.or("no pod is stuck terminating"), err
}

func barePods(facts Facts) (Finding, error) {
	pods, err := drainedPods(facts)
	var bare problems
	for _, pod := range pods {
		if pod.Evictable() && pod.Controller == "" && pod.DeleteBy.IsZero() {
			bare.add(Warn, "If the pod must survive, run it under a controller, such as a Deployment.", "the pod %s has no controller, so nothing recreates it after its node is drained", pod.Ref())
		}
	}
	return bare.or("every pod has a controller to replace it"), err
}

// localData leaves out the scratch space of stateless pods, which nearly every cluster has.
func localData(facts Facts) (Finding, error) {
	pods, errPods := drainedPods(facts)
	volumes, errVolumes := facts.Volumes()
	local := map[model.Ref]bool{}
	for _, volume := range volumes {
		local[volume.Claim] = local[volume.Claim] || volume.Local
	}
	const fix = "Make sure that the data is replicated or can be lost, or move it to a network volume."
	var lost problems
	for _, pod := range pods {
		if !pod.Evictable() {
			continue
		}
		for _, claim := range pod.Claims {
			if local[model.Ref{Namespace: pod.Namespace, Name: claim}] {
				lost.add(Warn, fix, "the pod %s has its volume %s on its node's disk, and cannot start elsewhere until that claim is deleted", pod.Ref(), claim)
			}
		}
		if pod.Controller == "StatefulSet" && pod.DiskScratch && len(pod.Claims) == 0 {
			lost.add(Warn, fix, "the stateful pod %s keeps its data in an emptyDir, which is deleted with its node", pod.Ref())
		}
	}
	return lost.or("no pod keeps lasting data on its node"), cmp.Or(errPods, errVolumes)
}
