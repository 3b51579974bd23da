package steps

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// stablePeriod is how long the control plane must stay healthy when we cannot ask each etcd member's API server.
const stablePeriod = time.Minute

// gate waits until the whole control plane is healthy, so that it can spare a node.
func (u *Upgrade) gate(ctx context.Context, s *orchestrator.Session) error {
	var health streak
	return s.Wait(ctx, "a healthy control plane", u.timeout()+stablePeriod, func(ctx context.Context) (string, error) {
		missing, proven, err := u.controlPlaneHealth(ctx, s)
		healthy := err == nil && missing == ""
		if health.lasts(healthy) < stablePeriod && healthy && !proven {
			missing = fmt.Sprintf("etcd cannot be asked member by member from here, so it must stay healthy for %s", stablePeriod)
		}
		return missing, err
	})
}

// controlPlaneHealth says what is wrong, and whether every etcd member was seen to be in its quorum.
func (u *Upgrade) controlPlaneHealth(ctx context.Context, s *orchestrator.Session) (missing string, proven bool, err error) {
	view, err := u.observe(ctx, u.Cluster.APIGroups())
	if err != nil {
		return "", false, err
	}
	if replaced, err := u.replaceStranded(ctx, s, view); err != nil || replaced != "" {
		return replaced, false, err
	}
	if missing, err := u.controlPlaneFaults(ctx, view); err != nil || missing != "" {
		return missing, false, err
	}
	return u.etcdHealth(ctx, view)
}

// controlPlaneFaults looks at the nodes that run API servers, and at their static pods.
func (u *Upgrade) controlPlaneFaults(ctx context.Context, view model.View) (string, error) {
	var components []string
	for _, group := range u.Cluster.APIGroups() {
		components = append(components, componentsOf(group)...)
	}
	slices.Sort(components)
	pods, err := u.Kube.StaticPods(ctx, slices.Compact(components))
	if err != nil {
		return "", err
	}
	var faults []string
	for _, group := range view.Groups {
		if !group.Role.ServesAPI() {
			continue
		}
		faults = append(faults, unready(view, group, group.Instances)...)
		for _, instance := range group.Instances {
			if node, joined := view.NodeOf(instance); joined && instance.InService() {
				faults = append(faults, podFaults(group, node, pods)...)
			}
		}
	}
	return model.Brief(faults), nil
}

func componentsOf(group model.Group) []string {
	components := []string{model.KubeAPIServer}
	if group.Role == model.ControlPlane {
		components = append(components, model.KubeControllerManager, model.KubeScheduler)
	}
	for _, etcd := range group.Etcd {
		components = append(components, model.EtcdComponent(etcd))
	}
	return components
}

func podFaults(group model.GroupView, node model.Node, pods []model.StaticPod) []string {
	versioned := []string{model.KubeAPIServer, model.KubeControllerManager, model.KubeScheduler}
	var faults []string
	for _, component := range componentsOf(group.Group) {
		i := slices.IndexFunc(pods, func(pod model.StaticPod) bool { return pod.Node == node.Name && pod.Component == component })
		switch {
		case i < 0:
			faults = append(faults, fmt.Sprintf("%s has no %s pod", node.Name, component))
		case !pods[i].Ready:
			faults = append(faults, fmt.Sprintf("%s on %s is not ready", component, node.Name))
		case node.Kubelet == group.Config.Version && slices.Contains(versioned, component) && pods[i].Version != node.Kubelet:
			faults = append(faults, fmt.Sprintf("%s on %s runs %s, not %s", component, node.Name, pods[i].Version, node.Kubelet))
		}
	}
	return faults
}

// etcdHealth asks each API server, since an etcd pod has no probe and is Ready whatever its state.
func (u *Upgrade) etcdHealth(ctx context.Context, view model.View) (missing string, proven bool, err error) {
	proven = true
	for _, group := range view.Groups {
		// An API server knows nothing of an etcd cluster that serves something else, such as Cilium.
		if slices.ContainsFunc(group.Etcd, func(name string) bool { return name != "main" && name != "events" }) {
			proven = false
		}
		for _, instance := range group.Instances {
			node, joined := view.NodeOf(instance)
			if !joined || !instance.InService() {
				continue
			}
			health, err := u.Kube.EtcdHealthAt(ctx, node.InternalIP)
			if err != nil {
				return "", false, err
			}
			if health == model.EtcdUnhealthy {
				return "the API server on " + node.Name + " finds its etcd unhealthy", false, nil
			}
			proven = proven && health == model.EtcdHealthy
		}
	}
	if !proven {
		err = u.Kube.CheckEtcd(ctx)
	}
	return "", proven, err
}
