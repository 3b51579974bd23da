package steps

import (
	"context"
	"sync"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Facts returns what checks and plans are made from. Nothing is looked up until it is asked for, and nothing is written.
// The caller sets Hops and Estimate once it knows the path.
func (u *Upgrade) Facts(ctx context.Context) checks.Facts {
	facts := checks.Facts{Cluster: u.Cluster, Options: u.Options, KopsVersion: u.KopsVersion}
	facts.LastKopsVersion = sync.OnceValues(func() (model.Version, error) { return u.Store.LastKopsVersion(ctx) })
	facts.Validation = sync.OnceValues(func() ([]model.Failure, error) { return u.Kops.Validate(ctx) })
	facts.Autoscalers = sync.OnceValues(func() ([]model.Autoscaler, error) { return u.Kube.Autoscalers(ctx) })
	facts.Pools = sync.OnceValues(func() ([]model.Pool, error) { return u.Kube.Pools(ctx) })
	facts.NodeClasses = sync.OnceValues(func() ([]model.NodeClass, error) { return u.Kube.NodeClasses(ctx) })
	facts.Groups = sync.OnceValues(func() ([]model.GroupView, error) { return u.observeGroups(ctx, u.Cluster.Groups) })
	facts.View = sync.OnceValues(func() (model.View, error) {
		groups, err := facts.Groups()
		if err != nil {
			return model.View{}, err
		}
		nodes, err := u.Kube.Nodes(ctx)
		return model.NewView(groups, nodes), err
	})
	facts.EtcdMembers = func() (quorum.Report, error) {
		view, err := facts.View()
		if err != nil {
			return quorum.Report{}, err
		}
		return quorum.Inspect(ctx, u.Kube, view, "")
	}
	facts.WantedAddons = sync.OnceValues(func() ([]model.Addon, error) { return u.Store.Addons(ctx) })
	facts.AppliedAddons = sync.OnceValues(func() ([]model.Addon, error) { return u.Kube.AppliedAddons(ctx) })
	facts.Inspected = u.Inspector.Look(ctx)

	foresee := checks.OncePer(func(stop model.Hop) (foresight, error) { return u.foresee(ctx, stop) })
	facts.Changes = func(stop model.Hop) (model.Changes, error) {
		seen, err := foresee(stop)
		return seen.changes, err
	}
	if u.Options.Mode == state.Terraform {
		renderAlone := facts.Future
		facts.Future = func(stop model.Hop) (inspect.Config, error) {
			if seen, _ := foresee(stop); seen.rendered {
				return seen.future, seen.renderErr
			}
			return renderAlone(stop)
		}
	}
	return facts
}

// foresight is the preview of one hop. Terraform plans from a render, which is kept so that kops need not make another.
type foresight struct {
	changes   model.Changes
	rendered  bool
	future    inspect.Config
	renderErr error
}

func (u *Upgrade) foresee(ctx context.Context, stop model.Hop) (seen foresight, err error) {
	previewing := Upgrade{Clients: u.Clients, Cluster: u.Cluster, KopsVersion: u.KopsVersion, Options: u.Options, Hops: u.Hops}
	previewing.Kops = keepingRender{Kops: u.Kops, inspector: u.Inspector.Kops, into: &seen}
	seen.changes, err = hop{&previewing, stop}.preview(ctx)
	return seen, err
}

// keepingRender reads a preview's files before terraform's stand-in directory is removed.
type keepingRender struct {
	Kops
	inspector checks.KopsInspector
	into      *foresight
}

func (k keepingRender) PreviewRender(ctx context.Context, version model.Version, dir string) error {
	err := k.Kops.PreviewRender(ctx, version, dir)
	if k.into.rendered, k.into.renderErr = true, err; err == nil {
		k.into.future, k.into.renderErr = k.inspector.ReadRender(ctx, version, dir)
	}
	return err
}

// preview lists what updating everything to the hop's version would change.
func (h hop) preview(ctx context.Context) (model.Changes, error) {
	if h.Options.Mode == state.Direct {
		return h.Kops.PreviewDryRun(ctx, h.Version)
	}
	if err := h.Layout.CheckOut(h.Cluster.Name); err != nil {
		return nil, err
	}
	if _, err := h.workersToHold(ctx); err != nil {
		return nil, err
	}
	if h.Options.Mode == state.External {
		return h.unappliedFiles(ctx)
	}
	return h.previewPlan(ctx)
}
