package roller

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

func (r *roll) markRequest(t target) request {
	return request{
		send: func(ctx context.Context) error { return r.Kube.Mark(ctx, t.node) },
		then: func(err error) error {
			t.marked = err == nil
			return err
		},
	}
}

func (r *roll) detachRequest(g *group, targets []target) request {
	return request{
		send: func(ctx context.Context) error { return r.Cloud.Detach(ctx, g.Group.Group, idsOf(targets)) },
		then: func(err error) error {
			if g.active, g.counted = true, nil; err != nil {
				r.distrust(g)
				return err
			}
			for _, t := range targets {
				t.detached = true
			}
			return nil
		},
	}
}

// distrust has a group read again before the next decision, after a write that may or may not have landed.
func (r *roll) distrust(g *group) { g.outdated, r.refreshed = true, time.Time{} }

func (r *roll) cordonRequest(t target) request {
	return request{
		send: func(ctx context.Context) error {
			if t.node == "" {
				return nil
			}
			return r.Kube.Cordon(ctx, t.node)
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, t)
			}
			t.cordoned = t.node != ""
			t.drain.enter(deregistering)
			return nil
		},
	}
}

func (r *roll) deregisterRequest(g *group, targets []target) request {
	var draining []string
	return request{
		send: func(ctx context.Context) (err error) {
			draining, err = r.Cloud.Deregister(ctx, g.TargetGroups, idsOf(targets))
			return err
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, targets...)
			}
			// One time for all, so that they keep sharing a call.
			askAt := time.Now().Truncate(retryAfter).Add(retryAfter)
			for _, t := range targets {
				if t.drain.askAt = askAt; !slices.Contains(draining, t.ID) {
					t.drain.enter(evicting)
				}
			}
			return nil
		},
	}
}

// evict keeps a pod's trouble to itself: the others go on, and it is the drain's timeout that ends the retries.
func (r *roll) evictRequest(e eviction) request {
	return request{
		send: func(ctx context.Context) error { return r.Kube.Evict(ctx, e.Name, e.UID) },
		then: func(err error) error {
			e.evicted, e.refusal, e.retryAt = err == nil, err, time.Now().Add(retryAfter)
			if isRefusal(err) && !e.inDoubt {
				r.index.setLost(e.pod, false)
			}
			if err == nil || isRefusal(err) || fault.IsTransient(err) {
				return nil
			}
			id := r.index.nodes[e.Node].InstanceID
			return r.failDrains(err, target{group: r.groupOf[id], machine: r.groupOf[id].known[id]})
		},
	}
}

// confirm has the API server agree that nothing is left on a machine, since the feed may lag.
func (r *roll) confirmRequest(t target) request {
	var left []live.Name
	var joined bool
	return request{
		send: func(ctx context.Context) (err error) {
			if t.node != "" {
				left, err = r.Kube.PodsLeft(ctx, t.node)
				return err
			}
			nodes, err := r.Kube.Nodes(ctx)
			joined = slices.ContainsFunc(nodes, func(node model.Node) bool { return node.InstanceID == t.ID })
			return err
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, t)
			}
			if t.drain.left, t.drain.askAt = left, time.Now().Add(retryAfter); len(left) == 0 && !joined {
				t.drain.enter(emptied)
			}
			return nil
		},
	}
}

func (r *roll) retireRequest(t target) request {
	return request{
		send: func(ctx context.Context) error { return r.Cloud.Retire(ctx, t.ID) },
		then: func(err error) error { return r.terminated(err, t) },
	}
}

func (r *roll) terminateRequests(targets []target) []request {
	if len(targets) == 0 {
		return nil
	}
	return []request{{
		send: func(ctx context.Context) error { return r.Cloud.TerminateAll(ctx, idsOf(targets)) },
		then: func(err error) error { return r.terminated(err, targets...) },
	}}
}

func (r *roll) terminated(err error, targets ...target) error {
	if err != nil {
		for _, t := range targets {
			r.distrust(t.group)
		}
		return r.failDrains(err, targets...)
	}
	for _, t := range targets {
		t.terminated = true
		t.group.sort()
		// Its Node is about to go, which is then no news.
		delete(r.groupOf, t.ID)
	}
	r.replaced += len(targets)
	return nil
}
