package roller_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

var (
	version = model.Version{Major: 1, Minor: 31, Patch: 9}
	config  = model.NodeConfig{Raw: []byte("config"), Version: version}
	// serviceBalancer is that of a Service, where a world has one.
	serviceBalancer = model.LoadBalancers{Classic: []string{"service"}}
)

// clients are one process's ways to a world.
type clients struct {
	*world
	snapshot *snapshot.Snapshot
}

func (c clients) Snapshot() *snapshot.Snapshot { return c.snapshot }

// source sends no signal, so the engine hears of things later than it would from a real watch.
type source struct {
	*world
	watch *podsim.Watch
}

func (s source) Take(ctx context.Context) (delta snapshot.Delta, err error) {
	err = s.call(ctx, "next", func() error {
		delta = s.watch.Take()
		return nil
	})
	return delta, err
}

func (source) Changed() <-chan struct{} { return nil }

func (w *world) ask(ctx context.Context, name string) error {
	return w.call(ctx, name, func() error { return nil })
}

func (w *world) note(verb string, m *machine) {
	w.history = append(w.history, verb+" "+m.pool.name+" "+m.ID)
}

func (w *world) Change(ctx context.Context, _ string, _ time.Duration, do func(context.Context) error) error {
	if err := w.ask(ctx, "journal"); err != nil {
		return err
	}
	return do(ctx)
}

func (*world) Log() *zap.Logger                                      { return zap.NewNop() }
func (w *world) Doing(activity string)                               { w.activity = activity }
func (w *world) Emit(event roller.Event)                             { w.events = append(w.events, event) }
func (w *world) CheckWriters(ctx context.Context) error              { return w.ask(ctx, "check") }
func (*world) RecordEtcdBackups(context.Context) error               { return errors.ErrUnsupported }
func (*world) LendBudgets(context.Context, []model.LentBudget) error { return nil }
func (*world) AllowDrift(string, autoscalers.Drift)                  {}
func (w *world) CanariesPassed(roller.CanaryKind) bool               { return !w.wantsCanaries }
func (*world) MarkNeedsUpdate(context.Context, string) error         { return errors.ErrUnsupported }

func (*world) EtcdMove(context.Context) (string, []model.Backup, error) {
	return "", nil, errors.ErrUnsupported
}
func (*world) ServerNodes(context.Context) ([]model.Node, error)       { return nil, errors.ErrUnsupported }
func (*world) BootScript(context.Context, model.Group) ([]byte, error) { return nil, nil }

func (*world) NodeConfig(_ context.Context, group model.Group) (model.NodeConfig, error) {
	own := config
	own.Labels = map[string]string{"group": group.Name}
	return own, nil
}

func (w *world) PassCanaries(_ context.Context, _ roller.CanaryKind, _ []string, all bool) error {
	time.Sleep(w.hookTime)
	w.wantsCanaries, w.history = !all, append(w.history, "pass canaries -")
	return nil
}

func (w *world) Baseline(short map[string]int) (map[string]int, bool, error) {
	earlier := w.baseline != nil
	if !earlier {
		w.baseline = short
	}
	return w.baseline, earlier, nil
}

func (*world) Report(state.Finding) {}

func (w *world) Losses() []state.Loss { return w.losses }

func (*world) RecordDetaching([]string) error { return nil }

func (w *world) RecordLosses(losses []state.Loss) error {
	w.losses = losses
	return nil
}

func (w *world) Grown() []state.Growth {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.grown)
}

// grow is false if the group is larger for the instance already.
func (w *world) grow(m *machine) bool {
	if slices.ContainsFunc(w.grown, func(growth state.Growth) bool { return growth.Instance == m.ID }) {
		return false
	}
	w.grown = append(w.grown, state.Growth{Group: m.pool.name, Instance: m.ID, Desired: m.pool.desired})
	m.pool.desired++
	return true
}

func (w *world) Grow(ctx context.Context, _ model.Group, id string) error {
	return w.call(ctx, "grow", func() error {
		if m := w.machines[id]; w.grow(m) {
			w.extra++
			w.mostExtra = max(w.mostExtra, w.extra)
			w.note("grow", m)
			w.refill(m.pool)
		}
		return nil
	})
}

func (w *world) Rejoin(ctx context.Context, _ model.Group, id string) error {
	return w.call(ctx, "rejoin", func() error {
		if m := w.machines[id]; w.grow(m) {
			m.State = model.InService
		}
		return nil
	})
}

func (w *world) Shrunk(_ context.Context, _ model.Group, id string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.grown = slices.DeleteFunc(w.grown, func(growth state.Growth) bool { return growth.Instance == id })
	return nil
}

func (w *world) group(name string) *pool {
	return w.groups[slices.IndexFunc(w.groups, func(g *pool) bool { return g.name == name })]
}

func (w *world) TerminationHooks(_ context.Context, group model.Group) ([]string, error) {
	return w.group(group.Name).hooks, nil
}

