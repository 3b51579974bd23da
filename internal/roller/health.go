package roller

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// clusterFault is the part of kops's validation that concerns every group: the control plane's nodes, and the pods
// that the whole cluster depends on. It returns "" if they are well.
func (r *roll) clusterFault() string {
	var faults []string
	for name := range r.servers {
		if node := r.index.nodes[name]; !node.Ready {
			faults = append(faults, fmt.Sprintf("control-plane node %s is not Ready", name))
		}
	}
	if len(r.servers) < r.Servers {
		faults = append(faults, fmt.Sprintf("the control plane has %d of %d nodes", len(r.servers), r.Servers))
	}
	for _, p := range r.index.ailing {
		// What is pinned to a worker is that worker's concern: in a busy roll, one is always starting.
		if r.servers[p.Node] || !p.Pinned() && (p.Priority == live.ClusterCritical || p.Node == "") {
			faults = append(faults, fmt.Sprintf("critical pod %s is not ready", p.Name))
		}
	}
	slices.Sort(faults)
	return model.Brief(faults)
}

// machineFault says what keeps an instance from carrying its share of the group's pods, or returns "".
func (r *roll) machineFault(m *machine) string {
	node := r.index.byInstance[m.ID]
	switch {
	case node == nil:
		return m.ID + " has not joined"
	case !node.Ready:
		return "node " + node.Name + " is not Ready"
	case m.Phase == live.Launching:
		return m.ID + " is not yet in service in its Auto Scaling group"
	case m.stale || m.proven:
		return ""
	}
	fault := r.startupFault(node)
	m.proven = fault == ""
	return fault
}

// startupFault also misses a DaemonSet's pod that has yet to be created, as many are when a node first turns Ready.
func (r *roll) startupFault(node *live.Node) string {
	var faults []string
	running := map[live.Name]bool{}
	for _, p := range r.index.podsOn[node.Name] {
		if p.Owner.Kind == live.DaemonSet && p.Ready {
			running[p.Owner.Name] = true
		}
		if p.Priority != live.Ordinary && p.Pinned() && !p.Ready && !p.Finished {
			faults = append(faults, fmt.Sprintf("critical pod %s is not ready on %s", p.Name, node.Name))
		}
	}
	for name, daemon := range r.index.daemons {
		if !running[name] && !r.brokenDaemons[name] && daemon.RunsOn(node) {
			faults = append(faults, fmt.Sprintf("DaemonSet %s is not ready on %s", name, node.Name))
		}
	}
	if len(faults) == 0 {
		return ""
	}
	return slices.Min(faults)
}

// excuseBrokenDaemons finds the DaemonSets that were ready nowhere before the upgrade. A new node cannot do better.
func (r *roll) excuseBrokenDaemons() {
	for name := range r.index.daemons {
		if w := r.index.workloads[live.Owner{Kind: live.DaemonSet, Name: name}]; w != nil && w.ready == 0 && w.broken > 0 {
			r.brokenDaemons[name] = true
			r.Log.Warn(fmt.Sprintf("DaemonSet %s is ready on no node, so new nodes do not wait for it.", name))
		}
	}
}
