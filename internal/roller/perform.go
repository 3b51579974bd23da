package roller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// roundTimeout leaves time to mark every node of the largest cluster.
	roundTimeout = 15 * time.Minute
)

type target struct {
	group *group
	*machine
	node string
}

type eviction struct {
	*pod
	inDoubt bool
}

// actions are what one round does.
type actions struct {
	// These are journaled, all in one write.
	discard, terminate, detach, mark, cordon []target
	// These carry on a drain that was journaled when its node was cordoned.
	deregister, confirm []target
	evict               []eviction
}

// leadOn reports whether there may be more to do as soon as these are done, with no news from the cluster.
func (a actions) leadOn() bool {
	return len(a.discard)+len(a.terminate)+len(a.mark)+len(a.cordon)+len(a.deregister)+len(a.confirm) > 0
}

func (a actions) describe() string {
	var parts []string
	add := func(format string, targets []target) {
		names := make([]string, len(targets))
		for i, t := range targets {
			names[i] = cmp.Or(t.node, t.ID) + " of " + t.group.Name
		}
		if len(names) > 0 {
			parts = append(parts, fmt.Sprintf(format, strings.ReplaceAll(model.Brief(names), ";", ",")))
		}
	}
	add("Terminating %s, from the warm pool", a.discard)
	add("Terminating %s", a.terminate)
	add("Detaching %s", a.detach)
	if len(a.mark) > 0 {
		parts = append(parts, "Steering pods away from "+model.Count(len(a.mark), "old node"))
	}
	add("Draining %s", a.cordon)
	return strings.Join(parts, ". ")
}

// request is one call, and what to note once it has returned.
type request struct {
	send func(context.Context) error
	// then runs on the roll's own goroutine. It returns the error if it has not dealt with it.
	then func(error) error
}

// perform makes a round's requests. It returns an error that may pass, or one of the journal; others fail the roll.
func (r *roll) perform(ctx context.Context, a actions) error {
	// Evictions go ahead of the journal write, while the counts that allowed them are fresh.
	passing := r.sendAll(ctx, slices.Concat(each(a.evict, r.evictRequest), each(a.confirm, r.confirmRequest), byGroup(a.deregister, r.deregisterRequest)))
	what := a.describe()
	if what == "" {
		return passing
	}
	detached := model.Where(a.terminate, target.isDetached)
	members := model.Where(a.terminate, func(t target) bool { return !t.isDetached() })
	requests := slices.Concat(r.terminateRequests(slices.Concat(a.discard, detached)), each(members, r.retireRequest),
		byGroup(a.detach, r.detachRequest), each(a.mark, r.markRequest), each(a.cordon, r.cordonRequest))
	return cmp.Or(r.Journal.Change(ctx, what, roundTimeout, func(ctx context.Context) error { return r.sendAll(ctx, requests) }), passing)
}

func (r *roll) sendAll(ctx context.Context, requests []request) (passing error) {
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
			passing = err
		} else if err != nil {
			r.fail(err)
		}
	}
	return passing
}

func each[T any](items []T, build func(T) request) []request {
	requests := make([]request, len(items))
	for i, item := range items {
		requests[i] = build(item)
	}
	return requests
}

// byGroup makes one request of all the targets of each group.
func byGroup(targets []target, build func(*group, []target) request) []request {
	var order []*group
	batches := map[*group][]target{}
	for _, t := range targets {
		if batches[t.group] == nil {
			order = append(order, t.group)
		}
		batches[t.group] = append(batches[t.group], t)
	}
	return each(order, func(g *group) request { return build(g, batches[g]) })
}

func idsOf(targets []target) []string {
	ids := make([]string, len(targets))
	for i, t := range targets {
		ids[i] = t.ID
	}
	return ids
}

// failDrains gives up on the targets if an error will not pass, and returns it if it may.
func (r *roll) failDrains(err error, targets ...target) error {
	if fault.IsTransient(err) {
		return err
	}
	for _, t := range targets {
		if t.drain != nil {
			t.drain.failed = true
			t.group.sort()
		}
	}
	return fault.Permanent(err)
}

func isRefusal(err error) bool { return errors.Is(err, model.ErrEvictionRefused) }
