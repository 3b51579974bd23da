package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// bakeState says how far the first wave is.
type bakeState int

const (
	// noBake is for a roll that has no first wave, or has yet to begin one that needs no help.
	noBake bakeState = iota
	waveLacking
	waveDone
)

// bake holds a roll after its first wave, for the user to see real pods on new nodes.
type bake struct {
	*fleet
	wave    firstWave
	hasMore func() bool
	watched time.Duration
	// lookedAt is when time was last added, which it is only while the gates before this one are open.
	lookedAt time.Time
}

func (b *bake) state() bakeState {
	if b.watched >= b.Options.Bake.Duration {
		return noBake
	}
	state := b.wave.bakeState(b.Operator.Bakes)
	if state == waveLacking && b.watched > 0 {
		return waveDone
	}
	return state
}

func (b *bake) ask(context.Context) answer {
	state := b.state()
	switch {
	case state == noBake:
		return answer{}
	// Only the control plane's bake is owed to what comes after the roll.
	case !b.ofServers && !b.hasMore():
		return answer{}
	case b.isDraining():
		return answer{wait: "first, one node of each kind is replaced", isMoving: true}
	case state == waveLacking:
		return answer{wait: "first, one node of each kind is replaced"}
	}
	return answer{wait: fmt.Sprintf("the first wave must run for %s with your gates open", b.Options.Bake.Duration), isMoving: true}
}

func (b *bake) meanwhile(ctx context.Context, r *round) {
	if b.state() == waveLacking {
		b.wave.beginBake(ctx, r)
		return
	}
	if b.isDraining() {
		return
	}
	// Time counts only if no other gate has been closed in between.
	if since := time.Since(b.lookedAt); since < askGatesEvery {
		b.watched += since
	}
	b.lookedAt = time.Now()
	b.Operator.Bakes.SetBaked(b.wave.kind(), b.watched)
	if wanted := b.Options.Bake.Duration; b.watched >= wanted {
		b.log.Info(fmt.Sprintf("The first wave has baked for %s.", wanted))
	}
}

// isDue is false where none has been asked for.
func (b *bake) isDue() bool { return b != nil && b.state() != noBake }

// restart is for a gate of the user's that has closed.
func (b *bake) restart() {
	if !b.isDue() {
		return
	}
	if b.watched > 0 {
		b.watched, b.lookedAt = 0, time.Time{}
		b.Operator.Bakes.SetBaked(b.wave.kind(), 0)
		b.log.Info("The bake starts again when the gates open.")
	}
}

func hasReplaced(bakes Bakes, groups []*group) bool {
	return slices.ContainsFunc(groups, func(g *group) bool { return bakes.HasReplaced(g.Name) })
}

func (s *groupReplacer) bakeState(bakes Bakes) bakeState {
	switch {
	case !s.hasFirstWave():
		return noBake
	case len(s.kindsLacking(bakes)) > 0:
		return waveLacking
	}
	return waveDone
}

// kindsLacking has those that have lost no node yet, or whose new nodes run no real pod although their old ones do.
func (s *groupReplacer) kindsLacking(bakes Bakes) [][]*group {
	return model.Where(byKind(s.groups), func(kind []*group) bool {
		if !slices.ContainsFunc(kind, (*group).canGiveCanary) {
			return false
		}
		if !hasReplaced(bakes, kind) {
			return true
		}
		return runsPodsOnlyOnOld(kind)
	})
}

func runsPodsOnlyOnOld(groups []*group) (onOld bool) {
	for _, g := range groups {
		for _, m := range model.Where(g.running, hasAnyPod) {
			if !m.stale {
				return false
			}
			onOld = true
		}
	}
	return onOld
}

func hasAnyPod(m *instance) bool { return m.hasPod(func(*workloads.Pod) bool { return true }) }

// beginBake replaces one node at a time of each kind that is lacking.
func (s *groupReplacer) beginBake(ctx context.Context, r *round) {
	s.prepareGroups(ctx, r)
	if len(r.taint) > 0 {
		return
	}
	for _, kind := range s.kindsLacking(s.Operator.Bakes) {
		if r.draining >= s.allowance {
			return
		}
		if slices.ContainsFunc(kind, (*group).isDraining) {
			continue
		}
		// The canary's own old node has its replacement already.
		groups := model.Where(kind, (*group).canGiveCanary)
		g := groups[max(0, slices.IndexFunc(groups, func(g *group) bool { return g.capacity().surged > 0 }))]
		switch {
		case g.needsRead:
		case needsFirstSurge(g):
			surgeOne(r, g)
		default:
			s.admission.drainNext(ctx, r, g)
		}
	}
}

func needsFirstSurge(g *group) bool {
	switch {
	case g.Surge == 0:
		return false
	case g.capacity().surged > 0:
		return false
	}
	return len(g.surgeable()) > 0
}
