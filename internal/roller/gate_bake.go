package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// bake holds a roll after its first wave, for the user to see real pods on new nodes.
type bake struct {
	*roll
	kind    CanaryKind
	watched time.Duration
	// lookedAt is when the gate was last asked, which it is only while those before it are open.
	lookedAt time.Time
	// lacking has the kinds of worker that the first wave has yet to reach.
	lacking [][]*group
}

// bakeGate must come after the user's gates.
func (r *roll) bakeGate(kind CanaryKind) *gate {
	wanted := r.Options.Bake.Duration
	if wanted == 0 || r.Operator.Bakes == nil {
		return &gate{ask: func(context.Context) (string, error) { return "", nil }}
	}
	b := &bake{roll: r, kind: kind, watched: r.Operator.Bakes.Baked(kind)}
	r.bake = b
	g := &gate{what: "the bake", timeout: r.readyTimeout(), meanwhile: b.firstWave, watchesAWS: true}
	g.fix = "`kops-safe-upgrade diagnose` says why a group lacks nodes."
	g.ask = func(context.Context) (string, error) {
		if !b.isDue() || !r.hasMoreToBegin() {
			return "", nil
		}
		isDraining := slices.ContainsFunc(r.groups, (*group).isDraining)
		b.lacking = b.kindsLacking()
		if isDraining || len(b.lacking) == 0 {
			g.closedSince = time.Time{}
		}
		if isDraining || len(b.lacking) > 0 {
			return "first, one node of each kind is replaced", nil
		}
		if b.watch() < wanted {
			return fmt.Sprintf("the first wave must run for %s with your gates open", wanted), nil
		}
		r.log.Info(fmt.Sprintf("The first wave has baked for %s.", wanted))
		return "", nil
	}
	return g
}

// isDue holds until the bake is over. The control plane's first wave is its first node, which needs no help.
func (b *bake) isDue() bool {
	return b.watched < b.Options.Bake.Duration && (!b.ofServers || b.hasReplaced(b.groups))
}

func (b *bake) hasReplaced(groups []*group) bool {
	return slices.ContainsFunc(groups, func(g *group) bool { return b.Operator.Bakes.HasReplaced(g.Name) })
}

// watch adds the time since the last look, unless another gate has been closed in between.
func (b *bake) watch() time.Duration {
	if since := time.Since(b.lookedAt); since < askGatesEvery {
		b.watched += since
	}
	b.lookedAt = time.Now()
	b.Operator.Bakes.SetBaked(b.kind, b.watched)
	return b.watched
}

func (r *roll) restartBake() {
	if b := r.bake; b != nil && b.isDue() && b.watched > 0 {
		b.watched, b.lookedAt = 0, time.Time{}
		r.Operator.Bakes.SetBaked(b.kind, 0)
		r.log.Info("The bake starts again when the gates open.")
	}
}

// kindsLacking has those that have lost no node yet, or whose new nodes run no real pod although their old ones do.
func (b *bake) kindsLacking() [][]*group {
	if b.ofServers || b.drift != nil || b.watched > 0 {
		return nil
	}
	return model.Where(b.groupsByImage(), func(kind []*group) bool {
		hasPods := func(stale bool) bool {
			return slices.ContainsFunc(kind, func(g *group) bool {
				return slices.ContainsFunc(g.running, func(m *instance) bool { return m.stale == stale && b.hasMovablePods(m) })
			})
		}
		return slices.ContainsFunc(kind, (*group).canGiveCanary) && (!b.hasReplaced(kind) || !hasPods(false) && hasPods(true) && !b.hasUnplacedPods())
	})
}

func (r *roll) hasMovablePods(m *instance) bool {
	for _, p := range r.index.podsOn[m.node] {
		if m.node != "" && p.Evictable() {
			return true
		}
	}
	return false
}

// hasUnplacedPods holds while a pod that was evicted has no successor. That may be the very fault that a bake is for.
func (r *roll) hasUnplacedPods() bool {
	for _, w := range r.index.workloads {
		if w.owed > 0 {
			return true
		}
	}
	return false
}

// firstWave replaces one node at a time of each kind that is lacking.
func (b *bake) firstWave(d *decision) {
	if len(b.lacking) == 0 {
		return
	}
	d.prepareGroups()
	for _, kind := range b.lacking {
		groups := model.Where(kind, (*group).canGiveCanary)
		if len(groups) == 0 || len(d.taint) > 0 || d.drains >= d.maxInFlight || slices.ContainsFunc(kind, (*group).isDraining) {
			continue
		}
		// The canary's own old node has its replacement already.
		g := groups[max(0, slices.IndexFunc(groups, func(g *group) bool { return d.capacity(g).detached > 0 }))]
		detachable := g.detachable()
		switch {
		case g.needsRead:
		case g.Surge == 0 || d.capacity(g).detached > 0 || len(detachable) == 0:
			d.drainNext(g)
		case !d.onlyDetached:
			d.detach = append(d.detach, detachable[d.pick(g, detachable, demand{})])
		}
	}
}
