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
		if !s.needsPlace(node, p) {
			continue
		}
		if s.hasPlace(node, p) {
			continue
		}
		suits := func(machine placement.Machine) bool {
			return placement.Accepts(machine.Replacing(node.Labels), p.Pod, s.Index.Volumes)
		}
		if replacement != nil && suits(*replacement) {
			continue
		}
		if !placement.IsZonal(p.Pod, s.Index.Volumes) && slices.ContainsFunc(s.Growable, suits) {
			continue
		}
		fix := placement.Fix(p.Pod, s.Index.Volumes)
		if !slices.Contains(s.Consent.Skipped, placement.Check) {
			fix += " If something will provide a node, add --skip-check " + placement.Check + "."
		}
		return &Obstacle{Reason: fmt.Sprintf("no other node would take its pod %s", p), Fix: fix}
	}
	return nil
}

// needsPlace leaves out what ends with the node by the user's consent.
func (s *Places) needsPlace(node *model.Node, p *workloads.Pod) bool {
	if p.Workload == nil || p.Terminating() {
		return false
	}
	if s.Consent.Waives(placement.Check, p.Owner().String()) {
		return false
	}
	return !slices.ContainsFunc(s.Index.Volumes.Of(p.Pod), func(volume *model.Volume) bool { return placement.IsOnDiskOf(node, volume) })
}

func (s *Places) hasPlace(from *model.Node, p *workloads.Pod) bool {
	takes := func(node *model.Node) bool {
		if node == from || !workloads.TakesPods(node) {
			return false
		}
		return s.IsStaying(node) && placement.Accepts(node, p.Pod, s.Index.Volumes)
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
