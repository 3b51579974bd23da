package steps

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// observeGroups reads groups from S3 and EC2. It works while the Kubernetes API is down.
func (c Clients) observeGroups(ctx context.Context, groups []model.Group) ([]model.GroupView, error) {
	scaling, err := c.Cloud.ScalingGroups(ctx, groups)
	if err != nil {
		return nil, err
	}
	views := make([]model.GroupView, len(groups))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, group := range groups {
		views[i].Group = group
		views[i].ScalingGroup, views[i].Exists = scaling[group.Name]
		if group.Karpenter {
			views[i].Exists = false
			reads.Go(func() error { return c.useBootScript(ctx, &views[i]) })
		}
		if group.Role != model.Bastion {
			reads.Go(func() (err error) {
				views[i].Config, err = c.Store.NodeConfig(ctx, group)
				return err
			})
		}
	}
	return views, reads.Wait()
}

// observe adds the Nodes. It reads them last, so that an instance which seems not to have joined really has not.
func (c Clients) observe(ctx context.Context, groups []model.Group) (model.View, error) {
	views, err := c.observeGroups(ctx, groups)
	if err != nil {
		return model.View{}, err
	}
	nodes, err := c.Kube.Nodes(ctx)
	return model.NewView(views, nodes), err
}

// groupsOf returns the groups whose configuration a phase publishes.
func (u *Upgrade) groupsOf(phase model.Phase) []model.Group {
	if phase == model.ControlPlanePhase {
		return u.Cluster.GroupsOf(model.ControlPlane, model.APIServer, model.Bastion)
	}
	return u.Cluster.Groups
}

// unpublished says what S3 and EC2 still lack of a phase, or returns "".
func (h hop) unpublished(ctx context.Context, phase model.Phase) (string, error) {
	groups, err := h.observeGroups(ctx, h.groupsOf(phase))
	if err != nil {
		return "", err
	}
	var missing []string
	for _, group := range groups {
		if reason := group.Unpublished(h.Version); reason != "" {
			missing = append(missing, reason)
		}
	}
	applied, err := h.Store.AppliedVersion(ctx)
	if applied != h.Version {
		missing = append(missing, "the completed spec is for Kubernetes "+applied.String())
	}
	return model.Brief(missing), err
}
