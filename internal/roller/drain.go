package roller

import (
	"cmp"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

const (
	// deregisterTimeout is above the hour that a load balancer can be set to drain connections for.
	deregisterTimeout = 65 * time.Minute
	// retryAfter is kubectl's pause after an eviction is refused.
	retryAfter = 5 * time.Second
)

// stage is how far a drain has come. The order is kops's.
type stage int

const (
	cordoning stage = iota
	deregistering
	evicting
	emptied
)

type drain struct {
	stage stage
	since time.Time
	// askAt is when AWS or the API server may next be asked whether the stage is over.
	askAt time.Time
	// left is what the API server last said was still on the node.
	left []live.Name
	// onlyWaits is set while the node has pods, and all of them are terminating.
	onlyWaits bool
	failed    bool
}

func (d *drain) enter(next stage) { *d = drain{stage: next, since: time.Now()} }

// advance decides the next step for a machine that is draining.
func (d *decision) advance(g *group, m *machine) {
	t := target{group: g, machine: m}
	node := d.index.byInstance[m.ID]
	if node != nil {
		t.node = node.Name
	}
	if node != nil && !m.cordoned {
		// It may have joined after its drain began.
		m.drain.stage = cordoning
	}
	if m.drain.stage == deregistering && len(g.TargetGroups) == 0 && !g.isLeavingClassic(m) {
		m.drain.enter(evicting)
	}

	limit := d.DrainTimeout
	if m.drain.stage == deregistering {
		limit = deregisterTimeout
	}
	if m.drain.stage != emptied && limit > 0 && time.Since(m.drain.since) > limit {
		d.abandon(t, fault.New(fault.Failed, "gave up draining after %s: %s", limit, d.drainFault(g, m)).
			WithFix("Let those pods move, allow more time with --drain-timeout, or leave it to kops, which heeds only budgets, with --parallel 0."))
		return
	}

	due := !time.Now().Before(m.drain.askAt)
	switch m.drain.stage {
	case cordoning:
		d.cordon = append(d.cordon, t)
	case deregistering:
		if g.isLeavingClassic(m) {
			g.awaitsAWS = true
		} else if due {
			d.deregister = append(d.deregister, t)
		}
	case evicting:
		if empty := d.evictFrom(node, m.drain); empty && due {
			d.confirm = append(d.confirm, t)
		}
	case emptied:
		d.terminate = append(d.terminate, t)
	}
}

// isLeavingClassic holds until the Auto Scaling group, which deregisters what it detaches, has let go of the machine.
func (g *group) isLeavingClassic(m *machine) bool {
	return g.ClassicBalancers && m.Phase != live.Detached
}

// evictFrom picks the pods that may go now, and reports whether none is left.
func (d *decision) evictFrom(node *live.Node, drain *drain) (empty bool) {
	if node == nil || drain.onlyWaits && !d.index.stirred[node.Name] {
		return node == nil
	}
	var due []*pod
	left, going := 0, 0
	for _, p := range d.index.podsOn[node.Name] {
		if p.Pinned() {
			continue
		}
		if left++; p.evicted || p.Terminating {
			going++
		} else if !time.Now().Before(p.retryAt) && d.index.heldBy(p) == nil {
			due = append(due, p)
		}
	}
	drain.onlyWaits = left > 0 && going == left
	slices.SortFunc(due, byName)
	for _, p := range due {
		if d.index.heldBy(p) == nil {
			// If an earlier request went unanswered, a refusal of this one does not show that the pod is staying.
			d.evict = append(d.evict, eviction{pod: p, inDoubt: p.lost})
			d.index.setLost(p, true)
		}
	}
	return left == 0
}

func byName(a, b *pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
}

// abandon leaves a node as it is, cordoned and running, for a resume to take up.
func (r *roll) abandon(t target, err error) {
	t.drain.failed = true
	t.group.sort()
	r.fail(err)
}
