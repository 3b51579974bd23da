package checks

import (
	"cmp"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// kubernetesPatch refuses 1.34.0 and 1.34.1. Their controller manager takes the revision that 1.33 wrote for another
// one, and so rolls every StatefulSet. Source: kubernetes/kubernetes issue 134773, fixed in 1.34.2.
func kubernetesPatch(facts Facts, hop model.Hop) (Finding, error) {
	const goodPatch = "1.34.3"
	var wrong problems
	if hop.Version.Minor != 34 || hop.Version.Patch >= 2 {
		return found(Pass, "no fault of %s is known that would harm an upgrade", hop.Version), nil
	}
	view, errView := facts.View()
	pods, errPods := facts.Pods()
	if err := cmp.Or(errView, errPods); err != nil {
		return Finding{}, err
	}
	if !slices.ContainsFunc(view.Kubelets(model.ControlPlane), func(running model.Version) bool { return running.Minor < 34 }) {
		return found(Pass, "the control plane runs 1.34 already"), nil
	}
	flag := "--via"
	if hop == facts.lastHop() {
		flag = "--to"
	}
	for pod := range model.Pointers(pods) {
		if pod.Controller == model.KindStatefulSet {
			wrong.add(Fail, "Name a later patch, as in "+flag+" "+goodPatch+".",
				"Kubernetes %s restarts every pod of %s, whatever its PodDisruptionBudget allows", hop.Version, pod.Owner())
		}
	}
	return wrong.or("%s would restart the pods of StatefulSets, and the cluster has none", hop.Version), nil
}
