package steps

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// stablePeriod is how long the control plane must stay healthy if an etcd cluster is one that no API server can tell us about.
const stablePeriod = time.Minute

// awaitControlPlane waits until the whole control plane is healthy, so that it can spare a node.
func (u *Upgrade) awaitControlPlane(ctx context.Context, s *orchestrator.Session) error {
	var health streak
	err := s.Wait(ctx, "a healthy control plane", u.timeout()+stablePeriod, func(ctx context.Context) (string, error) {
		missing, podOnly, err := u.controlPlaneHealth(ctx, s)
		healthy := err == nil && missing == ""
		healthyFor := health.lasts(healthy)
		if healthy && podOnly && healthyFor < stablePeriod {
			missing = fmt.Sprintf("an etcd cluster cannot be asked through the API servers, so its pods must stay Ready for %s", stablePeriod)
		}
		return missing, err
	})
	return withQuorumFix(err)
}

// controlPlaneHealth says what is wrong, and whether an etcd member is known only by its pod.
func (u *Upgrade) controlPlaneHealth(ctx context.Context, s *orchestrator.Session) (missing string, podOnly bool, err error) {
	view, err := u.observe(ctx, u.Cluster.APIGroups())
	if err != nil {
		return "", false, err
	}
	if stranded, err := u.replaceStranded(ctx, s, view); err != nil || stranded != "" {
		return stranded, false, err
	}
	if missing, err := u.controlPlaneFaults(ctx, view); err != nil || missing != "" {
		return missing, false, err
	}
	members, err := quorum.Inspect(ctx, u.Kube, view, "")
	return model.Brief(members.Faults()), members.PodOnly, err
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
