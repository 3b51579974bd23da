package roller_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

func (w *world) Change(ctx context.Context, _ string, _ time.Duration, do func(context.Context) error) error {
	if err := w.call(ctx, "journal", func() error { return nil }); err != nil {
		return err
	}
	return do(ctx)
}

func (w *world) Attachments(context.Context, []model.Group) (map[string]live.Attachments, error) {
	return nil, errors.New("the roller is given its groups' attachments")
}

func (w *world) Pools(ctx context.Context, groups []model.Group) (map[string]live.Pool, error) {
	pools := map[string]live.Pool{}
	return pools, w.call(ctx, "pools", func() error {
		listed, wanted := 0, map[string]bool{}
		for _, group := range groups {
			wanted[group.Name] = true
		}
		for _, g := range w.groups {
			if !wanted[g.name] {
				continue
			}
			pool := live.Pool{Desired: g.desired}
			for _, m := range g.machines {
				pool.Machines = append(pool.Machines, live.Machine{ID: m.ID, Zone: m.Zone, Launched: m.Launched, Phase: w.phaseOf(m)})
			}
			pools[g.name], listed = pool, listed+len(g.machines)
		}
		// The real client pages through groups by the 50, and through instances by the 1,000.
		w.calls["pages"] += 1 + len(groups)/50 + listed/1000
		return nil
	})
}

func (w *world) phaseOf(m *machine) live.Phase {
	switch {
	case m.isMember() && time.Since(m.Launched) < m.pool.launchHook:
		return live.Launching
	case m.isDetached() && m.pool.attached.ClassicBalancers && !w.hasLeftBalancers(m):
		return live.Detaching
	}
	return m.Phase
}

func (w *world) hasLeftBalancers(m *machine) bool {
	return !m.deregistered.IsZero() && time.Since(m.deregistered) >= w.connectionDrain
}

func (w *world) Detach(ctx context.Context, _ model.Group, ids []string) error {
	return w.call(ctx, "detach", func() error {
		if slices.ContainsFunc(ids, func(id string) bool { return w.machines[id].finished || w.phaseOf(w.machines[id]) != live.InService }) {
			return fault.Transient(errors.New("not part of the Auto Scaling group"))
		}
		for _, id := range ids {
			m := w.machines[id]
			if m.Phase = live.Detached; m.pool.attached.ClassicBalancers {
				m.deregistered = time.Now()
			}
			w.extra++
			w.mostExtra, m.pool.mostDetached = max(w.mostExtra, w.extra), max(m.pool.mostDetached, m.pool.count((*machine).isDetached))
			w.refill(m.pool)
		}
		return nil
	})
}

func (w *world) Deregister(ctx context.Context, _, ids []string) (draining []string, err error) {
	err = w.call(ctx, "deregister", func() error {
		for _, id := range ids {
			m := w.machines[id]
			if m.deregistered.IsZero() {
				m.deregistered = time.Now()
			}
			if !w.hasLeftBalancers(m) {
				draining = append(draining, id)
			}
		}
		return nil
	})
	return draining, err
}

func (w *world) Retire(ctx context.Context, id string) error {
	return w.call(ctx, "retire", func() error {
		w.machines[id].retired = true
		w.terminate(w.machines[id])
		return nil
	})
}

func (w *world) TerminateAll(ctx context.Context, ids []string) error {
	return w.call(ctx, "terminate", func() error {
		for _, id := range ids {
			w.terminate(w.machines[id])
		}
		return nil
	})
}

func (w *world) terminate(m *machine) {
	if _, joined := w.pods.Node(m.ID); !m.old || joined && (!m.cordoned || len(w.pods.PodsOn(m.ID)) > 0) {
		w.breach("%s was terminated, and is not an old node that has been drained", m.ID)
	}
	w.requireDeregistered(m)
	w.lose(m)
}

func (w *world) requireDeregistered(m *machine) {
	if balanced := m.pool.attached; (balanced.ClassicBalancers || len(balanced.TargetGroups) > 0) && !w.hasLeftBalancers(m) {
		w.breach("%s lost its pods while a load balancer had connections to it", m.ID)
	}
}

func (w *world) Nodes(ctx context.Context) (nodes []model.Node, err error) {
	err = w.call(ctx, "nodes", func() error {
		for id := range w.machines {
			if _, joined := w.pods.Node(id); joined {
				nodes = append(nodes, model.Node{Name: id, InstanceID: id})
			}
		}
		return nil
	})
	return nodes, err
}

func (w *world) editNode(name string, edit func(*live.Node)) {
	if node, joined := w.pods.Node(name); joined {
		edit(&node)
		w.pods.SetNode(node, "")
	}
}

func (w *world) Mark(ctx context.Context, name string) error {
	return w.call(ctx, "mark", func() error {
		w.editNode(name, func(node *live.Node) { node.Marked = true })
		return nil
	})
}

func (w *world) Cordon(ctx context.Context, name string) error {
	return w.call(ctx, "cordon", func() error {
		m := w.machines[name]
		if m.cordoned || m.finished {
			return nil
		}
		w.editNode(name, func(node *live.Node) { node.Cordoned = true })
		m.cordoned, w.cordoned = true, w.cordoned+1
		w.mostCordoned = max(w.mostCordoned, w.cordoned)
		m.pool.fewest = min(m.pool.fewest, m.pool.count(func(m *machine) bool { return w.pods.Serves(m.ID) && w.phaseOf(m) != live.Launching }))
		return nil
	})
}

func (w *world) Evict(ctx context.Context, pod live.Name, _ live.UID) error {
	return w.call(ctx, "evict", func() error {
		if m := w.machines[w.pods.NodeOf(pod)]; m != nil {
			w.requireDeregistered(m)
		}
		return w.pods.Evict(pod)
	})
}

func (w *world) PodsLeft(ctx context.Context, name string) (left []live.Name, err error) {
	err = w.call(ctx, "pods left", func() error {
		left = w.pods.PodsOn(name)
		return nil
	})
	return left, err
}

func (w *world) Follow(ctx context.Context) live.Feed { return feed{w, ctx, w.pods.Watch()} }

type feed struct {
	*world
	ctx   context.Context
	watch *podsim.Watch
}

// Next always uses up its patience, so the roller hears of things later than it would from a real watch.
func (f feed) Next(patience time.Duration) (delta live.Delta, err error) {
	time.Sleep(patience)
	err = f.call(f.ctx, "next", func() error {
		delta = f.watch.Take()
		return nil
	})
	return delta, err
}

func (f feed) Close() { f.pods.Unwatch(f.watch) }
