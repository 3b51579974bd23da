package roller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// tick is the longest that a round waits for news, and so the precision of every deadline and retry.
const tick = time.Second

// job is what one roll is to do.
type job struct {
	groups  []model.Group
	selects model.Selector
	by      method
	// allowance is how many instances may be under replacement at once, whoever replaces them.
	allowance int
	// servers is the size of the control plane, and growable what an autoscaler may add.
	servers  int
	growable []placement.Machine
	// insistsOn, if it is set, takes the place of the journal's losses. They are waited for even with no old node to go back to.
	insistsOn []state.Loss
}

// method says which replacer a roll has.
type method int

const (
	byGroups method = iota
	byControlPlane
	byKarpenter
	// byNobody only sees to the workloads that an earlier roll has left short.
	byNobody
)

// A replacer begins replacements. All share the job's allowance, and one list of gates.
type replacer interface {
	// follow is called in every round, before the gates are asked, to keep up with what it has begun.
	follow() error
	// begin is called while all gates are open.
	begin(ctx context.Context, r *round)
	// publish is called in every round, once all has been decided.
	publish()
	// inTurn returns the groups in which the engine may drain now.
	inTurn() []*group
	// hasMore reports whether the roll will not end with what is under way.
	hasMore() bool
	// underWay says what must finish before a pause, other than a drain, or returns "".
	underWay() string
	// isBusy holds while nothing else may begin, and isDone once it has nothing left to do or to wait for.
	isBusy() bool
	isDone() bool
}

// roll replaces the stale instances of some groups. Only the goroutine that runs it touches it or its parts.
type roll struct {
	fleet    *fleet
	drains   *drains
	recovery *recovery
	user     *user
	replacer replacer
	gates    *gates
	reporter reporter
	// hasFollowUp is set after a round whose actions lead straight to others.
	hasFollowUp bool
}

func (e *Engine) roll(ctx context.Context, work job, left *outcome) error {
	f, err := newFleet(ctx, e, work, left)
	if err != nil {
		return err
	}
	r := &roll{fleet: f, user: &user{fleet: f}, recovery: newRecovery(f), gates: &gates{}}
	r.drains = &drains{fleet: f, user: r.user, recovery: r.recovery}

	feed := e.Kube.Snapshot().Follow()
	defer feed.Close()
	defer f.tasks.Wait()
	ctx, stopTasks := context.WithCancel(ctx)
	defer stopTasks()
	return r.run(ctx, feed)
}

func (r *roll) run(ctx context.Context, feed *snapshot.Feed) error {
	f := r.fleet
	var trouble backoff
	for wait := time.Duration(0); ; {
		began := time.Now()
		isOver, err := r.advance(ctx, feed, wait)
		switch {
		case isOver:
			return f.failure
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			trouble, wait = backoff{}, tick
			continue
		case !fault.IsTransient(err):
			return errors.Join(f.failure, err)
		}
		if err := trouble.pause(ctx, f.Run, max(f.readyTimeout(), fault.OutageTimeout), err); err != nil {
			return errors.Join(f.failure, err)
		}
		wait = 0
		r.postponeTimeouts(time.Since(began))
	}
}

// advance makes one round, and ends the roll if that leaves nothing to do.
func (r *roll) advance(ctx context.Context, feed *snapshot.Feed, wait time.Duration) (isOver bool, err error) {
	if err := r.round(ctx, feed, wait); err != nil {
		return false, err
	}
	if !r.isDone() {
		return false, nil
	}
	err = r.recovery.finish(ctx)
	return err == nil, err
}

func (r *roll) round(ctx context.Context, feed *snapshot.Feed, wait time.Duration) error {
	if err := r.observe(ctx, feed, wait); err != nil {
		return err
	}
	if err := r.replacer.follow(); err != nil {
		return err
	}
	r.user.update(ctx, r.hasMoreToBegin())
	if err := r.askGates(ctx); err != nil {
		return err
	}
	now := &round{fleet: r.fleet, drains: r.drains}
	r.recovery.update(now, r.goesOn())
	r.drains.advance(ctx, now)
	r.begin(ctx, now)
	r.replacer.publish()
	if err := now.perform(ctx); err != nil {
		return err
	}
	if r.hasFollowUp = now.haveFollowUp(); r.hasFollowUp {
		return nil
	}
	// kops speaks for itself.
	if !r.isKopsRunning() {
		r.reporter.report(r.fleet, r.gates, r.recovery)
	}
	return nil
}

