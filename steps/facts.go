package steps

import (
	"context"
	"sync"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
)

// Facts returns what checks and plans are made from. Nothing is looked up until it is asked for, and nothing is written.
// The caller sets Hops and Estimate once it knows the path.
func (u *Upgrade) Facts(ctx context.Context) checks.Facts {
	facts := checks.Facts{Scope: u.CheckScope(), Cluster: u.Cluster, Options: u.Options, KopsVersion: u.KopsVersion, PausesAutoscalers: u.Freezes()}
	facts.Approvals, facts.SkippedNow = u.Approvals(), u.Given.SkipChecks
	facts.LastKopsVersion = sync.OnceValues(func() (model.Version, error) { return u.Store.LastKopsVersion(ctx) })
	facts.Validation = sync.OnceValues(func() ([]model.Failure, error) { return u.Kops.Validate(ctx) })
	facts.Autoscalers = sync.OnceValues(func() ([]model.Autoscaler, error) { return u.Kube.Autoscalers(ctx) })
	facts.Pools = sync.OnceValues(func() ([]model.Pool, error) { return u.Kube.Pools(ctx) })
	facts.NodeClasses = sync.OnceValues(func() ([]model.NodeClass, error) { return u.Kube.NodeClasses(ctx) })
	facts.Groups = sync.OnceValues(func() ([]model.GroupView, error) { return u.reader().Groups(ctx, u.Cluster.Groups) })
	facts.From, facts.IsOnlyServerDown = u.From, sync.OnceValue(func() bool { return facts.TakesServersBack && u.IsOnlyServerDown(ctx) })
	facts.View = sync.OnceValues(func() (model.View, error) {
		groups, err := facts.Groups()
		if err != nil {
			return model.View{}, err
		}
		if facts.IsOnlyServerDown() {
			return model.NewView(groups, nil), nil
		}
		nodes, err := u.Kube.Nodes(ctx)
		return model.NewView(groups, nodes), err
	})
	facts.FreshView = func() (model.View, error) { return u.reader().View(ctx, u.Cluster.Groups) }
	facts.EtcdMembers = func() (quorum.Report, error) {
		view, err := facts.View()
		if err != nil {
			return quorum.Report{}, err
		}
		return quorum.Inspect(ctx, u.Kube, view, "")
	}
	facts.WantedAddons = sync.OnceValues(func() ([]model.Addon, error) { return u.Store.Addons(ctx) })
	facts.AppliedAddons = sync.OnceValues(func() ([]model.Addon, error) { return u.Kube.AppliedAddons(ctx) })
	facts.Gates = func() model.GateAnswers { return model.AskGates(ctx, u.Gates) }
	facts.Inspected = u.Inspector.Look(ctx)

	previewOf := checks.OncePer(func(stop model.Hop) (preview, error) { return hop{u, stop}.preview(ctx) })
	facts.Changes = func(stop model.Hop) (model.Changes, error) {
		seen, err := previewOf(stop)
		return seen.changes, err
	}
	if u.Publishing().RunsTerraform {
		renderAlone := facts.Future
		facts.Future = func(stop model.Hop) (inspect.Config, error) {
			if seen, _ := previewOf(stop); seen.rendered {
				return seen.future, seen.renderErr
			}
			return renderAlone(stop)
		}
	}
	return facts
}

// preview is that of one hop. Terraform plans from a render, which is kept so that kops need not make another.
type preview struct {
	changes   model.Changes
	rendered  bool
	future    inspect.Config
	renderErr error
}

func (h hop) preview(ctx context.Context) (seen preview, err error) {
	// The files must be read before terraform's stand-in directory is removed.
	seen.changes, err = h.publisher().Mode().Preview(ctx, func(dir string, err error) {
		seen.rendered, seen.renderErr = true, err
		if err == nil {
			seen.future, seen.renderErr = h.Inspector.Kops.ReadRender(ctx, h.Version, dir)
		}
	})
	return seen, err
}
