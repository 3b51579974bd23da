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
)

const (
	// maxRequests is how many requests are in flight at once.
	maxRequests = 16
	// roundTimeout leaves time to taint every node of the largest cluster.
	roundTimeout = 15 * time.Minute
)

type eviction struct {
	*pod
	from    *instance
	inDoubt bool
}

// actions are what one round does.
type actions struct {
	// These are journalled, all in one write.
	terminate, detach, taint, cordon []*instance
	// These carry on a drain that was journalled when its node was cordoned.
	deregister, confirm []*instance
	evict               []eviction
	readServices        bool
	// byKopsNext is a group for kops to roll, which journals for itself.
	byKopsNext *group
}

// haveFollowUp reports whether there may be more to do as soon as these are done, with no news from the cluster.
func (a actions) haveFollowUp() bool {
	return len(a.terminate)+len(a.taint)+len(a.cordon)+len(a.deregister)+len(a.confirm) > 0 || a.readServices
}

func (a actions) describe() string {
	var parts []string
	add := func(verb string, instances []*instance) {
		if len(instances) > 0 {
			parts = append(parts, verb+" "+strings.ReplaceAll(model.Brief(each(instances, (*instance).String)), ";", ","))
		}
	}
	add("Terminating", a.terminate)
	add("Detaching", a.detach)
	if len(a.taint) > 0 {
		parts = append(parts, "Tainting "+model.Count(len(a.taint), "old node"))
	}
	add("Draining", a.cordon)
	return strings.Join(parts, ". ")
}

// request is one call, and what to note once it has returned.
type request struct {
	send func(context.Context) error
	// then runs on the roll's own goroutine. It returns the error if it has not dealt with it.
	then func(error) error
}

// perform makes a round's requests. It returns a retryable error, or one of the journal; others fail the roll.
func (r *roll) perform(ctx context.Context, a actions) error {
	if a.byKopsNext != nil {
		r.startKops(ctx, a.byKopsNext)
	}
	// Evictions go ahead of the journal write, while the counts that allowed them are fresh.
	requests := slices.Concat(each(a.evict, r.evictRequest), each(a.confirm, r.confirmRequest), byGroup(a.deregister, r.deregisterRequest))
	if a.readServices {
		requests = append(requests, r.readServicesRequest())
	}
	transient := r.sendAll(ctx, requests)
	what := a.describe()
	if what == "" {
		return transient
	}
	requests = slices.Concat(each(a.terminate, r.terminateRequest), byGroup(a.detach, r.detachRequest), each(a.taint, r.taintRequest), each(a.cordon, r.cordonRequest))
	return cmp.Or(r.Run.Change(ctx, what, roundTimeout, func(ctx context.Context) error { return r.sendAll(ctx, requests) }), transient)
}

func (r *roll) sendAll(ctx context.Context, requests []request) (transient error) {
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
			r.fail(err)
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

func idsOf(instances []*instance) []string {
	return each(instances, func(m *instance) string { return m.ID })
}

// failDrains gives up on the instances if an error will not pass, and returns it if it may.
func (r *roll) failDrains(err error, instances ...*instance) error {
	if fault.IsTransient(err) {
		return err
	}
	for _, m := range instances {
		m.abandonDrain()
	}
	return fault.Permanent(err)
}
