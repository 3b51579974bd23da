package roller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// blockedTime is how long a budget that can never allow an eviction is given to change.
	blockedTime = time.Minute
	// operatorTime multiplies --drain-timeout for a pod that its operator moves. Zalando's takes up to 20 minutes.
	operatorTime = 2
	// usualGrace is the longest grace period that --drain-timeout is meant to cover.
	usualGrace = time.Minute
	// maxReturns is how often pods of one workload are evicted after they have come back to a cordoned node.
	maxReturns = 3
	// noRoomTime is how long an autoscaler is given to find room for a pod of a group that may not surge.
	noRoomTime = 2 * time.Minute

	drainFix = "Let those pods move, or allow more time with --drain-timeout. With --parallel 0 kops drains instead, and respects only PodDisruptionBudgets."
)

// evictions is the state of a drain's evicting stage.
type evictions struct {
	// original has the UIDs of the pods that were there at first. returns has each workload that has been evicted
	// from the node, and how many of its later pods have.
	original map[string]bool
	returns  map[model.Owner]int
	// onlyWaits is set while the node has pods, and all of them are terminating.
	onlyWaits bool
	// jobTime, graceTime and byOperator lengthen the drain's timeout.
	jobTime, graceTime time.Duration
	byOperator         bool
	// resumed is set if an earlier process began the drain, so that returns is not complete.
	resumed bool
}

// hasReturned holds for the successor of an evicted pod that no cordon keeps away. It ends with the node.
func (e *evictions) hasReturned(p *model.Pod) bool {
	returns, evicted := e.returns[p.Owner()]
	return evicted && !e.original[p.UID] && (p.ToleratesCordon || returns >= maxReturns)
}

// mustLeave reports whether the drain waits for the pod to be gone.
func (e *evictions) mustLeave(p *model.Pod, node *model.Node) bool {
	// A node whose kubelet or runtime is gone never finishes deleting a pod.
	orphaned := node != nil && !node.Ready && p.Terminating() && time.Now().After(p.DeleteBy)
	return !p.Pinned() && !orphaned && (p.Terminating() || !e.hasReturned(p))
}

// evictFrom picks the pods that may go now, and reports whether the node is empty.
func (d *decision) evictFrom(m *instance, node *model.Node) (empty bool) {
	if node == nil {
		return true
	}
	drain := m.drain
	if drain.original == nil {
		drain.original, drain.returns = map[string]bool{}, map[model.Owner]int{}
		for uid, p := range d.index.podsOn[node.Name] {
			drain.original[uid] = true
			if !p.Pinned() && p.GracePeriod > usualGrace {
				drain.graceTime = max(drain.graceTime, p.GracePeriod)
			}
		}
	}
	if !drain.onlyWaits || !node.Ready || d.index.changed[node.Name] {
		left := d.pickEvictions(m, node)
		if left == 0 && d.releaseReturned(m) {
			return true
		}
	}

	timeout := d.Options.DrainTimeout.Duration
	if drain.byOperator {
		timeout *= operatorTime
	}
	if timeout > 0 && time.Since(drain.since) > timeout+drain.jobTime+drain.graceTime {
		d.setNodeAside(m, fmt.Sprintf("after %s it still runs %s", timeout, d.podsLeft(m)), d.fixFor(m), d.blockingGuards(m)...)
	} else if !drain.onlyWaits && time.Since(drain.since) > blockedTime {
		d.setAsideIfBlocked(m)
	}
	return false
}

func (d *decision) pickEvictions(m *instance, node *model.Node) (left int) {
	var due []*pod
	going := 0
	for _, p := range d.index.podsOn[node.Name] {
		// One that we have evicted is waited for, even before the watch shows it terminating.
		if !m.drain.mustLeave(p.Pod, node) && (!p.evicted || p.Terminating()) {
			continue
		}
		left++
		switch {
		case p.evicted || p.Terminating():
			going++
		case !d.waitsFor(m.drain, p) && !time.Now().Before(p.retryAt):
			due = append(due, p)
		}
	}
	m.drain.onlyWaits = left > 0 && going == left
	slices.SortFunc(due, byName)
	for _, p := range due {
		if d.mayEvict(m, p) {
			// If an earlier request went unanswered, a refusal of this one does not show that the pod is staying.
			d.evict = append(d.evict, eviction{pod: p, from: m, inDoubt: p.lost})
			d.index.setLost(p, true)
		}
	}
	return left
}

func (d *decision) mayEvict(m *instance, p *pod) bool {
	switch held := d.index.heldBy(p).(type) {
	case *budget:
		m.drain.byOperator = m.drain.byOperator || held.Managed
		// Its operator may be waiting to see an attempt. The API server does the refusing.
		return held.NeverAllows()
	case *workload:
		return d.hasNoRoomUntilItGoes(m, held)
	}
	return true
}

