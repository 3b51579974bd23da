package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// clearRollMarks removes what an unfinished roll left on nodes that are going to stay. An operator's own cordon stays.
func (u *Upgrade) clearRollMarks(ctx context.Context, s *orchestrator.Session) error {
	view, err := u.reader().View(ctx, u.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	return u.clearMarksOf(ctx, s, view, func(node model.Node) bool { return node.Tainted || node.Draining })
}

func (u *Upgrade) clearMarksOf(ctx context.Context, s *orchestrator.Session, view model.View, selects func(model.Node) bool) error {
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			if node, _ := view.NodeOf(instance); selects(node) {
				err := s.Change(ctx, "Removing the taints and cordons of an unfinished roll from "+node.Name, smallChangeTimeout, func(ctx context.Context) error {
					return u.Kube.ClearRollMarks(ctx, node.Name, node.Draining)
				})
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}
