package steps

import (
	"context"
	"maps"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// knowBootedEtcd gives the groups what a run has noted.
func (u *Upgrade) knowBootedEtcd(run *state.Run) {
	u.Cluster.Groups = slices.Clone(u.Cluster.Groups)
	for i, group := range u.Cluster.Groups {
		goal, booted := &u.Cluster.Groups[i].Goal, run.BootedEtcd[group.Name]
		goal.BootedEtcd, goal.LastEtcd = booted.Instances, booted.Published
	}
}

// NoteBootedEtcd records which etcd manifests each machine runs. Nothing in EC2 tells, so it comes before a process
// publishes, around a roll of the control plane, and as the process ends.
func (u *Upgrade) NoteBootedEtcd(ctx context.Context, s *orchestrator.Session) error {
	u.knowBootedEtcd(s.Run())
	groups, err := u.Groups(ctx, u.Cluster.GroupsOf(model.ControlPlane))
	if err != nil {
		return err
	}
	byGroup := map[string]state.BootedEtcd{}
	for _, group := range groups {
		booted := state.BootedEtcd{Published: group.Config.Etcd.Digest(), Instances: map[string]string{}}
		for _, instance := range group.Instances {
			booted.Instances[instance.ID] = group.EtcdOf(instance)
		}
		byGroup[group.Name] = booted
	}
	isSame := func(a, b state.BootedEtcd) bool {
		return a.Published == b.Published && maps.Equal(a.Instances, b.Instances)
	}
	if maps.EqualFunc(byGroup, s.Run().BootedEtcd, isSame) {
		return nil
	}
	err = s.Record(func(run *state.Run) { run.BootedEtcd = byGroup })
	u.knowBootedEtcd(s.Run())
	return err
}