func (w *world) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found, err := w.Instances(ctx, groups)
	for name, group := range found {
		group.Template = model.Template{Revision: "new", ConfigHash: config.Hash(), Image: w.group(name).image}
		found[name] = group
	}
	return found, err
}

func (w *world) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found := map[string]model.ScalingGroup{}
	return found, w.call(ctx, "instances", func() error {
		listed, wanted := 0, map[string]bool{}
		for _, group := range groups {
			wanted[group.Name] = true
		}
		for _, g := range w.groups {
			if !wanted[g.name] {
				continue
			}
			scaling := model.ScalingGroup{Desired: g.desired, LoadBalancers: g.balancers}
			for _, m := range g.machines {
				if w.lacksTag != nil && w.lacksTag(m) {
					scaling.Untagged = append(scaling.Untagged, m.Instance)
					continue
				}
				instance := m.Instance
				instance.State = w.stateOf(m)
				if !m.old {
					instance.Revision = "new"
				}
				scaling.Instances = append(scaling.Instances, instance)
			}
			found[g.name], listed = scaling, listed+len(g.machines)
		}
		// The real client pages through groups by the 50, and through instances by the 1,000.
		w.calls["pages"] += 1 + len(groups)/50 + listed/1000
		return nil
	})
}

func (w *world) stateOf(m *machine) model.InstanceState {
	if m.isMember() && time.Since(m.LaunchedAt) < m.pool.launchHook {
		return model.Pending
	}
	return m.State
}

func (w *world) hasLeftBalancers(m *machine) bool {
	return !m.deregistered.IsZero() && time.Since(m.deregistered) >= w.connectionDrain
}

func (w *world) isRegistering(m *machine) bool {
	return m.pool.balancers.Any() && time.Since(m.LaunchedAt) < w.boot+w.registration
}

func (w *world) Detach(ctx context.Context, _ model.Group, ids []string) error {
	return w.call(ctx, "detach", func() error {
		for _, id := range ids {
			if m := w.machines[id]; m.State == model.Standby {
				w.breach("%s was detached from Standby", id)
			} else if m.finished || w.stateOf(m) != model.InService {
				return fault.Transient(errors.New("not part of the Auto Scaling group"))
			}
		}
		for _, id := range ids {
			m := w.machines[id]
			m.State = model.Detached
			w.leaveBalancers(m)
			w.extra++
			w.mostExtra, m.pool.mostDetached = max(w.mostExtra, w.extra), max(m.pool.mostDetached, m.pool.count((*machine).isDetached))
			w.note("detach", m)
			w.refill(m.pool)
		}
		return nil
	})
}

func (w *world) Deregister(ctx context.Context, _ model.LoadBalancers, ids []string) (draining []string, err error) {
	err = w.call(ctx, "deregister", func() error {
		for _, id := range ids {
			m := w.machines[id]
			w.leaveBalancers(m)
			if !w.hasLeftBalancers(m) {
				draining = append(draining, id)
			}
		}
		return nil
	})
	return draining, err
}

func (w *world) Register(ctx context.Context, _ model.LoadBalancers, id string) error {
	return w.call(ctx, "register", func() error {
		w.machines[id].deregistered = time.Time{}
		return nil
	})
}

func (w *world) ServiceLoadBalancers(ctx context.Context) (found model.LoadBalancers, err error) {
	if w.serviceDrain > 0 {
		found = serviceBalancer
	}
	return found, w.ask(ctx, "services")
}

func (w *world) isBehindService(m *machine) bool {
	return w.serviceDrain > 0 && (!m.cordoned || time.Since(m.cordonedAt) < w.serviceDrain)
}

func (w *world) Targets(ctx context.Context, balancers model.LoadBalancers) (model.Targets, error) {
	targets := model.Targets{}
	if !balancers.Any() {
		return targets, nil
	}
	ofService := slices.Equal(balancers.Classic, serviceBalancer.Classic)
	return targets, w.call(ctx, "targets", func() error {
		for id, m := range w.machines {
			for _, balancer := range balancers.All() {
				if ofService && w.isBehindService(m) {
					targets.Set(balancer, id, model.TargetDraining)
				} else if state := w.targetState(m); state != 0 && slices.Contains(m.pool.balancers.All(), balancer) {
					targets.Set(balancer, id, state)
				}
			}
		}
		return nil
	})
}

func (w *world) targetState(m *machine) model.TargetState {
	switch {
	case m.finished || w.hasLeftBalancers(m) || m.State == model.Warmed:
		return 0
	case !m.deregistered.IsZero():
		return model.TargetDraining
	case w.isRegistering(m):
		return model.TargetInitial
	case !m.old && m.pool.failsHealthChecks:
		return model.TargetUnhealthy
	}
	return model.TargetHealthy
}

// leaveBalancers counts the healthy targets that it leaves behind.
func (w *world) leaveBalancers(m *machine) {
	m.deregistered = cmp.Or(m.deregistered, time.Now())
	m.pool.fewestTargets = min(m.pool.fewestTargets, m.pool.count(func(m *machine) bool { return w.targetState(m) == model.TargetHealthy }))
}

