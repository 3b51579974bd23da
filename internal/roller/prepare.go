package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// prepare works out what is stale and how each group may be rolled, when the Nodes are first known.
func (f *fleet) prepare(ctx context.Context) error {
	nodes := make([]model.Node, 0, len(f.index.Nodes))
	for _, node := range f.index.Nodes {
		nodes = append(nodes, *node)
	}
	view := model.NewView(each(f.groups, func(g *group) model.GroupView { return g.GroupView }), nodes)
	if f.ofServers {
		f.workersAhead = view.HasWorkersAhead()
	}
	for _, g := range f.groups {
		if err := g.prepare(ctx, view); err != nil {
			return err
		}
	}
	f.total = 0
	for _, g := range f.groups {
		f.emitCount(g.Name, f.selects(view, g.GroupView))
		g.update(g.ScalingGroup)
		g.startSize, g.needsRead = len(g.Members()), true
		f.total += len(g.stale)
		g.ignoreExistingFaults()
	}
	f.adoptGrowth()
	// The groups may have been read long before the API answered.
	f.readAt = time.Now().Add(-refreshAtMost)
	if _, err := f.refresh(ctx, false); err != nil {
		return err
	}
	return f.openBooks()
}

func (g *group) prepare(ctx context.Context, view model.View) (err error) {
	f := g.fleet
	for _, outdated := range view.Outdated(g.GroupView) {
		g.instance(outdated.ID).outdated = true
	}
	stale := f.selects(view, g.GroupView)
	for _, each := range stale {
		g.instance(each.ID).stale = true
	}
	if len(stale) == 0 {
		return nil
	}
	switch f.by {
	case byKarpenter, byNobody:
		return nil
	}
	if !g.Bootable() {
		return fault.New(fault.Failed, "a replacement in %s could not boot: its launch template and its nodeupconfig do not match", g.Name)
	}
	if !g.Karpenter {
		if g.hooks, err = f.Cloud.TerminationHooks(ctx, g.Group); err != nil {
			return err
		}
	}
	g.byKops = g.suitsKops()
	parallel, err := f.parallel()
	if err == nil {
		g.Limits, err = LimitsFor(g.GroupView, len(g.hooks) > 0, parallel)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", g.Name, err)
	}
	return nil
}

// suitsKops holds if the user has left the rolls to kops, except for a group that the engine rolls all the same.
func (g *group) suitsKops() bool {
	switch f := g.fleet; {
	case !f.byKops():
		return false
	// In a rescue its validation fails, so that it would roll nothing.
	case f.workersAhead, slices.ContainsFunc(g.Instances, f.isRejectedServer):
		return false
	// It cannot see that a machine's etcd is outdated.
	case slices.ContainsFunc(g.Instances, g.BootedOtherEtcd):
		return false
	// In a rollback it would replace the old nodes too.
	case f.OutdatedAreBad:
		return false
	// It would not make the group smaller again.
	case slices.ContainsFunc(f.Sizes.Grown(), func(growth state.Growth) bool { return growth.Group == g.Name }):
		return false
	// It would choose which of several machines with etcd to drain, and we must terminate that very one.
	case g.MayHoldEtcd():
		return len(g.Instances) <= 1
	}
	// It ends machines through EC2, and so past a lifecycle hook.
	return len(g.hooks) == 0
}

// adoptGrowth takes up the instances for which an earlier process has made their group larger.
func (f *fleet) adoptGrowth() {
	for _, growth := range f.Sizes.Grown() {
		switch m := f.instances[growth.Instance]; {
		case m == nil:
		case !m.IsMember():
		// The record comes before the change, which may never have been made.
		case m.group.Desired > growth.Desired:
			m.group.extra = m
			m.group.sort()
		}
	}
}

func (f *fleet) openBooks() error {
	ledger := f.index.Ledger
	earlier := workloads.Earlier{Short: ledger.Short(), Losses: f.Run.Losses(), OnlyCount: f.workersAhead}
	if f.insistsOn != nil {
		earlier.Losses = f.insistsOn
	}
	hasBegun := false
	if f.by != byNobody {
		var err error
		if earlier.Short, hasBegun, err = f.Run.Baseline(earlier.Short); err != nil {
			return err
		}
	}
	if hasBegun {
		earlier.Unrecorded = unrecordedDrains(f.instances, earlier.Losses)
	}
	ledger.Restore(earlier, f.isOldNamed)
	return nil
}

func unrecordedDrains(instances map[string]*instance, losses []state.Loss) (nodes []string) {
	for _, m := range instances {
		if m.isHalfDrained() {
			nodes = append(nodes, m.nodeName)
		}
	}
	return slices.DeleteFunc(nodes, func(node string) bool {
		return slices.ContainsFunc(losses, func(loss state.Loss) bool { return slices.Contains(loss.Nodes, node) })
	})
}
