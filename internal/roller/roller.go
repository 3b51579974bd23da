// Package roller replaces many workers at once, across instance groups, without costing the cluster capacity or a
// workload its availability. It works in rounds: it takes in what changed, decides, journals once, and acts. All that
// it needs in order to resume is the tags, taints and cordons that kops would leave too.
package roller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Cloud is the machines of the groups.
type Cloud interface {
	Attachments(ctx context.Context, groups []model.Group) (map[string]live.Attachments, error)
	Pools(ctx context.Context, groups []model.Group) (map[string]live.Pool, error)
	// Detach tags instances as kops does and takes them out of their group, which launches others.
	Detach(ctx context.Context, group model.Group, ids []string) error
	// Deregister takes instances out of target groups, and returns those that still have connections draining.
	Deregister(ctx context.Context, targetGroups, ids []string) (draining []string, err error)
	// Retire ends a member through its group, which runs its lifecycle hooks and launches another.
	Retire(ctx context.Context, id string) error
	TerminateAll(ctx context.Context, ids []string) error
}

// Kube is the cluster's Kubernetes API. A node or a pod that is gone is no error.
type Kube interface {
	Follow(ctx context.Context) live.Feed
	Nodes(ctx context.Context) ([]model.Node, error)
	// Mark sets kops's taint, which steers new pods elsewhere.
	Mark(ctx context.Context, node string) error
	// Cordon also sets the label that takes a node out of the load balancers of Services.
	Cordon(ctx context.Context, node string) error
	Evict(ctx context.Context, pod live.Name, uid live.UID) error
	// PodsLeft asks the API server, and no cache, what a drain has yet to remove.
	PodsLeft(ctx context.Context, node string) ([]live.Name, error)
}

// Journal records a change, and then makes it.
type Journal interface {
	Change(ctx context.Context, what string, timeout time.Duration, do func(context.Context) error) error
}

// Group is an instance group to roll.
type Group struct {
	model.Group
	Limits
	live.Attachments
	// Stale has the IDs of the instances to replace.
	Stale []string
}

// Config describes a roll.
type Config struct {
	Cloud   Cloud
	Kube    Kube
	Journal Journal
	Log     *zap.Logger
	// Doing is told, every few seconds, what the roll is waiting for.
	Doing func(string)
	// Stopped is asked each round. After an error from it, only the drains under way go on.
	Stopped func() error
	// Check is called from time to time. An error from it stops the roll.
	Check func(context.Context) error

	Groups []Group
	// Budget is how many workers may be under replacement at once.
	Budget int
	// Servers is how many nodes should be running an API server.
	Servers int
	// Since is when the upgrade began.
	Since time.Time
	// ReadyTimeout bounds each wait for nodes, for the cluster's health or for an API; DrainTimeout each node's evictions.
	ReadyTimeout, DrainTimeout time.Duration
}

const (
	// patience is the longest that a round waits for news, and so the precision of every deadline and retry.
	patience      = time.Second
	checkEvery    = time.Minute
	describeEvery = 3 * time.Second
	reportEvery   = time.Minute
	maxBackoff    = 30 * time.Second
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
		if err := trouble.pause(ctx, r.Log, r.ReadyTimeout, err); err != nil {
			return errors.Join(r.failure, err)
		}
		wait = 0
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
			state = was.Pod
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

func (r *roll) report() {
	if time.Since(r.describedAt) < describeEvery {
		return
	}
	r.describedAt = time.Now()
	var waits []string
	for _, g := range r.groups {
		for _, m := range g.draining {
			// The rest are only counted, and describing a drain means sorting its pods.
			if waits = append(waits, m.ID); len(waits) <= model.BriefItems {
				waits[len(waits)-1] = r.drainFault(g, m)
			}
		}
		if g.waitsFor != "" {
			waits = append(waits, g.waitsFor)
		}
	}
	if len(waits) == 0 {
		return
	}
	waiting := "Waiting: " + model.Brief(waits)
	if r.Doing(waiting); time.Since(r.reportedAt) >= reportEvery {
		r.reportedAt = time.Now()
		r.Log.Info(fmt.Sprintf("Replaced %d of %s. %s", r.replaced, model.Count(r.total, "worker"), waiting))
	}
}

// backoff spaces out the rounds while AWS throttles us or an API is down.
type backoff struct {
	since time.Time
	last  time.Duration
}

func (b *backoff) pause(ctx context.Context, log *zap.Logger, window time.Duration, cause error) error {
	if b.since.IsZero() {
		b.since = time.Now()
	}
	if time.Since(b.since) > window {
		return fault.Permanent(fmt.Errorf("still failing after %s: %w", window, cause))
	}
	b.last = min(max(time.Second, 2*b.last), maxBackoff)
	log.Warn(fmt.Sprintf("Trying again in %s: %v", b.last, cause))
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.last):
		return nil
	}
}