// hasNoRoomUntilItGoes holds where the successor of a pod from this node can be waiting only for the node's own replacement.
func (d *decision) hasNoRoomUntilItGoes(m *instance, w *workload) bool {
	_, evicted := m.drain.returns[w.owner]
	if g := m.group; g.Surge > 0 || g.Karpenter || !evicted && !m.drain.resumed || !w.onlyLacksRoom() {
		return false
	}
	if slices.ContainsFunc(d.groups, func(g *group) bool { return g.active && d.capacity(g).arriving }) {
		return false
	}
	return d.isOnlyOne(m) || w.ready > 1 && time.Since(m.drain.since) > noRoomTime
}

// isOnlyOne holds for a node that has no peer and may not surge, such as a lone control-plane node. It cannot be replaced
// without the last replica of a workload that is tied to it.
func (r *roll) isOnlyOne(m *instance) bool {
	g := m.group
	return g.Surge == 0 && !g.Karpenter && g.Desired <= 1 && (!r.ofServers || len(r.groups) == 1)
}

// releaseReturned counts the pods that will end with the node as lost, once their budgets and workloads can spare them all.
func (d *decision) releaseReturned(m *instance) bool {
	for guard, pods := range d.index.addDemand(demand{}, d.nodeOf(m)) {
		if _, isWorkload := guard.(*workload); isWorkload && d.isOnlyOne(m) {
			pods = min(pods, guard.slack())
		}
		if guard.room() < pods {
			return false
		}
	}
	for _, p := range d.index.podsOn[m.node] {
		if !p.Pinned() && p.Ready {
			d.index.setLost(p, true)
		}
	}
	return true
}

// setAsideIfBlocked spares the wait for a budget that nothing is going to lift, unless the user has said that something will.
func (d *decision) setAsideIfBlocked(m *instance) {
	if m.drain.byOperator || slices.Contains(d.Options.SkipChecks, "disruption-budgets") {
		return
	}
	for _, p := range d.podsOf(m) {
		if b, ok := d.index.heldBy(p).(*budget); ok && b.NeverAllows() && time.Since(b.Since) > blockedTime {
			d.setNodeAside(m, fmt.Sprintf("it runs %s, and the PodDisruptionBudget %s allows no disruption", p, b.Ref),
				fmt.Sprintf("Add a replica, or relax the budget: `kubectl edit pdb -n %s %s`.", model.ShellQuote(b.Namespace), model.ShellQuote(b.Name)), b)
			return
		}
	}
}

// fixFor does not offer kops's drain against a budget, which would stop that too.
func (r *roll) fixFor(m *instance) string {
	for _, p := range r.podsOf(m) {
		switch b := r.index.budgetOf(p); {
		case b == nil || b.room() > 0 || p.Pinned() || p.Terminating():
		case !p.Ready && !b.EvictsUnhealthy:
			return "Get those pods ready, or set the budget's unhealthyPodEvictionPolicy: `" + b.AllowUnhealthyEvictions() + "`."
		default:
			return "Let those pods move, relax the budget " + b.String() + ", or allow more time with --drain-timeout."
		}
	}
	return drainFix
}

// blockingGuards returns the guards that keep the node's pods from being evicted now.
func (r *roll) blockingGuards(m *instance) (guards []guard) {
	for _, p := range r.index.podsOn[m.node] {
		if guard := r.index.heldBy(p); guard != nil {
			guards = append(guards, guard)
		}
	}
	return guards
}

func (r *roll) podsOf(m *instance) []*pod {
	return slices.SortedFunc(maps.Values(r.index.podsOn[m.node]), byName)
}

func byName(a, b *pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// evictRequest keeps a pod's trouble to itself: the others go on, and it is the drain's timeout that ends the retries.
func (r *roll) evictRequest(e eviction) request {
	return request{
		send: func(ctx context.Context) error { return r.Kube.EvictPod(ctx, e.Namespace, e.Name, e.UID) },
		then: func(err error) error {
			e.evicted, e.refusal, e.retryAt = err == nil, err, time.Now().Add(retryAfter)
			refused := errors.Is(err, model.ErrEvictionRefused)
			if refused && !e.inDoubt {
				r.index.setLost(e.pod, false)
			}
			if drain := e.from.drain; drain != nil {
				drain.note(e.pod, err)
			}
			if err == nil || refused || fault.IsTransient(err) {
				return nil
			}
			return r.failDrains(err, e.from)
		},
	}
}

func (e *evictions) note(p *pod, answer error) {
	e.byOperator = e.byOperator || errors.Is(answer, model.ErrEvictionDenied)
	if errors.Is(answer, model.ErrEvictionRefused) {
		return
	}
	returns := e.returns[p.Owner()]
	if !e.original[p.UID] {
		returns++
	}
	e.returns[p.Owner()] = returns
}
