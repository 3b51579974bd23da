package sim

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// noticeTime is how long the roller may take to learn that a group has lost a node or been resized.
const noticeTime = 20 * time.Second

// workloads are the cluster's pods. They are simulated from when a test deploys some, or the roller first looks.
type workloads struct {
	pods    *podsim.Cluster
	desired map[*group]int
	// disturbed is when each group last lost a node without a drain, or was resized.
	disturbed map[*group]time.Time
}

func (w *World) pods() *podsim.Cluster {
	if w.workloads.pods == nil {
		w.workloads = workloads{pods: podsim.New(), desired: map[*group]int{}, disturbed: map[*group]time.Time{}}
	}
	w.advanceWorkloads()
	return w.workloads.pods
}

// Deploy starts workloads, whose availability is watched from then on. Call it under Do.
func (w *World) Deploy(apps ...podsim.App) {
	for _, app := range apps {
		w.pods().Deploy(app)
	}
}

// advanceWorkloads brings the pods' view of the nodes up to date, whoever has changed them.
func (w *World) advanceWorkloads() {
	pods := w.workloads.pods
	if pods == nil {
		return
	}
	pods.Advance()
	for _, i := range w.instances {
		if i.node == nil {
			continue
		}
		was, known := pods.Node(i.node.Name)
		switch is := i.node; {
		case i.terminated && known:
			pods.RemoveNode(is.Name)
			if !i.drained {
				w.workloads.disturbed[i.group] = time.Now()
			}
		case !i.terminated && (!known || was.Ready != is.Ready || was.Cordoned != is.Cordoned || was.Marked != is.Tainted):
			pods.SetNode(live.Node{Name: is.Name, InstanceID: i.id, Ready: is.Ready, ServesAPI: is.ServesAPI, Cordoned: is.Cordoned, Marked: is.Tainted}, "")
		}
	}
	for _, g := range w.groups {
		if was, known := w.workloads.desired[g]; known && was != g.desired {
			w.workloads.disturbed[g] = time.Now()
		}
		w.workloads.desired[g] = g.desired
	}
	for _, text := range pods.Breaches {
		w.breach("%s", text)
	}
}

// watchCapacity runs when the roller has cordoned a node.
func (w *World) watchCapacity(g *group) {
	pods := w.pods()
	serving := slices.DeleteFunc(w.live(g), func(i *instance) bool { return i.node == nil || !pods.Serves(i.node.Name) })
	if len(serving) < g.desired && time.Since(w.workloads.disturbed[g]) > noticeTime {
		w.breach("capacity: a cordon left %s with %d of %d nodes", g.Name, len(serving), g.desired)
	}
}

func (p *Process) rollerClients() steps.RollerClients {
	return steps.RollerClients{Cloud: rollerCloud{p}, Kube: rollerKube{kube{p}}}
}

type rollerKube struct{ kube }

func (k rollerKube) Mark(ctx context.Context, name string) error {
	return k.editNode(ctx, "steer", name, func(node *model.Node) { node.Tainted = node.Tainted || !node.Cordoned })
}

func (k rollerKube) Cordon(ctx context.Context, name string) error {
	return k.tell(ctx, "cordon worker", func(w *World) {
		if i := w.instanceOfNode(name); i != nil && !i.node.Cordoned {
			i.node.Cordoned = true
			w.watchCapacity(i.group)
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

func (k rollerKube) Evict(ctx context.Context, pod live.Name, _ live.UID) (refusal error) {
	if err := k.tell(ctx, "evict pod", func(w *World) { refusal = w.pods().Evict(pod) }); err != nil {
		return err
	}
	return refusal
}

func (k rollerKube) PodsLeft(ctx context.Context, name string) ([]live.Name, error) {
	return ask(ctx, k.Process, func(w *World) []live.Name {
		left := w.pods().PodsOn(name)
		if w.Knobs.BlockedDrain {
			left = append(left, live.Name{Namespace: podsim.Namespace, Name: "protected"})
		}
		if i := w.instanceOfNode(name); i != nil && i.node.Cordoned && len(left) == 0 {
			i.drained = true
		}
		return left
	})
}

func (k rollerKube) Follow(ctx context.Context) live.Feed {
	feed := rollerFeed{Process: k.Process, ctx: ctx}
	k.world.Do(func() { feed.watch = k.world.pods().Watch() })
	return feed
}

type rollerFeed struct {
	*Process
	ctx   context.Context
	watch *podsim.Watch
}

func (f rollerFeed) Next(patience time.Duration) (live.Delta, error) {
	if err := f.sleep(f.ctx, patience); err != nil {
		return live.Delta{}, err
	}
	return ask(f.ctx, f.Process, func(*World) live.Delta { return f.watch.Take() })
}

func (f rollerFeed) Close() { f.world.Do(func() { f.world.pods().Unwatch(f.watch) }) }

type rollerCloud struct{ *Process }

func (c rollerCloud) Attachments(ctx context.Context, groups []model.Group) (map[string]live.Attachments, error) {
	return look(ctx, c.Process, func(w *World) (map[string]live.Attachments, error) {
		var attached live.Attachments
		if w.Knobs.TerminationHook > 0 {
			attached.TerminationHooks = []string{"backup"}
		}
		found := map[string]live.Attachments{}
		for _, g := range groups {
			found[g.Name] = attached
		}
		return found, nil
	})
}

func (c rollerCloud) Pools(ctx context.Context, groups []model.Group) (map[string]live.Pool, error) {
	return look(ctx, c.Process, func(w *World) (map[string]live.Pool, error) {
		pools := map[string]live.Pool{}
		for _, wanted := range groups {
			g := w.group(wanted.Name)
			pool := live.Pool{Desired: g.desired}
			for _, i := range w.live(g) {
				machine := live.Machine{ID: i.id, Launched: i.launched}
				if i.detached {
					machine.Phase = live.Detached
				}
				if i.endsAt.IsZero() {
					pool.Machines = append(pool.Machines, machine)
				}
			}
			pools[g.Name] = pool
		}
		return pools, nil
	})
}

func (c rollerCloud) changeEach(ctx context.Context, effect string, ids []string, apply func(*World, *instance)) error {
	return c.change(ctx, effect, func(w *World) {
		for _, i := range w.live(nil) {
			if slices.Contains(ids, i.id) {
				apply(w, i)
			}
		}
	})
}

func (c rollerCloud) Detach(ctx context.Context, _ model.Group, ids []string) error {
	return c.changeEach(ctx, "detach workers", ids, func(_ *World, i *instance) { i.detached = true })
}

func (c rollerCloud) Retire(ctx context.Context, id string) error {
	return c.changeEach(ctx, "retire worker", []string{id}, func(w *World, i *instance) {
		w.watchTermination(i)
		i.endsAt, i.terminated = time.Now().Add(w.Knobs.TerminationHook), w.Knobs.TerminationHook == 0
	})
}

func (c rollerCloud) TerminateAll(ctx context.Context, ids []string) error {
	return c.changeEach(ctx, "terminate workers", ids, (*World).terminate)
}

// Deregister has nothing to do, as no simulated group has a load balancer.
func (c rollerCloud) Deregister(context.Context, []string, []string) ([]string, error) {
	return nil, nil
}
