package roller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// tick is the longest that a round waits for news, and so the precision of every deadline and retry.
const tick = time.Second

// roll replaces the stale instances of some groups. Only the goroutine that runs it touches it.
type roll struct {
	*Engine
	log     *zap.Logger
	selects model.Selector
	// maxInFlight is how many instances may be under replacement at once.
	maxInFlight int
	// ofServers is set for the groups that run API servers, which take turns.
	ofServers bool
	// endsWithOpenGates keeps the roll from ending while a gate is closed.
	endsWithOpenGates bool
	gates             []*gate

	// index is nil until the API has first answered.
	index  *index
	groups []*group
	// instances is by ID.
	instances map[string]*instance
	// workersAhead is set in a rescue, when workers are too new for their pods to start.
	workersAhead bool

	// closed is the gate that keeps anything from beginning, if one does.
	closed   *gate
	kops     *kopsRoll
	services serviceBalancers
	left     *setAside
	reporter
	// drift is set where Karpenter replaces the nodes, and bake where the user has asked for one.
	drift *drift
	bake  *bake

	// pause is set while nothing may begin, and onlyDetached while the deadline leaves time for no more than a drain.
	pause         *Paused
	onlyDetached  bool
	kopsStoppedAt time.Time
	userGates     userGates
	// ended has the instances whose after-terminate hook has yet to start.
	ended      []state.Instance
	afterHooks []*task
	tasks      sync.WaitGroup

	readAt, strandedAt, terminatedAt time.Time
	// hasUnknownNode is set when a Node of an instance that we do not know has appeared.
	hasUnknownNode bool
	// hasFollowUp is set after a round whose actions lead straight to others.
	hasFollowUp bool
	// failure is the first. From then on only the drains that have begun go on.
	failure error
}

func (e *Engine) newRoll(ctx context.Context, groups []model.Group, selects model.Selector, maxInFlight int) (*roll, error) {
	if e.gone == nil {
		e.gone = map[string]bool{}
	}
	r := &roll{Engine: e, log: e.Run.Log(), selects: selects, maxInFlight: maxInFlight, instances: map[string]*instance{}}
	views, err := e.Reader.Groups(ctx, groups)
	for _, view := range views {
		r.groups = append(r.groups, &group{GroupView: view, known: map[string]*instance{}})
	}
	return r, err
}

func (r *roll) run(ctx context.Context) error {
	feed := r.Kube.Snapshot().Follow()
	defer feed.Close()
	defer r.stopKops()
	defer r.tasks.Wait()
	ctx, stopTasks := context.WithCancel(ctx)
	defer stopTasks()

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
			trouble, wait = backoff{}, tick
			continue
		case !fault.IsTransient(err):
			return errors.Join(r.failure, err)
		}
		if err := trouble.pause(ctx, r.Run, max(r.readyTimeout(), fault.OutageTimeout), err); err != nil {
			return errors.Join(r.failure, err)
		}
		wait = 0
		r.postponeTimeouts(time.Since(began))
	}
}

func (r *roll) round(ctx context.Context, feed *snapshot.Feed, wait time.Duration) (done bool, err error) {
	if err := r.collectKops(); err != nil {
		return false, err
	}
	// AWS is read first, so that what is decided rests on pods as they were a moment ago.
	refreshed, err := r.refresh(ctx)
	if err != nil {
		return false, err
	}
	if refreshed || r.hasFollowUp {
		wait = 0
	}
	delta, err := feed.Next(ctx, wait)
	if err != nil {
		return false, cmp.Or(r.perform(ctx, r.decideWithoutAPI()), error(apiDown{err}))
	}
	if err := r.applyDelta(ctx, delta); err != nil {
		return false, err
	}
	if err := r.replaceStranded(ctx); err != nil {
		return false, err
	}
	r.updateOperator(ctx)
	if err := r.askGates(ctx); err != nil {
		return false, err
	}

	actions := r.decide()
	if err := r.perform(ctx, actions); err != nil {
		return false, err
	}
	r.hasFollowUp = actions.haveFollowUp()
	r.report()
	return r.isDone(), nil
}

func (r *roll) applyDelta(ctx context.Context, delta snapshot.Delta) error {
	if r.index == nil {
		r.index = newIndex()
	}
	for name, node := range delta.Nodes {
		r.noteNode(r.index.nodes[name], node)
	}
	r.outdateCapacity(delta)
	r.index.apply(delta)
	if r.readAt.IsZero() {
		return r.prepare(ctx)
	}
	return nil
}

func (r *roll) noteNode(was, is *model.Node) {
	if is == nil {
		if m := r.instanceOf(was); m != nil {
			m.group.needsRead = true
		}
		return
	}
	m := r.instanceOf(is)
	if m == nil {
		r.hasUnknownNode = r.hasUnknownNode || was == nil || was.Ready != is.Ready || was.InstanceID != is.InstanceID
		return
	}
	m.node = is.Name
	if is.Draining || is.Cordoned && is.Karpenter {
		r.noteBegun(m)
	}
}

func (r *roll) instanceOf(node *model.Node) *instance {
	if node == nil {
		return nil
	}
	return r.instances[node.InstanceID]
}

// nodeOf returns nil for an instance that has not joined.
func (r *roll) nodeOf(m *instance) *model.Node { return r.index.byInstance[m.ID] }

// postponeTimeouts keeps an outage from counting against a node.
func (r *roll) postponeTimeouts(outage time.Duration) {
	if r.closed != nil {
		r.closed.closedSince = r.closed.closedSince.Add(outage)
	}
	for _, g := range r.groups {
		g.waitingSince = g.waitingSince.Add(outage)
		for _, m := range g.draining {
			m.drain.since = m.drain.since.Add(outage)
		}
	}
}

func (r *roll) fail(err error) {
	if r.failure != nil {
		r.log.Warn(err.Error())
		return
	}
	r.failure = err
	if slices.ContainsFunc(r.groups, (*group).isDraining) {
		r.log.Warn("Starting nothing new, and letting the drains under way finish: " + err.Error())
	}
}

func (r *roll) isDone() bool {
	switch {
	case r.kops != nil || slices.ContainsFunc(r.groups, (*group).isDraining) || r.hasAfterHooks():
		return false
	case r.failure != nil:
		return true
	}
	return !slices.ContainsFunc(r.groups, (*group).hasWork) && (!r.endsWithOpenGates || r.closed == nil && !r.hasFollowUp)
}
