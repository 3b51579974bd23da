package sim

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

type kube struct{ *Process }

// ask reads through the Kubernetes API.
func ask[T any](ctx context.Context, p *Process, read func(*World) T) (T, error) {
	return lookAt(ctx, p, Kubernetes, func(w *World) (T, error) { return read(w), nil })
}

// tell writes through the Kubernetes API.
func (p *Process) tell(ctx context.Context, name string, apply func(*World)) error {
	return p.changeAt(ctx, Kubernetes, name, apply)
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

const nodeLists = "list nodes"

// NodeLists counts how often every Node has been listed.
func (w *World) NodeLists() (lists int) {
	w.Do(func() { lists = w.counts[nodeLists] })
	return lists
}

func (k kube) Nodes(ctx context.Context) ([]model.Node, error) {
	return ask(ctx, k.Process, func(w *World) (nodes []model.Node) {
		w.counts[nodeLists]++
		for _, node := range w.nodes() {
			nodes = append(nodes, *node)
		}
		return nodes
	})
}

func (k kube) StaticPods(ctx context.Context, components []string) ([]model.Pod, error) {
	return ask(ctx, k.Process, func(w *World) (pods []model.Pod) {
		for _, i := range w.live(nil) {
			if i.node != nil {
				pods = append(pods, model.Where(append(staticPods(i), w.addonPods(i)...), func(pod model.Pod) bool { return slices.Contains(components, pod.Component()) })...)
			}
		}
		return pods
	})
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
	return k.editNode(ctx, "clear marks", name, func(node *model.Node) {
		node.Tainted, node.Repels = false, ""
		if uncordon && node.Draining {
			node.Cordoned, node.Draining = false, false
		}
	})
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
		found.Pods = found.Replicas
		if found.Pods == 0 && time.Since(w.autoscaler.stopped) < 3*time.Second {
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
