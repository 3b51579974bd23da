package steps

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// groupSizes makes groups larger by one for the engine, and puts them back.
type groupSizes struct {
	*Upgrade
	session *orchestrator.Session
}

func (g groupSizes) Grown() []state.Growth { return g.session.Run().Grown }

func isFor(id string) func(state.Growth) bool {
	return func(growth state.Growth) bool { return growth.Instance == id }
}

func (g groupSizes) read(ctx context.Context, group model.Group) (model.ScalingGroup, error) {
	found, err := g.Roller.Cloud.Instances(ctx, []model.Group{group})
	return found[group.Name], err
}

// record returns what an earlier try has recorded, if there was one, and the group as it is now.
func (g groupSizes) record(ctx context.Context, group model.Group, id string) (state.Growth, model.ScalingGroup, error) {
	scaling, err := g.read(ctx, group)
	grown := g.Grown()
	if i := slices.IndexFunc(grown, isFor(id)); i >= 0 {
		return grown[i], scaling, err
	}
	growth := state.Growth{Group: group.Name, Instance: id, Desired: scaling.Desired, MaxSize: scaling.MaxSize}
	if err == nil {
		err = g.session.Record(func(run *state.Run) { run.Grown = append(run.Grown, growth) })
	}
	return growth, scaling, err
}

func (g groupSizes) Grow(ctx context.Context, group model.Group, id string) error {
	growth, scaling, err := g.record(ctx, group, id)
	if err != nil || scaling.Desired > growth.Desired {
		return err
	}
	return g.Restorer.Grow(ctx, group, growth.Desired+1, scaling.MaxSize)
}

func (g groupSizes) Rejoin(ctx context.Context, group model.Group, id string) error {
	_, scaling, err := g.record(ctx, group, id)
	if err != nil || scaling.HasMember(id) {
		return err
	}
	if scaling.Desired >= scaling.MaxSize {
		if err := g.Restorer.SetMaxSize(ctx, group, scaling.Desired+1); err != nil {
			return err
		}
	}
	return g.Restorer.Attach(ctx, group, id)
}

func (g groupSizes) Shrunk(ctx context.Context, group model.Group, id string) error {
	grown := g.Grown()
	i := slices.IndexFunc(grown, isFor(id))
	if i < 0 {
		return nil
	}
	scaling, err := g.read(ctx, group)
	if err != nil {
		return err
	}
	// A lower limit than the desired capacity would have AWS terminate an instance, with no drain. And a limit that is not
	// the one we set is somebody else's.
	if limit := max(grown[i].MaxSize, scaling.Desired); scaling.MaxSize == grown[i].Desired+1 && scaling.MaxSize > limit {
		if err := g.Restorer.SetMaxSize(ctx, group, limit); err != nil {
			return err
		}
	}
	return g.session.Record(func(run *state.Run) { run.Grown = slices.DeleteFunc(run.Grown, isFor(id)) })
}

// settle finishes what an earlier process left of each growth. One that is in force stays so, unless it is to be undone:
// the next update would put the group's limit back, and AWS would then choose an instance to end.
func (g groupSizes) settle(ctx context.Context, undo bool) error {
	for _, growth := range g.Grown() {
		group := groupNamed(g.Cluster, growth.Group)
		scaling, err := g.read(ctx, group)
		if err != nil {
			return err
		}
		leaver := ""
		if scaling.HasMember(growth.Instance) && scaling.Desired > growth.Desired {
			if !undo {
				continue
			}
			if leaver, err = g.chooseLeaver(ctx, scaling, growth.Instance); err != nil {
				return err
			}
			if leaver == "" {
				g.session.Log().Warn(fmt.Sprintf("%s stays one instance larger for now, since it has not launched the replacement of %s.", group.Name, growth.Instance))
				continue
			}
		}
		err = g.session.Change(ctx, "Putting back the size of "+group.Name, smallChangeTimeout, func(ctx context.Context) error {
			if leaver != "" {
				if err := g.detached.shrink(ctx, g.session, g.Restorer, group, leaver); err != nil {
					return err
				}
			}
			return g.Shrunk(ctx, group, growth.Instance)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// chooseLeaver returns the member that a group can do without: the old one, unless a load balancer has no other target.
// It is detached, and so keeps running until a later roll drains it.
func (g groupSizes) chooseLeaver(ctx context.Context, scaling model.ScalingGroup, old string) (id string, err error) {
	members := scaling.Members()
	if len(members) < scaling.Desired {
		return "", nil
	}
	targets, err := g.Roller.Cloud.Targets(ctx, scaling.LoadBalancers)
	if !targets.IsLastHealthy(old, func(string) bool { return false }) {
		return old, err
	}
	return slices.MaxFunc(members, func(a, b model.Instance) int { return a.LaunchedAt.Compare(b.LaunchedAt) }).ID, err
}
