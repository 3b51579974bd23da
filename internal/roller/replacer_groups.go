package roller

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// groupReplacer is the engine's own way with workers and bastions: with a surge or in place, as each group's Limits say.
type groupReplacer struct {
	*fleet
	admission *admission
}

func newGroupReplacer(f *fleet) *groupReplacer {
	return &groupReplacer{fleet: f, admission: newAdmission(f)}
}

func (*groupReplacer) follow() error      { return nil }
func (*groupReplacer) publish()           {}
func (*groupReplacer) isBusy() bool       { return false }
func (s *groupReplacer) inTurn() []*group { return model.Where(s.groups, (*group).hasWork) }
func (s *groupReplacer) hasMore() bool    { return s.hasUndrained() }
func (s *groupReplacer) isDone() bool     { return !slices.ContainsFunc(s.groups, (*group).hasWork) }

// underWay names what a group lacks because a node has gone before its replacement came.
func (s *groupReplacer) underWay() string {
	for _, g := range model.Where(s.groups, (*group).isLaunching) {
		if g.capacity().arriving && g.isBelowStrength() {
			return g.capacity().lack()
		}
	}
	return ""
}

func (s *groupReplacer) begin(ctx context.Context, r *round) {
	s.beginIn(ctx, r, model.Where(s.groups, func(g *group) bool { return !g.byKops }))
}

func (s *groupReplacer) beginIn(ctx context.Context, r *round, groups []*group) {
	s.prepareGroups(ctx, r)
	groups = model.Where(groups, (*group).hasWork)
	// Every stale node is tainted before any is drained, or pods would move to nodes that are yet to go.
	if len(r.taint) == 0 {
		s.admission.admit(ctx, r, groups)
	}
	if s.failure == nil {
		surge(r, groups)
	}
}

func (s *groupReplacer) prepareGroups(ctx context.Context, r *round) {
	s.park()
	for _, g := range slices.DeleteFunc(s.inTurn(), (*group).isLeftToKops) {
		s.leaveBlocked(g)
		discardWarm(ctx, r, g)
		taintStale(r, g)
	}
	r.countAllowance()
}

// park keeps a node that was detached early, and that has a Job, from holding a place that others could use meanwhile.
func (s *groupReplacer) park() {
	for _, g := range s.groups {
		for _, m := range model.Where(g.stale, func(m *instance) bool { return m.isEarly }) {
			if m.drain != nil {
				continue
			}
			if parks := s.canWait(m); parks != m.isParked {
				m.isParked, g.counted, g.active = parks, nil, true
			}
		}
	}
}

func (s *groupReplacer) canWait(m *instance) bool {
	switch {
	case s.onlySurged:
		return false
	case !m.goesLast():
		return false
	case m.isHalfDrained():
		return false
	}
	// It waits only for as long as there is other work.
	return slices.ContainsFunc(model.Where(s.groups, (*group).canGiveCanary), func(g *group) bool { return slices.ContainsFunc(g.stale, goesEarly) })
}

func goesEarly(m *instance) bool { return !m.goesLast() }

// leaveBlocked leaves in service what cannot be replaced anyway: a node of a workload that has failed, one that would only
// wait for the same budget or workload as a node that has been set aside, and a group that kops is told not to roll.
func (s *groupReplacer) leaveBlocked(g *group) {
	if !g.RollingUpdate.Replaces() {
		s.setGroupAside(g, "its rollingUpdate.drainAndTerminate is false", "Replace its instances yourself.")
		return
	}
	if len(s.left.blockers)+len(s.left.failed) == 0 {
		return
	}
	maps.DeleteFunc(s.left.blockers, func(blocker workloads.Guard, _ bool) bool { return blocker.Room() > 0 })
	for _, m := range g.stale {
		if why := s.whyBlocked(m); why != "" {
			m.setAside()
			s.left.add(1, fmt.Sprintf("node %s was not drained, since %s", m, why), "")
		}
	}
}

func (s *groupReplacer) whyBlocked(m *instance) string {
	if m.isBeingDrained() {
		return ""
	}
	for _, p := range s.index.PodsOn(m.node()) {
		switch guard := s.index.HeldBy(p); {
		case p.Pinned():
		case s.left.hasFailed(p.Owner()):
			return "it runs " + p.Owner().String()
		// Its replacement has been paid for, so it gets its try.
		case m.isSurged():
		case s.left.blockers[guard]:
			return guard.Explain()
		}
	}
	return ""
}

// discardWarm empties a warm pool of stale instances, which would otherwise be the first replacements.
func discardWarm(ctx context.Context, r *round, g *group) {
	for _, m := range model.Where(g.stale, (*instance).isWarm) {
		if m.drain == nil {
			r.drains.discard(ctx, r, m)
		}
	}
}

func taintStale(r *round, g *group) {
	for _, m := range g.stale {
		switch node := m.node(); {
		case m.tainted:
		case node == nil:
		case node.Tainted || node.Cordoned:
			m.tainted = true
		default:
			r.taint = append(r.taint, m)
		}
	}
}
