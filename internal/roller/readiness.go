package roller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// startupTime is how long a Ready node is given for its start-up taints and for DaemonSets that are not critical.
// kops waits for neither, so they must not stop a roll whose canaries have passed.
const startupTime = 5 * time.Minute

// unready says what keeps an instance from carrying its share of the group's work, or returns "".
func (r *roll) unready(m *instance) string {
	g, node := m.group, r.nodeOf(m)
	switch {
	case g.Role == model.Bastion:
	case node == nil && m.keptBecause != "":
		return fmt.Sprintf("%s of %s has no Node, and is kept because %s", m.ID, g.Name, m.keptBecause)
	case node == nil:
		return fmt.Sprintf("%s of %s has no Node", m.ID, g.Name)
	case !node.Ready:
		return fmt.Sprintf("node %s is not Ready", m)
	case g.Role.ServesAPI():
		if faults := g.StaticPodFaults(node, r.index.staticPodsOn(node)); len(faults) > 0 {
			return faults[0]
		}
	}
	switch {
	case m.State == model.Pending:
		g.pollsAWS = true
		return m.ID + " is not yet in service in its Auto Scaling group"
	case m.stale:
		return ""
	case !m.registered:
		g.pollsAWS = true
		return m.ID + " is still being registered with its load balancers"
	case m.started || node == nil:
		return ""
	}
	fault := r.criticalPodFault(node)
	if time.Since(node.Since) < startupTime {
		fault = cmp.Or(fault, r.startupFault(node, g.oldFaults))
	}
	m.started = fault == ""
	return fault
}

// mayYetJoin holds for an instance that may be about to get a Node, and then pods.
func (r *roll) mayYetJoin(m *instance) bool {
	return m.node == "" && m.group.Role != model.Bastion && time.Since(m.LaunchedAt) < r.readyTimeout()
}

func (r *roll) criticalPodFault(node *model.Node) string {
	var faults []string
	for _, p := range r.index.podsOn[node.Name] {
		if p.Critical && p.Pinned() && !p.Ready && !p.Terminating() {
			faults = append(faults, fmt.Sprintf("critical pod %s is not ready on %s", p, node.Name))
		}
	}
	return first(faults)
}

// startupFault also misses a DaemonSet's pod that has yet to be created, as many are when a node first turns Ready.
func (r *roll) startupFault(node *model.Node, excused oldFaults) string {
	faults := r.index.daemonSetFaults(node)
	maps.DeleteFunc(faults, func(set, _ string) bool { return excused.daemonSets[set] })
	if len(faults) == 0 && node.StartupTaint != "" && node.StartupTaint != excused.taint {
		return fmt.Sprintf("node %s still has the taint %s", node.Name, node.StartupTaint)
	}
	return first(slices.Collect(maps.Values(faults)))
}

func first(faults []string) string {
	if len(faults) == 0 {
		return ""
	}
	return slices.Min(faults)
}

// oldFaults are those that every healthy old node of a kind has too. A new node cannot be expected to do better.
type oldFaults struct {
	daemonSets map[string]bool
	taint      string
}

func (x *index) faultsSharedBy(old []*model.Node) oldFaults {
	shared, works := oldFaults{daemonSets: map[string]bool{}}, map[string]bool{}
	for i, node := range model.Where(old, func(node *model.Node) bool { return node != nil && node.Ready }) {
		if i == 0 {
			shared.taint = node.StartupTaint
		} else if shared.taint != node.StartupTaint {
			shared.taint = ""
		}
		for set := range x.daemonSetFaults(node) {
			shared.daemonSets[set] = true
		}
		for _, p := range x.podsOn[node.Name] {
			if p.Controller == model.KindDaemonSet && p.Ready {
				works[p.Owner().Ref.String()] = true
			}
		}
	}
	maps.DeleteFunc(shared.daemonSets, func(set string, _ bool) bool { return works[set] })
	return shared
}

func (r *roll) ignoreExistingFaults(g *group) {
	var old []*model.Node
	for _, m := range g.stale {
		old = append(old, r.nodeOf(m))
	}
	g.oldFaults = r.index.faultsSharedBy(old)
	for _, set := range slices.Sorted(maps.Keys(g.daemonSets)) {
		r.log.Warn(fmt.Sprintf("DaemonSet %s is ready on no old node of %s, so new nodes there do not wait for it.", set, g.Name))
	}
}
