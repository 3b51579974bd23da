package publish

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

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
