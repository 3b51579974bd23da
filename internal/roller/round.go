package roller

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

const (
	// maxRequests is how many requests are in flight at once.
	maxRequests = 16
	// roundTimeout leaves time to taint every node of the largest cluster.
	roundTimeout = 15 * time.Minute
)

// round has what one round has decided, and how much of the allowance that leaves.
type round struct {
	*fleet
	drains *drains
	// inFlight counts the replacements under way, and draining the nodes that we are draining.
	inFlight, draining int
	// queued is the demand of the nodes that are draining. It is counted when first needed.
	queued workloads.Demand

	// These are journalled, all in one write. So are repairs, which says what each is.
	terminate, detach, grow, taint, cordon []*instance
	repairs                                []repair
	// These carry on a drain that was journalled when its node was cordoned.
	deregister, confirm []*instance
	evictions           []evicted
	readsServices       bool
	// last, if it is set, is a call that may take hours. It is made once the others are done.
	last func(context.Context) error
}

// request is one call, and what to note once it has returned.
type request struct {
	send func(context.Context) error
	// then runs on the roll's own goroutine. It returns the error if it has not dealt with it.
	then func(error) error
}

// repair is a change that gives a workload its place back.
type repair struct {
	what     string
	requests []request
}

// countAllowance must come before anything is begun.
func (r *round) countAllowance() {
	r.inFlight, r.draining = 0, 0
	for _, g := range r.groups {
		if g.active {
			r.inFlight += g.inFlight()
		}
		r.draining += len(model.Where(g.draining, func(m *instance) bool { return !m.isWarm() }))
	}
}

func (r *round) queue() workloads.Demand {
	if r.queued == nil {
		r.queued = workloads.Demand{}
		for _, g := range r.groups {
			for _, m := range g.draining {
				r.queued.Add(r.index, m.node())
			}
		}
	}
	return r.queued
}

// haveFollowUp reports whether there may be more to do as soon as its requests are done, with no news from the cluster.
func (r *round) haveFollowUp() bool {
	return len(r.terminate)+len(r.taint)+len(r.cordon)+len(r.deregister)+len(r.confirm) > 0 || r.readsServices
}

func (r *round) describe() string {
	parts := each(r.repairs, func(change repair) string { return change.what })
	add := func(verb string, instances []*instance) {
		if len(instances) > 0 {
			parts = append(parts, verb+" "+strings.ReplaceAll(model.Brief(each(instances, (*instance).String)), ";", ","))
		}
	}
	add("Terminating", r.terminate)
	add("Detaching", r.detach)
	add("Launching a replacement for", r.grow)
	if len(r.taint) > 0 {
		parts = append(parts, "Tainting "+model.Count(len(r.taint), "old node"))
	}
	add("Draining", r.cordon)
	return strings.Join(parts, ". ")
}

// perform makes the round's requests. It returns a retryable error, or one of the journal; others fail the roll.
func (r *round) perform(ctx context.Context) error {
	if err := r.send(ctx); err != nil {
		return err
	}
	if r.last == nil {
		return nil
	}
	return r.sendAll(ctx, []request{{r.last, func(err error) error { return err }}})
}

func (r *round) send(ctx context.Context) error {
	// Evictions go ahead of the journal's writes, while the counts that allowed them are fresh.
	requests := slices.Concat(evictRequests(r.evictions), each(r.confirm, confirmRequest), byGroup(r.deregister, deregisterRequest))
	if r.readsServices = r.drains.services.isWanted; r.readsServices {
		requests = append(requests, r.drains.services.readRequest(r.Cloud, r.log))
	}
	transient := r.sendAll(ctx, requests)
	if len(r.cordon) > 0 || r.index.Ledger.Unsaved {
		if err := r.recordLosses(); err != nil {
			return err
		}
	}
	if len(r.detach) > 0 {
		if err := r.Run.RecordDetaching(idsOf(r.detach)); err != nil {
			return err
		}
	}
	what := r.describe()
	if what == "" {
		return transient
	}
	requests = slices.Concat(each(r.terminate, terminateRequest), byGroup(r.detach, detachRequest), each(r.grow, growRequest),
		each(r.taint, taintRequest), each(r.cordon, cordonRequest))
	for _, change := range r.repairs {
		requests = append(requests, change.requests...)
	}
	return cmp.Or(r.Run.Change(ctx, what, roundTimeout, func(ctx context.Context) error { return r.sendAll(ctx, requests) }), transient)
}

// recordLosses has the journal name each workload that has lost a replica, or has one on a node that is being drained.
func (f *fleet) recordLosses() error {
	var draining []*model.Node
	for _, g := range f.groups {
		for _, m := range g.draining {
			if node := m.node(); node != nil {
				draining = append(draining, node)
			}
		}
	}
	f.index.Ledger.Unsaved = false
	return f.Run.RecordLosses(f.index.Ledger.Records(draining))
}

func (f *fleet) sendAll(ctx context.Context, requests []request) (transient error) {
	errs := make([]error, len(requests))
	var calls errgroup.Group
	calls.SetLimit(maxRequests)
	for i, request := range requests {
		calls.Go(func() error {
			errs[i] = request.send(ctx)
			return nil
		})
	}
	if err := cmp.Or(calls.Wait(), ctx.Err()); err != nil {
		return err
	}
	for i, request := range requests {
		if err := request.then(errs[i]); fault.IsTransient(err) {
			transient = err
		} else if err != nil {
			f.fail(err)
		}
	}
	return transient
}

func each[T, Result any](items []T, convert func(T) Result) []Result {
	results := make([]Result, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

// byGroup makes one request of all the instances of each group.
func byGroup(instances []*instance, build func(*group, []*instance) request) []request {
	var order []*group
	batches := map[*group][]*instance{}
	for _, m := range instances {
		if batches[m.group] == nil {
			order = append(order, m.group)
		}
		batches[m.group] = append(batches[m.group], m)
	}
	return each(order, func(g *group) request { return build(g, batches[g]) })
}
