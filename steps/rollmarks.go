package steps

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// marks takes a roll's taints and cordons off nodes.
type marks struct {
	Clients
	groups []model.Group
}

func (u *Upgrade) marks() marks { return marks{u.Clients, u.Cluster.KubeletGroups()} }

// clearAll removes what an unfinished roll left on nodes that are going to stay. An operator's own cordon stays.
func (m marks) clearAll(ctx context.Context, s *orchestrator.Session) error {
	view, err := m.View(ctx, m.groups)
	if err != nil {
		return err
	}
	return m.clear(ctx, s, view, hasRollMarks)
}

func hasRollMarks(node model.Node) bool { return node.Tainted || node.Draining || node.Repels != "" }

func (m marks) clear(ctx context.Context, s *orchestrator.Session, view model.View, selects func(model.Node) bool) error {
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			if node, _ := view.NodeOf(instance); selects(node) {
				err := s.Change(ctx, "Removing the taints and cordons of an unfinished roll from "+node.Name, smallChangeTimeout, func(ctx context.Context) error {
					if node.Draining {
						if err := roller.Reregister(ctx, m.Roller.Cloud, s.Log(), group.LoadBalancers, instance.ID); err != nil {
							return err
						}
					}
					return m.Kube.ClearRollMarks(ctx, node.Name, node.Draining)
				})
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// openNodes lets pods onto the nodes that were closed for a moment, to send a workload back to the old ones.
func (m marks) openNodes(ctx context.Context, s *orchestrator.Session) error {
	if len(s.Run().Losses) == 0 {
		return nil
	}
	nodes, err := m.Kube.Nodes(ctx)
	if err != nil {
		return err
	}
	for _, node := range model.Where(nodes, func(node model.Node) bool { return node.Repels == corev1.TaintEffectNoSchedule }) {
		err := s.Change(ctx, "Opening "+node.Name+" to pods again", smallChangeTimeout, func(ctx context.Context) error {
			return m.Roller.Kube.Repel(ctx, node.Name, "")
		})
		if err != nil {
			return err
		}
	}
	return nil
}
