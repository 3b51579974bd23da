package roller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// startupTime is how long a Ready node is given for its start-up taints and for DaemonSets that are not critical.
// kops waits for neither, so they must not stop a roll once they have worked on one new node of the group.
const startupTime = 5 * time.Minute

func hasHadTimeToStart(node *model.Node) bool { return time.Since(node.Since) > startupTime }

// unready says what keeps an instance from carrying its share of the group's work, or returns "".
func (m *instance) unready() string {
	if fault := m.nodeFault(); fault != "" {
		return fault
	}
	g, node := m.group, m.node()
	switch {
	case m.State == model.Pending:
		g.pollsAWS = true
		return m.ID + " is not yet in service in its Auto Scaling group"
	case m.stale:
		return ""
	case !m.registered && g.onTrial != m:
		g.pollsAWS = true
		return m.ID + " is not yet a healthy target of its load balancers"
	case m.started:
		return ""
	// A bastion never has one.
	case node == nil:
		return ""
	}
	fault := m.criticalPodFault()
	if time.Since(node.Since) < startupTime {
		fault = cmp.Or(fault, startupFault(m.fleet.index, node, g.oldFaults))
	} else if !g.hasStartedOne {
		fault = cmp.Or(fault, m.daemonPodFault())
	}
	if m.started = fault == ""; m.started {
		g.hasStartedOne = true
	}
	return fault
}

// daemonPodFault names a DaemonSet whose pod is on the node, and does not work there. The canary may have been another
// group's, which does not run it.
func (m *instance) daemonPodFault() string {
	var faults []string
	for pod := range m.fleet.index.StatesOn(m.node()) {
		switch set := pod.Owner().Ref.String(); {
		case pod.Controller != model.KindDaemonSet:
		case pod.Ready:
		// It works on no old node either.
		case m.group.daemonSets[set]:
		case !isExcused(pod, m.fleet.Waived):
			faults = append(faults, fmt.Sprintf("DaemonSet %s has no Ready pod on %s: %s", set, m.nodeName, pod.Trouble()))
		}
	}
	return first(faults)
}

func (m *instance) nodeFault() string {
	switch g, node := m.group, m.node(); {
	case g.Role == model.Bastion:
	case node == nil:
		if m.keptBecause != "" {
			return fmt.Sprintf("%s of %s has no Node, and is kept because %s", m.ID, g.Name, m.keptBecause)
		}
		return fmt.Sprintf("%s of %s has no Node", m.ID, g.Name)
	case !node.Ready:
		return fmt.Sprintf("node %s is not Ready", m)
	case g.Role.ServesAPI():
		var static []model.Pod
		for pod := range m.fleet.index.StatesOn(node) {
			if pod.Static {
				static = append(static, *pod)
			}
		}
		if faults := g.StaticPodFaults(node, static); len(faults) > 0 {
			return faults[0]
		}
	}
	return ""
}

func (m *instance) criticalPodFault() string {
	var faults []string
	for uid, p := range m.fleet.index.PodsOn(m.node()) {
		switch {
		case m.fleet.index.UnreadyCritical[uid] == nil:
		// One that could run elsewhere is the whole cluster's concern.
		case !p.Pinned():
		case !isExcused(p.Pod, m.fleet.Waived):
			faults = append(faults, fmt.Sprintf("critical pod %s is not ready on %s", p, m.nodeName))
		}
	}
	return first(faults)
}

// isExcused holds for a critical pod that says nothing of whether a roll may go on. kops-channels is not ready while any
// addon is not, and the steps wait for those by name.
func isExcused(pod *model.Pod, waived []string) bool {
	if pod.Static && pod.Workload == "kops-channels" {
		return true
	}
	return slices.Contains(waived, pod.Owner().String())
}

// startupFault also misses a DaemonSet's pod that has yet to be created, as many are when a node first turns Ready.
func startupFault(index *workloads.Index, node *model.Node, excused oldFaults) string {
	faults := daemonSetFaults(index, node)
	maps.DeleteFunc(faults, func(set, _ string) bool { return excused.daemonSets[set] })
	if len(faults) > 0 {
		return first(slices.Collect(maps.Values(faults)))
	}
	switch node.StartupTaint {
	case "", excused.taint:
		return ""
	}
	return fmt.Sprintf("node %s still has the taint %s", node.Name, node.StartupTaint)
}

func canaryFault(index *workloads.Index, node *model.Node, excused oldFaults) string {
	if !node.Ready {
		return "node " + node.Name + " is not Ready"
	}
	return startupFault(index, node, excused)
}

func daemonSetFaults(index *workloads.Index, node *model.Node) map[string]string {
	return model.DaemonSetFaults(node, maps.Values(index.DaemonSets), index.StatesOn(node))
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

func faultsSharedBy(index *workloads.Index, old []*model.Node) oldFaults {
	shared, works := oldFaults{daemonSets: map[string]bool{}}, map[string]bool{}
	for i, node := range model.Where(old, (*model.Node).IsReady) {
		if i == 0 {
			shared.taint = node.StartupTaint
		} else if shared.taint != node.StartupTaint {
			shared.taint = ""
		}
		for set := range daemonSetFaults(index, node) {
			shared.daemonSets[set] = true
		}
		for pod := range index.StatesOn(node) {
			if pod.Controller == model.KindDaemonSet && pod.Ready {
				works[pod.Owner().Ref.String()] = true
			}
		}
	}
	maps.DeleteFunc(shared.daemonSets, func(set string, _ bool) bool { return works[set] })
	return shared
}

func (g *group) ignoreExistingFaults() {
	g.oldFaults = faultsSharedBy(g.fleet.index, each(g.stale, (*instance).node))
	for _, set := range slices.Sorted(maps.Keys(g.daemonSets)) {
		g.fleet.log.Warn(fmt.Sprintf("DaemonSet %s is ready on no old node of %s, so new nodes there do not wait for it.", set, g.Name))
	}
}
