package roller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// A gate says whether anything may begin. Drains that have begun go on whatever it says.
type gate struct {
	// ask answers go with "", wait with a reason, and stop with an error. A retryable error counts as an outage.
	ask func(context.Context) (reason string, err error)
	// what is the thing waited for. After timeout, if it is set, the roll fails with fix.
	what    string
	timeout time.Duration
	fix     string
	// meanwhile begins what would open the gate.
	meanwhile func(*decision)
	// watchesAWS has every group read while the gate is closed.
	watchesAWS bool
	// byUser is set for a gate that holds Karpenter too, and whose time counts against no gate after it.
	byUser bool

	reason      string
	closedSince time.Time
}

// askGates stops at the first gate that is closed.
func (r *roll) askGates(ctx context.Context) error {
	if !r.mayBeginMore() {
		r.closed = nil
		return nil
	}
	for i, g := range r.gates {
		reason, err := g.ask(ctx)
		switch {
		case fault.IsTransient(err) || ctx.Err() != nil:
			return cmp.Or(ctx.Err(), err)
		case err != nil:
			r.fail(err)
			return nil
		case reason != "":
			r.waitAt(g, reason)
			if g.byUser {
				r.waitForUser(r.gates[i+1:])
			}
			return nil
		}
		g.closedSince = time.Time{}
	}
	r.closed = nil
	return nil
}

func (r *roll) waitForUser(later []*gate) {
	for _, g := range later {
		g.closedSince = time.Time{}
	}
	if r.drift != nil {
		r.drift.stop()
	}
}

func (r *roll) mayBeginMore() bool {
	switch {
	case r.failure != nil || r.kops != nil || r.ofServers && slices.ContainsFunc(r.groups, (*group).isDraining):
		return false
	case r.endsWithOpenGates:
		return true
	}
	return slices.ContainsFunc(r.groups, func(g *group) bool { return !g.isSetAside && len(g.stale) > len(g.draining) })
}

func (r *roll) waitAt(g *gate, reason string) {
	if g.closedSince.IsZero() {
		g.closedSince = time.Now()
	}
	r.closed, g.reason = g, reason
	if g.timeout > 0 && time.Since(g.closedSince) > g.timeout {
		r.fail(gaveUp(g.what, g.timeout, reason).WithFix("%s", g.fix))
	}
}

func gaveUp(what string, timeout time.Duration, reason string) *fault.Error {
	return fault.New(fault.Failed, "%w", &orchestrator.TimeoutError{What: what, Timeout: timeout, Missing: reason})
}

// streak times how long something has been healthy without a break.
type streak struct{ since time.Time }

// lasts takes the result of one look, and returns the length of the streak.
func (s *streak) lasts(healthy bool) time.Duration {
	if !healthy {
		s.since = time.Time{}
		return 0
	}
	if s.since.IsZero() {
		s.since = time.Now()
	}
	return time.Since(s.since)
}
