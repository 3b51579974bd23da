// Package roller replaces many workers at once, across instance groups, without costing the cluster capacity or a
// workload its availability. It works in rounds: it takes in what changed, decides, journals once, and acts. All that
// it needs in order to resume is the tags, taints and cordons that kops would leave too.
package roller

import (
	"context"
	"errors"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

const (
	// patience is the longest that a round waits for news, and so the precision of every deadline and retry.
	patience   = time.Second
	checkEvery = time.Minute
)

// roll is the state of one Run. Only the goroutine that called Run touches it.
type roll struct {
	Config
	index  *index
	groups []*group
	// groupOf finds an instance's group, and servers has the names of the nodes that run an API server.
	groupOf       map[string]*group
	servers       map[string]bool
	brokenDaemons map[groupDaemon]bool

	total, replaced                               int
	checkedAt, describedAt, reportedAt, refreshed time.Time
	// newcomer is set when a Node of an instance that we do not know has appeared.
	newcomer       bool
	unhealthySince time.Time
	// hasNextStep is set after a round whose actions lead straight to others.
	hasNextStep bool
	// failure is the first. From then on only the drains that have begun go on.
	failure error
}

// Run replaces the stale instances of every group.
func Run(ctx context.Context, config Config) error {
	r := &roll{
		Config: config, index: newIndex(config.Since), groupOf: map[string]*group{}, servers: map[string]bool{},
		brokenDaemons: map[groupDaemon]bool{}, checkedAt: time.Now(), reportedAt: time.Now(),
	}
	for _, g := range config.Groups {
		r.groups = append(r.groups, newGroup(g))
		r.total += len(g.Stale)
	}
	feed := config.Kube.Follow(ctx)
	defer feed.Close()

	var trouble backoff
	for wait := time.Duration(0); ; {
		began := time.Now()
		done, err := r.round(ctx, feed, wait)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && done:
			return r.failure
		case err == nil:
			trouble, wait = backoff{}, patience
			continue
		case !fault.IsTransient(err):
			return errors.Join(r.failure, err)
		}
		if err := trouble.pause(ctx, r.Log, max(r.ReadyTimeout, fault.OutageTimeout), err); err != nil {
			return errors.Join(r.failure, err)
		}
		wait = 0
		r.postponeTimeouts(time.Since(began))
	}
}

// postponeTimeouts keeps an outage from counting against a node.
func (r *roll) postponeTimeouts(outage time.Duration) {
	if !r.unhealthySince.IsZero() {
		r.unhealthySince = r.unhealthySince.Add(outage)
	}
	for _, g := range r.groups {
		g.waitingSince = g.waitingSince.Add(outage)
		for _, m := range g.draining {
			m.drain.since = m.drain.since.Add(outage)
		}
	}
}

func (r *roll) round(ctx context.Context, feed live.Feed, wait time.Duration) (done bool, err error) {
	// AWS is read first, so that what is decided rests on pods as they were a moment ago.
	if err := r.check(ctx); err != nil {
		return false, err
	}
	if refreshed, err := r.refresh(ctx); err != nil {
		return false, err
	} else if refreshed || r.hasNextStep {
		wait = 0
	}
	delta, err := feed.Next(wait)
	if err != nil {
		return false, err
	}
	r.takeIn(delta)

	actions := r.decide()
	if err := r.perform(ctx, actions); err != nil {
		return false, err
	}
	r.hasNextStep = actions.leadOn()
	r.report()
	return r.isDone(), nil
}

func (r *roll) check(ctx context.Context) error {
	if err := r.Stopped(); err != nil && r.failure == nil {
		r.fail(err)
	}
	if r.failure == nil && time.Since(r.checkedAt) >= checkEvery {
		if err := r.Check(ctx); fault.IsTransient(err) || ctx.Err() != nil {
			return err
		} else if err != nil {
			r.fail(err)
		}
		r.checkedAt = time.Now()
	}
	return nil
}

func (r *roll) takeIn(delta live.Delta) {
	first := len(r.index.nodes) == 0
	for name, node := range delta.Nodes {
		if delete(r.servers, name); node != nil && node.ServesAPI {
			r.servers[name] = true
		}
		was := r.index.nodes[name]
		if node == nil && was != nil && r.groupOf[was.InstanceID] != nil {
			r.groupOf[was.InstanceID].outdated = true
		} else if node != nil && r.groupOf[node.InstanceID] == nil && (was == nil || was.Ready != node.Ready) {
			r.newcomer = true
		}
	}
	r.recount(delta)
	if r.index.apply(delta); first {
		r.excuseBrokenDaemons()
	}
}

// recount outdates the capacity of each group that a delta, which has yet to be applied, may change.
func (r *roll) recount(delta live.Delta) {
	touch := func(node *live.Node) {
		if node != nil && r.groupOf[node.InstanceID] != nil {
			r.groupOf[node.InstanceID].counted = nil
		}
	}
	for name, node := range delta.Nodes {
		touch(node)
		touch(r.index.nodes[name])
	}
	for uid, state := range delta.Pods {
		if was := r.index.pods[uid]; state == nil && was != nil {
			state = &was.Pod
		}
		if state != nil && state.Pinned() {
			touch(r.index.nodes[state.Node])
		}
	}
	for i := 0; i < len(r.groups) && len(delta.Daemons) > 0; i++ {
		r.groups[i].counted = nil
	}
}

func (r *roll) fail(err error) {
	if r.failure != nil {
		r.Log.Warn(err.Error())
		return
	}
	r.failure = err
	r.Log.Warn("Starting nothing new, and letting the drains under way finish: " + err.Error())
}

func (r *roll) isDone() bool {
	for _, g := range r.groups {
		if r.failure == nil && (len(g.stale) > 0 || g.active) || len(g.draining) > 0 {
			return false
		}
	}
	return true
}
