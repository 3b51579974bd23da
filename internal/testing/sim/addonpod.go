package sim

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (w *World) kopsHasAddonPod() bool {
	release, _ := model.ParseVersion(w.Knobs.KopsRelease)
	return model.HasAddonPod(release)
}

// RunAddonPods gives the control-plane nodes that are running the pod that those of kops 1.36 boot with. Call it under Do.
func (w *World) RunAddonPods() {
	for _, i := range w.live(nil) {
		i.hasAddonPod = i.group.Role == model.ControlPlane
	}
}

// addonPods has an instance's kops-channels, if it runs one.
func (w *World) addonPods(i *instance) []model.Pod {
	if !i.hasAddonPod || i.node == nil {
		return nil
	}
	fails := w.Knobs.FailingCustomAddon || slices.ContainsFunc(w.addons, func(a *addon) bool { return a.stuck })
	return []model.Pod{{
		Namespace: "kube-system", Name: model.AddonPod + "-" + i.node.Name, Node: i.node.Name, Labels: map[string]string{"k8s-app": model.AddonPod},
		Workload: model.AddonPod, Static: true, Critical: true, NodeCritical: true, Ready: !fails,
	}}
}
