package roller

import (
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// prepare works out what is stale and how each group may be rolled, when the Nodes are first known.
func (r *roll) prepare(ctx context.Context) error {
	views := make([]model.GroupView, len(r.groups))
	for i, g := range r.groups {
		views[i] = g.GroupView
	}
	nodes := make([]model.Node, 0, len(r.index.nodes))
	for _, node := range r.index.nodes {
		nodes = append(nodes, *node)
	}
	view := model.NewView(views, nodes)
	r.workersAhead = r.ofServers && view.HasWorkersAhead()

	for _, g := range r.groups {
		if err := r.prepareGroup(ctx, g, view); err != nil {
			return err
		}
	}
	recorded, earlier, err := r.Run.Baseline(r.index.shortWorkloads())
	if err != nil {
		return err
	}
	r.index.setBaseline(recorded, earlier)
	for _, g := range r.groups {
		r.emitCount(g.Name, r.selects(view, g.GroupView))
		r.update(g, g.ScalingGroup)
		g.startSize, g.needsRead = len(g.Members()), true
		r.total += len(g.stale)
		r.ignoreExistingFaults(g)
	}
	r.announce()
	// The groups may have been read long before the API answered.
	r.readAt = time.Now().Add(-refreshAtMost)
	_, err = r.refresh(ctx)
	return err
}

func (r *roll) prepareGroup(ctx context.Context, g *group, view model.View) (err error) {
	for _, outdated := range view.Outdated(g.GroupView) {
		g.instance(outdated.ID).outdated = true
	}
	stale := r.selects(view, g.GroupView)
	for _, each := range stale {
		g.instance(each.ID).stale = true
	}
	if len(stale) == 0 || g.strategy == byKarpenter {
		return nil
	}
	if !g.Bootable() {
		return fault.New(fault.Failed, "a replacement in %s could not boot: its launch template and its nodeupconfig do not match", g.Name)
	}
	// kops would choose which of several machines with etcd to drain, and we must terminate that very one.
	// In a rescue its validation fails, so that it would roll nothing.
	// In a rollback it would replace the old nodes too.
	if r.byKops() && !r.workersAhead && r.Kind != state.KindRollback && (!g.MayHoldEtcd() || len(g.Instances) == 1) {
		g.strategy = byKops
	}
	if g.Role == model.Worker && !g.Karpenter {
		if g.hooks, err = r.Cloud.TerminationHooks(ctx, g.Group); err != nil {
			return err
		}
	}
	parallel, err := r.parallel()
	if err == nil {
		g.Limits, err = LimitsFor(g.GroupView, len(g.hooks) > 0, parallel)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", g.Name, err)
	}
	return nil
}
