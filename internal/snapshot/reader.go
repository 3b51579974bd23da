package snapshot

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Store reads what kops has published for a group.
type Store interface {
	NodeConfig(ctx context.Context, group model.Group) (model.NodeConfig, error)
	BootScript(ctx context.Context, group model.Group) ([]byte, error)
}

// Reader joins groups, read live from S3 and EC2, with Nodes.
type Reader struct {
	Store Store
	Cloud model.FleetReader
	// Nodes is the API server's, or a Snapshot's.
	Nodes func(context.Context) ([]model.Node, error)
}

// Groups works while the Kubernetes API is down.
func (r Reader) Groups(ctx context.Context, groups []model.Group) ([]model.GroupView, error) {
	scaling, err := r.Cloud.ScalingGroups(ctx, groups)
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
			reads.Go(func() error { return r.useBootScript(ctx, &views[i]) })
		}
		if group.Role != model.Bastion {
			reads.Go(func() (err error) {
				views[i].Config, err = r.Store.NodeConfig(ctx, group)
				return err
			})
		}
	}
	return views, reads.Wait()
}

// useBootScript describes a group of Karpenter's by the script that kops publishes for it, if it has no launch template.
func (r Reader) useBootScript(ctx context.Context, group *model.GroupView) error {
	script, err := r.Store.BootScript(ctx, group.Group)
	if script != nil {
		group.Template = model.NewTemplate("", script)
		for i := range group.Instances {
			group.Instances[i].Revision = ""
		}
	}
	return err
}

// View reads the Nodes last, so that an instance which seems not to have joined really has not.
func (r Reader) View(ctx context.Context, groups []model.Group) (model.View, error) {
	views, err := r.Groups(ctx, groups)
	if err != nil {
		return model.View{}, err
	}
	nodes, err := r.Nodes(ctx)
	return model.NewView(views, nodes), err
}

// WithNodes returns a Reader that takes its Nodes from elsewhere.
func (r Reader) WithNodes(nodes func(context.Context) ([]model.Node, error)) Reader {
	r.Nodes = nodes
	return r
}