func (w *world) TerminateInGroup(ctx context.Context, id string, shrink bool) error {
	return w.call(ctx, "terminate in group", func() error {
		m := w.machines[id]
		if m.isDetached() {
			return errors.New("not part of the Auto Scaling group")
		}
		if shrink && !m.finished {
			m.pool.desired--
			w.extra--
		}
		return w.terminate(m)
	})
}

func (w *world) Terminate(ctx context.Context, id string) error {
	return w.call(ctx, "terminate", func() error { return w.terminate(w.machines[id]) })
}

func (w *world) terminate(m *machine) error {
	node, joined := w.pods.Node(m.ID)
	mustLeave := func(pod model.Pod) bool { return !pod.ToleratesCordon && (node.Ready || !pod.Terminating()) }
	switch {
	case m.finished:
		return nil
	case !m.old || joined && (!m.cordoned || slices.ContainsFunc(w.pods.PodsOn(m.ID), mustLeave)):
		w.breach("%s was terminated, and is not an old node that has been drained", m.ID)
	case node.AttachedVolumes > 0 && !node.Silent && w.pods.VolumeDetach < time.Hour:
		w.breach("%s was terminated with a volume attached", m.ID)
	case joined && w.isBehindService(m) && w.serviceDrain < time.Hour:
		w.breach("%s was terminated while a Service's load balancer had connections to it", m.ID)
	}
	w.requireDeregistered(m)
	w.note("terminate", m)
	w.lose(m)
	return nil
}

func (w *world) requireDeregistered(m *machine) {
	if m.pool.balancers.Any() && !w.hasLeftBalancers(m) {
		w.breach("%s lost its pods while a load balancer had connections to it", m.ID)
	}
}

func (w *world) Nodes(ctx context.Context) (nodes []model.Node, err error) {
	err = w.call(ctx, "nodes", func() error {
		for id := range w.machines {
			if node, joined := w.pods.Node(id); joined {
				nodes = append(nodes, node)
			}
		}
		return nil
	})
	return nodes, err
}

func (w *world) editNode(name string, edit func(*model.Node)) {
	if node, joined := w.pods.Node(name); joined {
		edit(&node)
		w.pods.SetNode(node, "")
	}
}

func (w *world) Taint(ctx context.Context, name string) error {
	return w.call(ctx, "taint", func() error {
		w.editNode(name, func(node *model.Node) { node.Tainted = true })
		return nil
	})
}

func (w *world) Cordon(ctx context.Context, name string) error {
	return w.call(ctx, "cordon", func() error {
		m := w.machines[name]
		if m.cordoned || m.finished {
			return nil
		}
		serves := func(m *machine) bool {
			return w.pods.Serves(m.ID) && w.stateOf(m) != model.Pending && !w.isRegistering(m)
		}
		served := serves(m)
		w.editNode(name, func(node *model.Node) { node.Cordoned, node.Draining = true, true })
		m.cordoned, m.cordonedAt, w.cordoned = true, time.Now(), w.cordoned+1
		w.mostCordoned = max(w.mostCordoned, w.cordoned)
		if served {
			m.pool.fewest = min(m.pool.fewest, m.pool.count(serves))
		}
		w.note("cordon", m)
		return nil
	})
}

func (w *world) ClearRollMarks(ctx context.Context, name string, uncordon bool) error {
	return w.call(ctx, "clear marks", func() error {
		w.editNode(name, func(node *model.Node) { node.Tainted, node.Repels = false, "" })
		if m := w.machines[name]; uncordon && m.cordoned && !m.finished {
			w.editNode(name, func(node *model.Node) { node.Cordoned, node.Draining = false, false })
			m.cordoned, w.cordoned = false, w.cordoned-1
			w.note("uncordon", m)
		}
		return nil
	})
}

func (w *world) Repel(ctx context.Context, name string, effect corev1.TaintEffect) error {
	return w.call(ctx, "repel", func() error {
		w.editNode(name, func(node *model.Node) { node.Repels = effect })
		return nil
	})
}

func (w *world) RestartUnreadyPod(ctx context.Context, namespace, name, _ string) error {
	return w.call(ctx, "restart", func() error { return w.pods.Restart(model.Ref{Namespace: namespace, Name: name}) })
}

func (w *world) EvictPod(ctx context.Context, namespace, name, _ string) error {
	if w.beforeEviction != nil {
		w.beforeEviction()
	}
	return w.call(ctx, "evict", func() error {
		pod := model.Ref{Namespace: namespace, Name: name}
		if m := w.machines[w.pods.NodeOf(pod)]; m != nil {
			w.requireDeregistered(m)
		}
		return w.pods.Evict(pod)
	})
}

func (w *world) PodsOn(ctx context.Context, name string) (left []model.Pod, err error) {
	err = w.call(ctx, "pods left", func() error {
		left = w.pods.PodsOn(name)
		return nil
	})
	return left, err
}
