package steps

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// NoteBootedEtcd takes an instance that no run has seen yet to have booted the etcd manifests that are published now. Nothing
// in EC2 tells, so it must be called before each process publishes, and again as that ends.
func (u *Upgrade) NoteBootedEtcd(ctx context.Context, s *orchestrator.Session) error {
	groups, err := u.Groups(ctx, u.Cluster.GroupsOf(model.ControlPlane))
	if err != nil {
		return err
	}
	booted := map[string]string{}
	for _, group := range model.Where(groups, func(g model.GroupView) bool { return len(g.Config.Etcd) > 0 }) {
		for _, instance := range group.Instances {
			booted[instance.ID] = cmp.Or(u.BootedEtcd[instance.ID], group.Config.Etcd.Digest())
		}
	}
	u.BootedEtcd, u.Cluster.Groups = booted, slices.Clone(u.Cluster.Groups)
	for i := range u.Cluster.Groups {
		u.Cluster.Groups[i].Goal.BootedEtcd = booted
	}
	if maps.Equal(booted, s.Run().BootedEtcd) {
		return nil
	}
	return s.Record(func(run *state.Run) { run.BootedEtcd = maps.Clone(booted) })
}