func (r *roll) observe(ctx context.Context, feed *snapshot.Feed, wait time.Duration) error {
	// AWS is read first, so that what is decided rests on pods as they were a moment ago.
	refreshed, err := r.fleet.refresh(ctx, r.gates.watchAWS())
	if err != nil {
		return err
	}
	switch untilRead := refreshAtMost - time.Since(r.fleet.readAt); {
	case refreshed, r.hasFollowUp:
		wait = 0
	// News from the cluster must not put off a read of AWS that is about to be due.
	case untilRead > 0:
		wait = min(wait, untilRead)
	}
	delta, err := feed.Next(ctx, wait)
	if err != nil {
		return apiDown{err}
	}
	r.fleet.apply(delta)
	if r.replacer == nil {
		if err := r.assemble(ctx); err != nil {
			return err
		}
	}
	isGoingOn := r.fleet.by != byNobody && r.fleet.failure == nil
	if isGoingOn && !r.isKopsRunning() {
		return r.fleet.replaceStranded(ctx)
	}
	return nil
}

// assemble completes the roll, once the Nodes are first known.
func (r *roll) assemble(ctx context.Context) error {
	f := r.fleet
	if err := f.prepare(ctx); err != nil {
		return err
	}
	workers := newGroupReplacer(f)
	kops := &kopsReplacer{groupReplacer: workers, user: r.user, drains: r.drains, recovery: r.recovery}
	var first firstWave
	switch f.by {
	case byControlPlane:
		servers := &controlPlaneReplacer{groupReplacer: workers, kops: kops}
		r.replacer, first = servers, servers
	case byKarpenter:
		drift := newKarpenterReplacer(f)
		r.replacer, first = drift, drift
	case byGroups:
		r.replacer, first = workers, workers
		if slices.ContainsFunc(f.groups, (*group).isLeftToKops) {
			r.replacer = kops
		}
	case byNobody:
		r.replacer = idleReplacer{}
		r.recovery.halt()
		return nil
	}
	r.gates.list = listGates(r, first)
	r.reporter.announce(f)
	return nil
}

func (r *roll) askGates(ctx context.Context) error {
	f := r.fleet
	if !r.needsGates() {
		r.gates.closed = nil
		return nil
	}
	stop, err := r.gates.ask(ctx)
	if stop != nil {
		f.fail(stop)
	}
	return err
}

func (r *roll) needsGates() bool {
	if !r.mayBegin() {
		return false
	}
	switch r.fleet.by {
	// These end only with every gate open.
	case byControlPlane, byKarpenter:
		return true
	}
	return r.replacer.hasMore()
}

// goesOn holds while pods are being moved, or nothing keeps that from beginning.
func (r *roll) goesOn() bool {
	return r.fleet.isDraining() || r.fleet.failure == nil && r.gates.closed == nil
}

func (r *roll) mayBegin() bool { return r.fleet.failure == nil && !r.replacer.isBusy() }

func (r *roll) begin(ctx context.Context, now *round) {
	if !r.mayBegin() {
		return
	}
	switch closed := r.gates.closed; {
	case r.recovery.isActive():
	case closed == nil:
		r.replacer.begin(ctx, now)
		return
	case closed.meanwhile != nil:
		closed.meanwhile(ctx, now)
	}
	// No group has had its chance, so none has waited in vain.
	for _, g := range r.fleet.groups {
		g.waitingSince = time.Now()
	}
}

func (r *roll) isKopsRunning() bool { return r.replacer.isBusy() && !r.fleet.isDraining() }

// hasMoreToBegin reports whether the roll will not end with what is under way. The control plane's bake is owed to the workers.
func (r *roll) hasMoreToBegin() bool {
	if r.fleet.ofServers && r.user.bake.isDue() {
		return true
	}
	return r.replacer.hasMore()
}

// postponeTimeouts keeps an outage from counting against a node or a workload.
func (r *roll) postponeTimeouts(outage time.Duration) {
	r.gates.postpone(outage)
	r.recovery.postpone(outage)
	for _, g := range r.fleet.groups {
		g.waitingSince = g.waitingSince.Add(outage)
		for _, m := range g.draining {
			m.drain.postpone(outage)
		}
	}
}

func (r *roll) isDone() bool {
	switch f := r.fleet; {
	case r.replacer.isBusy():
		return false
	case f.isDraining():
		return false
	case r.user.hasAfterHooks():
		return false
	case r.recovery.waitsFor() != "":
		return false
	case f.failure != nil:
		return true
	// The gates must be asked once more after a control-plane machine has gone.
	case f.ofServers && r.hasFollowUp:
		return false
	case r.gates.closed != nil:
		return false
	}
	return r.replacer.isDone()
}

// idleReplacer replaces nothing.
type idleReplacer struct{}

func (idleReplacer) follow() error                 { return nil }
func (idleReplacer) begin(context.Context, *round) {}
func (idleReplacer) publish()                      {}
func (idleReplacer) inTurn() []*group              { return nil }
func (idleReplacer) hasMore() bool                 { return false }
func (idleReplacer) underWay() string              { return "" }
func (idleReplacer) isBusy() bool                  { return false }
func (idleReplacer) isDone() bool                  { return true }
