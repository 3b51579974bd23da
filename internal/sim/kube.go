package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

type kube struct{ *Process }

var errAPIDown = fault.Transient(errors.New("the Kubernetes API does not answer"))

// ask reads through the Kubernetes API.
func ask[T any](ctx context.Context, p *Process, read func(*World) T) (T, error) {
	return look(ctx, p, func(w *World) (result T, err error) {
		if !w.apiIsUp() {
			return result, errAPIDown
		}
		return read(w), nil
	})
}

// tell writes through the Kubernetes API.
func (p *Process) tell(ctx context.Context, name string, apply func(*World)) error {
	if _, err := ask(ctx, p, func(*World) bool { return true }); err != nil {
		return err
	}
	return p.change(ctx, name, apply)
}

func (p *Process) editNode(ctx context.Context, effect, name string, edit func(*model.Node)) error {
	return p.tell(ctx, effect, func(w *World) {
		for _, node := range w.nodes() {
			if node.Name == name {
				edit(node)
			}
		}
	})
}

func (k kube) Nodes(ctx context.Context) ([]model.Node, error) {
	return ask(ctx, k.Process, func(w *World) (nodes []model.Node) {
		for _, node := range w.nodes() {
			nodes = append(nodes, *node)
		}
		return nodes
	})
}

func (k kube) StaticPods(ctx context.Context, components []string) ([]model.StaticPod, error) {
	return ask(ctx, k.Process, func(w *World) (pods []model.StaticPod) {
		for _, node := range w.nodes() {
			for _, component := range components {
				if node.ServesAPI {
					pods = append(pods, model.StaticPod{Component: component, Node: node.Name, Version: node.Kubelet, Ready: true})
				}
			}
		}
		return pods
	})
}

func (k kube) EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error) {
	return look(ctx, k.Process, func(w *World) (model.EtcdHealth, error) {
		switch {
		case w.options.OutsideVPC || !w.apiIsUp():
			return model.EtcdUnreachable, nil
		case slices.ContainsFunc(w.live(nil), func(i *instance) bool { return i.id == address && i.inQuorum() }):
			return model.EtcdHealthy, nil
		}
		return model.EtcdUnhealthy, nil
	})
}

// CheckEtcd is answered by a healthy server, as it may always be behind a load balancer.
func (k kube) CheckEtcd(ctx context.Context) error {
	_, err := ask(ctx, k.Process, func(*World) bool { return true })
	return err
}

func (k kube) AppliedAddons(ctx context.Context) ([]model.Addon, error) {
	return ask(ctx, k.Process, func(w *World) (addons []model.Addon) {
		for _, a := range w.addons {
			addons = append(addons, model.Addon{Name: a.name, ID: addonID, Hash: a.applied})
		}
		return addons
	})
}

func (k kube) MarkNeedsUpdate(ctx context.Context, name string) error {
	return k.editNode(ctx, "mark node", name, func(node *model.Node) { node.NeedsUpdate = true })
}

func (k kube) ClearRollMarks(ctx context.Context, name string, uncordon bool) error {
	return k.editNode(ctx, "clear marks", name, func(node *model.Node) { node.Tainted, node.Cordoned = false, node.Cordoned && !uncordon })
}

func (k kube) HoldScaleDown(ctx context.Context, name string) error {
	return k.editNode(ctx, "hold scale-down", name, func(node *model.Node) {
		if !node.ScaleDownDisabled {
			node.ScaleDownHeld, node.ScaleDownDisabled = true, true
		}
	})
}

func (k kube) ReleaseScaleDown(ctx context.Context, name string) error {
	return k.editNode(ctx, "release scale-down", name, func(node *model.Node) {
		if node.ScaleDownHeld {
			node.ScaleDownHeld, node.ScaleDownDisabled = false, false
		}
	})
}

func (k kube) Autoscalers(ctx context.Context) ([]model.Autoscaler, error) {
	return ask(ctx, k.Process, func(w *World) []model.Autoscaler {
		if !w.options.Autoscaler {
			return nil
		}
		found := model.Autoscaler{Kind: model.ClusterAutoscaler, Namespace: "kube-system", Name: autoscalerAddon, Replicas: w.autoscaler.replicas, Manager: w.Knobs.Manager}
		if found.Pods = found.Replicas; found.Pods == 0 && time.Since(w.autoscaler.stopped) < 3*time.Second {
			found.Pods = 1
		}
		return []model.Autoscaler{found}
	})
}

func (k kube) Scale(ctx context.Context, _, _ string, replicas int32) error {
	name := "restore autoscaler"
	if replicas == 0 {
		name = "stop autoscaler"
	}
	return k.tell(ctx, name, func(w *World) { w.autoscaler = deployment{replicas: replicas, stopped: time.Now()} })
}
