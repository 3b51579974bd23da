package sim

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (p *Process) rollerClients() steps.RollerClients {
	return steps.RollerClients{Cloud: cloud{p}, Kube: watchedKube{kube{p}, snapshot.New(func() snapshot.Source { return &source{Process: p} })}}
}

// source sends no signal, so the engine hears of things later than it would from a real watch.
type source struct {
	*Process
	watch *podsim.Watch
}

func (s *source) Take(ctx context.Context) (snapshot.Delta, error) {
	return ask(ctx, s.Process, func(w *World) snapshot.Delta {
		if s.watch == nil {
			s.watch = w.pods().Watch()
		}
		return s.watch.Take()
	})
}

func (*source) Changed() <-chan struct{} { return nil }

type watchedKube struct {
	kube
	snapshot *snapshot.Snapshot
}

func (k watchedKube) Snapshot() *snapshot.Snapshot { return k.snapshot }

func (k kube) ServerNodes(ctx context.Context) ([]model.Node, error) {
	return ask(ctx, k.Process, func(w *World) (nodes []model.Node) {
		for _, node := range w.nodes() {
			if node.ServesAPI {
				nodes = append(nodes, *node)
			}
		}
		return nodes
	})
}

func (k kube) Taint(ctx context.Context, name string) error {
	return k.editNode(ctx, "taint", name, func(node *model.Node) { node.Tainted = true })
}

func (k kube) Repel(ctx context.Context, name string, effect corev1.TaintEffect) error {
	return k.editNode(ctx, "repel", name, func(node *model.Node) { node.Repels = effect })
}

func (k kube) Cordon(ctx context.Context, name string) error {
	return k.tell(ctx, "cordon", func(w *World) {
		if i := w.instanceOfNode(name); i != nil && !i.node.Cordoned {
			i.node.Cordoned, i.node.Draining = true, true
			if i.node.Ready {
				w.watchCapacity(i.group)
			}
		}
	})
}

func (w *World) instanceOfNode(name string) *instance {
	for _, i := range w.live(nil) {
		if i.node != nil && i.node.Name == name {
			return i
		}
	}
	return nil
}

func (k kube) EvictPod(ctx context.Context, namespace, name, _ string) (refusal error) {
	if err := k.tell(ctx, "evict pod", func(w *World) { refusal = w.pods().Evict(model.Ref{Namespace: namespace, Name: name}) }); err != nil {
		return err
	}
	return refusal
}

func (k kube) PodsOn(ctx context.Context, name string) ([]model.Pod, error) {
	return ask(ctx, k.Process, func(w *World) []model.Pod {
		left := w.pods().PodsOn(name)
		if i := w.instanceOfNode(name); i != nil && i.node.Cordoned && len(left) == 0 {
			i.drained = true
		}
		return left
	})
}

func (c cloud) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return look(ctx, c.Process, func(w *World) (map[string]model.ScalingGroup, error) {
		found := map[string]model.ScalingGroup{}
		for _, wanted := range groups {
			found[wanted.Name] = w.scalingGroup(w.group(wanted.Name))
		}
		return found, nil
	})
}

func (c cloud) TerminationHooks(ctx context.Context, _ model.Group) ([]string, error) {
	return look(ctx, c.Process, func(w *World) ([]string, error) {
		if w.Knobs.TerminationHook > 0 {
			return []string{"backup"}, nil
		}
		return nil, nil
	})
}

func (c cloud) Detach(ctx context.Context, _ model.Group, ids []string) error {
	return c.change(ctx, "detach", func(w *World) {
		for _, id := range ids {
			i := w.instance(id)
			i.detached, i.tagged = true, time.Now()
		}
	})
}

func (c cloud) TerminateInGroup(ctx context.Context, id string, shrink bool) error {
	return c.change(ctx, "terminate in group", func(w *World) {
		if i := w.instance(id); !i.terminated && i.endsAt.IsZero() {
			if shrink {
				i.group.desired--
			}
			w.watchTermination(i)
			i.endsAt, i.terminated = time.Now().Add(w.Knobs.TerminationHook), w.Knobs.TerminationHook == 0
		}
	})
}

// No simulated group or Service has a load balancer. The engine's own tests have those.

func (cloud) ServiceLoadBalancers(context.Context) (none model.LoadBalancers, _ error) {
	return none, nil
}

func (cloud) Targets(context.Context, model.LoadBalancers) (model.Targets, error) { return nil, nil }

func (cloud) Deregister(context.Context, model.LoadBalancers, []string) ([]string, error) {
	return nil, nil
}

func (cloud) Register(context.Context, model.LoadBalancers, string) error { return nil }
