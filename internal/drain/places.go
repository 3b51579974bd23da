package drain

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// Places finds out, before a drain, whether each pod has a node that would take it.
type Places struct {
	Index   *workloads.Index
	Consent eviction.Consent
	// IsStaying tells the nodes that are not about to be drained themselves.
	IsStaying func(*model.Node) bool
	// Growable are the machines that an autoscaler may launch for a pod. Their zone is not ours to choose.
	Growable []placement.Machine

	// last has the node that last took a pod of each workload. It spares most searches.
	last map[model.Owner]string
}

// Lacking returns the obstacle of a node with a pod that has no place, or nil. replacement is what its group launches, if
// that comes only once the node has gone.
func (s *Places) Lacking(node *model.Node, replacement *placement.Machine) *Obstacle {
	for _, p := range s.Index.PodsOn(node).Sorted() {
		switch {
		case !s.needsPlace(node, p):
		case s.hasPlace(node, p):
		case !s.willHavePlace(node, p, replacement):
			fix := placement.Fix(p.Pod, s.Index.Volumes)
			if !slices.Contains(s.Consent.Skipped, placement.Check) {
				fix += " If something will provide a node, add --skip-check " + placement.Check + "."
			}
			return &Obstacle{Reason: fmt.Sprintf("no other node would take its pod %s", p), Fix: fix}
		}
	}
	return nil
}

func (s *Places) willHavePlace(from *model.Node, p *workloads.Pod, replacement *placement.Machine) bool {
	var coming []placement.Machine
	if replacement != nil {
		coming = append(coming, *replacement)
	}
	if !placement.IsZonal(p.Pod, s.Index.Volumes) {
		coming = append(coming, s.Growable...)
	}
	return slices.ContainsFunc(coming, func(machine placement.Machine) bool {
		return placement.Accepts(machine.Replacing(from.Labels), p.Pod, s.Index.Volumes)
	})
}

// needsPlace leaves out what ends with the node by the user's consent.
func (s *Places) needsPlace(node *model.Node, p *workloads.Pod) bool {
	switch {
	case p.Workload == nil:
		return false
	case p.Terminating():
		return false
	case s.Consent.Waives(placement.Check, p.Owner().String()):
		return false
	}
	return !slices.ContainsFunc(s.Index.Volumes.Of(p.Pod), func(volume *model.Volume) bool { return placement.IsOnDiskOf(node, volume) })
}

func (s *Places) hasPlace(from *model.Node, p *workloads.Pod) bool {
	takes := func(node *model.Node) bool {
		if node == from {
			return false
		}
		return s.Index.WouldTake(node, p) && s.IsStaying(node)
	}
	if takes(s.Index.Nodes[s.last[p.Owner()]]) {
		return true
	}
	for name, node := range s.Index.Nodes {
		if takes(node) {
			if s.last == nil {
				s.last = map[model.Owner]string{}
			}
			s.last[p.Owner()] = name
			return true
		}
	}
	return false
}
