package steps

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func seenIn(view model.View) state.Seen {
	seen := state.Seen{At: time.Now().UTC(), Kubelets: map[string][]string{}}
	for _, group := range view.Groups {
		for _, version := range view.KubeletsOf(group) {
			seen.Kubelets[group.Name] = append(seen.Kubelets[group.Name], version.String())
		}
	}
	return seen
}

// noteSeen is for `status` and `list`, which have only the journal. If the cluster does not answer, the last look stands.
func (c Clients) noteSeen(ctx context.Context, s *orchestrator.Session, groups []model.Group) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if view, err := c.reader().View(ctx, groups); err == nil {
		return s.Record(func(run *state.Run) { run.Seen = seenIn(view) })
	}
	return nil
}
