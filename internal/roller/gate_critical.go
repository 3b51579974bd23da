package roller

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// criticalPodsGate is the part of kops's validation that concerns every group: the pods that the whole cluster depends on.
func (r *roll) criticalPodsGate() *gate {
	ask := func(context.Context) (string, error) {
		var faults []string
		for _, p := range r.index.unreadyCritical {
			if r.blocksTheRoll(p) && !slices.Contains(r.Waived, p.Owner().String()) {
				faults = append(faults, fmt.Sprintf("critical pod %s is not ready", p))
			}
		}
		slices.Sort(faults)
		return model.Brief(faults), nil
	}
	// A critical pod may be waiting for the replacement of a node that is half drained.
	return &gate{what: "a healthy cluster", timeout: r.readyTimeout(), ask: ask, meanwhile: (*decision).resumeDrains}
}

func (r *roll) blocksTheRoll(p *pod) bool {
	node := r.index.nodes[p.Node]
	switch {
	case node != nil && node.ServesAPI:
		return true
	// What is pinned to a worker is that worker's concern: in a busy roll, one is always starting.
	case r.workersAhead || p.Pinned():
		return false
	// A rollback is the cure for what does not work on the new workers.
	case r.Kind == state.KindRollback:
		return false
	case p.Node == "":
		return true
	}
	// Replacing a node that is down is what cures its pods.
	return !p.NodeCritical && node != nil && node.Ready
}
