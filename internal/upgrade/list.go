package upgrade

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Listing is the clusters of a state store. Its JSON form is a promise to other programs.
type Listing struct {
	Clusters []Listed `json:"clusters"`
}

// Listed is one cluster of a state store.
type Listed struct {
	Name string `json:"name"`
	// KubernetesVersion is the spec's, and KopsVersion that of the last update.
	KubernetesVersion model.Version `json:"kubernetesVersion,omitzero"`
	KopsVersion       model.Version `json:"kopsVersion,omitzero"`
	// Next is the channel's patch of today's minor if that is newer, and otherwise of the next minor.
	Next model.Version `json:"next,omitzero"`
	// Kubelets are the versions that the nodes ran when a run last looked, and RolledBack is set if the last run was a rollback.
	Kubelets   []model.Version `json:"kubelets,omitempty"`
	RolledBack bool            `json:"rolledBack,omitempty"`
	// Run is set if one is unfinished.
	Run *Status `json:"run,omitempty"`
	// Problems say what could not be read.
	Problems []string `json:"problems,omitempty"`
}

// Listed describes the cluster with whatever can be read.
func (s Service) Listed(ctx context.Context, lastKops func(context.Context) (model.Version, error)) Listed {
	listed := Listed{Name: s.Cluster.Name, KubernetesVersion: s.Cluster.Version}
	kops, errKops := lastKops(ctx)
	recommended, errChannel := s.Recommended(ctx)
	reading, errJournal := s.read(ctx)
	for _, err := range model.Where([]error{errKops, errChannel, errJournal}, func(err error) bool { return err != nil }) {
		listed.Problems = append(listed.Problems, err.Error())
	}
	listed.KopsVersion = kops
	if newer := model.Where(recommended, func(v model.Version) bool { return s.Cluster.Version.Before(v) && v.Minor <= s.Cluster.Version.Minor+1 }); len(newer) > 0 {
		listed.Next = slices.MinFunc(newer, model.Version.Compare)
	}
	if run := s.ownRun(reading); run != nil {
		listed.Kubelets, listed.RolledBack = versionsIn(run.Seen), isRolledBack(run)
	}
	if s.unfinished(reading) != nil {
		listed.Run = s.status(reading)
	}
	return listed
}
