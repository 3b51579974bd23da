package checks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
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

// harms has what the drains would destroy, of the kind that a check is about.
func harms(facts Facts, known eviction.Facts, check string) (found []eviction.Harm, err error) {
	pods, err := drainedPods(facts)
	view, errView := facts.View()
	nodes := map[string]*model.Node{}
	for node := range model.Pointers(view.Nodes) {
		nodes[node.Name] = node
	}
	for pod := range model.Pointers(pods) {
		if node := nodes[pod.Node]; node != nil {
			found = append(found, model.Where(known.Harms(pod, node), func(harm eviction.Harm) bool { return harm.Check == check })...)
		}
	}
	return found, cmp.Or(err, errView)
}

// orHarms is or for a check whose waiver covers only the harms that it has shown.
func (ps problems) orHarms(harms []eviction.Harm, message string) Finding {
	finding := ps.or("%s", message)
	for _, harm := range harms {
		finding.Faulty = append(finding.Faulty, harm.Object)
	}
	finding.Faulty = slices.Compact(slices.Sorted(slices.Values(finding.Faulty)))
	if finding.Result == Fail {
		finding.Subjects = finding.Faulty
	}
	return finding
}

func barePods(facts Facts) (Finding, error) {
	bare, err := harms(facts, eviction.Facts{}, eviction.BarePodsCheck)
	var lost problems
	for _, harm := range bare {
		if harm.Passes && facts.Options.Parallel != "" {
			lost.add(Warn, "Let it end first. If it can be lost, add --skip-check bare-pods.", "%s, so its node waits for it to end", harm.Reason)
		} else {
			lost.add(Fail, "Run it under a controller, such as a Deployment, or delete it. If it can be lost, add --skip-check bare-pods.", "%s", harm.Reason)
		}
	}
	return lost.orHarms(bare, "every pod has a controller to replace it"), err
}

// localData leaves out the scratch space of stateless pods, which nearly every cluster has.
func localData(facts Facts) (Finding, error) {
	pods, errPods := drainedPods(facts)
	volumes, errVolumes := facts.Volumes()
	local, err := harms(facts, eviction.Facts{Volumes: model.ByClaim(volumes)}, eviction.LocalDataCheck)
	var lost problems
	for _, harm := range local {
		lost.add(Fail, "Move the data to a network volume. If it is replicated or can be lost, add --skip-check local-data.", "%s, which ends with the node", harm.Reason)
	}
	for pod := range model.Pointers(pods) {
		if pod.Controller == model.KindStatefulSet && pod.DiskScratch && len(pod.Claims) == 0 {
			lost.add(Warn, "Make sure that the data is replicated or can be lost.", "the stateful pod %s keeps its data in an emptyDir, which is deleted with its node", pod)
		}
	}
	return lost.orHarms(local, "no pod keeps lasting data on its node"), cmp.Or(errPods, errVolumes, err)
}
