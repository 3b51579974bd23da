package roller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// minSetAside is how many replacements may be left half done before a roll stops, unless more than that may be in flight.
const minSetAside = 3

// setAside is what could not be replaced. It is left running while the rest go on, and fails the run at the end.
type setAside struct {
	reasons, fixes []string
	// nodes counts them all, and halfDone those that are left detached or cordoned.
	nodes, halfDone int
	// blockers are the budgets and workloads that have kept a node from draining.
	blockers map[guard]bool
}

func (s *setAside) add(nodes int, reason, fix string) {
	s.nodes, s.reasons = s.nodes+nodes, append(s.reasons, reason)
	if fix != "" && !slices.Contains(s.fixes, fix) {
		s.fixes = append(s.fixes, fix)
	}
}

// report adds what was set aside to the error, if any, with which a roll has ended.
func (s *setAside) report(err error) error {
	if len(s.reasons) == 0 || fault.IsTransient(err) || errors.Is(err, context.Canceled) {
		return err
	}
	summary := model.Brief(s.reasons)
	if s.nodes > 0 {
		summary = fmt.Sprintf("%s could not be replaced (left running): %s", model.Count(s.nodes, "node"), summary)
	}
	if err != nil {
		return fault.New(fault.KindOf(err), "%w; %s", err, summary).WithFix("%s", cmp.Or(fault.FixOf(err), strings.Join(s.fixes, " ")))
	}
	return fault.New(fault.Failed, "%s", summary).WithFix("%s", strings.Join(s.fixes, " "))
}

// setNodeAside gives up a drain. A control plane cannot go on around one of its nodes.
func (r *roll) setNodeAside(m *instance, why, fix string, blockers ...guard) {
	m.abandonDrain()
	reason := fmt.Sprintf("node %s cannot be drained: %s", m, why)
	if r.ofServers {
		r.fail(fault.New(fault.Failed, "%s", reason).WithFix("%s", fix))
		return
	}
	if r.left.blockers == nil {
		r.left.blockers = map[guard]bool{}
	}
	for _, guard := range blockers {
		r.left.blockers[guard] = true
	}
	r.noteSetAside(1, 1, reason, fix)
}

func (r *roll) setGroupAside(g *group, why string) {
	const fix = "`kops-safe-upgrade diagnose` says why a group lacks nodes."
	if r.ofServers {
		r.fail(fault.New(fault.Failed, "%s", why).WithFix(fix))
		return
	}
	halfDone := 0
	if g.active && !r.capacity(g).stuck && !g.cannotLaunch() {
		halfDone = 1
	}
	g.isSetAside, g.active, g.waitsFor = true, false, ""
	r.noteSetAside(len(g.stale), halfDone, "the roll of "+g.Name+" has stopped: "+why, fix)
}

func (r *roll) noteSetAside(nodes, halfDone int, reason, fix string) {
	r.left.add(nodes, reason, fix)
	r.log.Warn("Set aside, while the rest go on: " + reason)
	r.left.halfDone += halfDone
	if bound := max(minSetAside, r.maxInFlight); r.left.halfDone >= bound && r.failure == nil {
		r.fail(fault.New(fault.Failed, "the limit of %d replacements left half done was reached, so the roll has stopped", bound))
	}
}

// leaveBlocked leaves in service what cannot be replaced anyway: a node that would only wait for the same budget or
// workload as one that has been set aside, and a group that kops is told not to roll.
func (d *decision) leaveBlocked(g *group) {
	if !g.RollingUpdate.Replaces() {
		d.setGroupAside(g, "its rollingUpdate.drainAndTerminate is false")
		return
	}
	if d.left == nil || len(d.left.blockers) == 0 {
		return
	}
	maps.DeleteFunc(d.left.blockers, func(blocker guard, _ bool) bool { return blocker.room() > 0 })
	for _, m := range g.stale {
		if m.drain != nil || m.isDetached() || d.isHalfDrained(m) {
			continue
		}
		for _, p := range d.index.podsOn[m.node] {
			if guard := d.index.heldBy(p); d.left.blockers[guard] && !m.isSetAside {
				m.abandonDrain()
				d.left.add(1, fmt.Sprintf("node %s was not drained, since %s", m, guard.explain()), "")
			}
		}
	}
}
