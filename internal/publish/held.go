package publish

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// CanHoldGroups reports whether the second update can leave a group's configuration as it is. A filtered update of kops up to
// 1.36 would take the group from cluster-autoscaler, or delete its NodePool.
func (p *Publisher) CanHoldGroups() bool {
	return p.Options.Mode != state.Direct || !model.FilterLeaks(p.KopsVersion) || !p.Cluster.ManagedAutoscaler && !p.generatesNodePools()
}

func isHeld(group model.Group) bool { return group.Goal.Held }

func (p *Publisher) workersScope() model.Scope {
	scope := model.Scope{Phase: model.NodesPhase}
	if slices.ContainsFunc(p.Cluster.Groups, isHeld) {
		scope.Only = slices.DeleteFunc(slices.Clone(p.Cluster.Groups), isHeld)
	}
	return scope
}

// withoutHeld takes from the preview of a full update what it would do to the groups that are held.
func (p *Publisher) withoutHeld(changes model.Changes) model.Changes {
	held := model.Where(p.Cluster.Groups, isHeld)
	return slices.DeleteFunc(changes, func(change model.Change) bool {
		return change.Kind != model.Forbidden && slices.ContainsFunc(held, change.IsOf)
	})
}
