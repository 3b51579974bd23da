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
		if !running[name] && !r.brokenDaemons[groupDaemon{r.groupOf[node.InstanceID], name}] && daemon.RunsOn(node) {
			faults = append(faults, fmt.Sprintf("DaemonSet %s is not ready on %s", name, node.Name))
		}
	}
	if len(faults) == 0 {
		return ""
	}
	return slices.Min(faults)
}

type groupDaemon struct {
	group  *group
	daemon live.Name
}

// excuseBrokenDaemons finds the DaemonSets that were ready on none of a group's old nodes before the upgrade.
// A new node cannot be expected to do better.
func (r *roll) excuseBrokenDaemons() {
	for _, g := range r.groups {
		ready, broken := map[live.Name]bool{}, map[live.Name]bool{}
		for _, m := range g.stale {
			if node := r.index.byInstance[m.ID]; node != nil {
				for _, p := range r.index.podsOn[node.Name] {
					if name := p.Owner.Name; p.Owner.Kind == live.DaemonSet {
						ready[name], broken[name] = ready[name] || p.Ready, broken[name] || p.Created.Before(r.Since)
					}
				}
			}
		}
		for name := range ready {
			if broken[name] && !ready[name] {
				r.brokenDaemons[groupDaemon{g, name}] = true
				r.Log.Warn(fmt.Sprintf("DaemonSet %s is ready on no old node of %s, so new nodes there do not wait for it.", name, g.Name))
			}
		}
	}
}
