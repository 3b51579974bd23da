package roller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const describeEvery, reportEvery = 3 * time.Second, time.Minute

// reporter is what a roll has told of its progress.
type reporter struct {
	total, replaced         int
	describedAt, reportedAt time.Time
	reported                string
}

// announce says what the roll is about to do.
func (r *roll) announce() {
	r.reportedAt = time.Now()
	groups := model.Where(r.groups, (*group).hasWork)
	switch {
	case len(groups) == 0:
	case r.ofServers && len(r.groups) == 1:
		r.log.Warn("This is the only control-plane node: the API is down until its replacement is up. Workloads keep running.")
	case !r.ofServers && !r.byKops():
		r.log.Info(fmt.Sprintf("Replacing %s in %s, up to %d at once", model.Count(r.total, "instance"), model.Count(len(groups), "group"), r.maxInFlight))
	}
	if r.workersAhead && len(groups) > 0 {
		r.log.Info("Some workers are newer than an API server, so kops's validation fails. Between replacements, only the control plane is checked.")
	}
	for _, g := range groups {
		if len(g.hooks) > 0 && g.Surge > 0 && g.strategy == byDrain {
			r.log.Warn(fmt.Sprintf("As with kops, the %s that %s detaches in order to surge will not pass through its lifecycle hook %s.",
				model.Count(g.Surge, "instance"), g.Name, strings.Join(g.hooks, ", ")))
		}
	}
}

func (r *roll) report() {
	if time.Since(r.describedAt) < describeEvery || r.kops != nil || r.hasFollowUp {
		return
	}
	waiting := r.waiting()
	if waiting == "" {
		return
	}
	r.describedAt = time.Now()
	r.Run.Doing(waiting)
	// Among many drains something else is waited for at every look.
	isNews := waiting != r.reported && (r.ofServers || r.closed != nil)
	if isNews || time.Since(r.reportedAt) >= reportEvery {
		r.reportedAt, r.reported = time.Now(), waiting
		if !isNews && r.total > 0 {
			waiting = fmt.Sprintf("Replaced %d of %s. %s", r.replaced, model.Count(r.total, "instance"), waiting)
		}
		r.log.Info(waiting)
	}
}

func (r *roll) waiting() string {
	if r.closed != nil && !slices.ContainsFunc(r.groups, (*group).isDraining) {
		return fmt.Sprintf("Waiting for %s: %s", r.closed.what, r.closed.reason)
	}
	var waits []string
	for _, g := range r.groups {
		for _, m := range g.draining {
			if m.drain.stage == confirming && g.MayHoldEtcd() {
				return fmt.Sprintf("Waiting for the other etcd members before terminating %s: %s", m.ID, m.drain.waitsFor)
			}
			// The rest are only counted, and describing a drain means sorting its pods.
			waits = append(waits, m.ID)
			if len(waits) <= model.BriefItems {
				waits[len(waits)-1] = r.describeDrain(m)
			}
		}
		if g.waitsFor != "" {
			waits = append(waits, g.waitsFor)
		}
	}
	if len(waits) == 0 {
		return ""
	}
	return "Waiting: " + model.Brief(waits)
}

func (r *roll) describeDrain(m *instance) string {
	switch m.drain.stage {
	case askingGates:
		return "your gates are being checked for " + m.String()
	case runningHook:
		return "your before-drain hook is running for " + m.String()
	case deregistering:
		return m.String() + " is still leaving its load balancers"
	case evicting:
		return fmt.Sprintf("node %s still runs %s", m, r.podsLeft(m))
	}
	return cmp.Or(m.drain.waitsFor, m.String()+" is being taken out of service")
}

// podsLeft names a draining node's pods, and why each is still there. Those that are held come first.
func (r *roll) podsLeft(m *instance) string {
	var held, slow []string
	for _, p := range r.podsOf(m) {
		switch guard := r.index.heldBy(p); {
		case p.Pinned():
		case p.evicted || p.Terminating():
			slow = append(slow, fmt.Sprintf("%s (terminating)", p))
		case p.awaited:
			held = append(held, fmt.Sprintf("%s (it is given --job-timeout to end)", p))
		case m.drain.hasReturned(p.Pod):
			held = append(held, fmt.Sprintf("%s (it tolerates the cordon, and came back)", p))
		case errors.Is(p.refusal, model.ErrEvictionDenied) || guard == nil && p.refusal != nil:
			held = append(held, fmt.Sprintf("%s (%v)", p, p.refusal))
		case guard != nil:
			held = append(held, fmt.Sprintf("%s (%s)", p, guard.explain()))
		default:
			slow = append(slow, p.String())
		}
	}
	return model.Brief(slices.Concat(held, slow))
}
