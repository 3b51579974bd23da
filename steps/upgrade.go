// Package steps is the upgrade procedure: a program for each command, and the parts that their steps are made of.
package steps

import (
	"context"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Upgrade takes one cluster along one path.
type Upgrade struct {
	Clients
	Journal *state.Store
	Kind    state.RunKind
	// Cluster has the goal of each group, once SetGoals has been called.
	Cluster model.Cluster
	// KopsVersion is known even where there is no kops to run, as in check-plan.
	KopsVersion model.Version
	Options     state.Options
	// Given has those of the options that this very command was given, and Shown what the run's approvals were for.
	Given state.Options
	Shown *state.Shown
	// From is the version that the run leaves.
	From model.Version
	Hops []model.Hop
	// ExternalWait is how long to wait for the user's pipeline to apply, before stopping to wait.
	ExternalWait time.Duration
	// Until is this process's deadline, if it has one.
	Until time.Time
	// PauseRequest, if set, returns nil until someone has asked this process to pause.
	PauseRequest func(context.Context) *state.Pause
	// GateClosed, if set, is told when a gate has begun to hold the run.
	GateClosed func(reason string)

	autoscalers autoscalers.Memory
	detached    detachments
	quorumOnce  sync.Once
	quorum      *quorum.Gate
	// assessed lets the first preflight step reuse the report that the user has just approved.
	assessed   checks.Report
	assessedAt time.Time
}

// Recall takes from the last run what EC2 cannot tell. It comes before the first read of the groups.
func (u *Upgrade) Recall(run *state.Run) {
	u.knowBootedEtcd(run)
	u.knowDetached(run)
}

// hop is the part of an upgrade that reaches one version.
type hop struct {
	*Upgrade
	model.Hop
}

// id is the hop's name in the journal.
func (h hop) id() string { return h.Version.String() }

func (u *Upgrade) lastHop() hop { return hop{u, u.Hops[len(u.Hops)-1]} }

func (u *Upgrade) timeout() time.Duration { return u.Options.ValidationTimeout.Duration }

const smallChangeTimeout = 5 * time.Minute

// reader reads live.
func (c Clients) reader() snapshot.Reader {
	return snapshot.Reader{Store: c.Store, Cloud: c.Cloud, Nodes: func(ctx context.Context) ([]model.Node, error) { return c.Kube.Nodes(ctx) }}
}

// watched takes its Nodes from the watches, and so suits a wait.
func (c Clients) watched() snapshot.Reader {
	return c.reader().WithNodes(c.Roller.Kube.Snapshot().Nodes)
}

// await polls the watches until nothing is missing from a view of the groups, and then makes sure of that live.
func (u *Upgrade) await(ctx context.Context, s *orchestrator.Session, what string, groups []model.Group, missing func(model.View) (string, error)) error {
	return s.Wait(ctx, what, u.timeout(), func(ctx context.Context) (string, error) {
		view, err := u.watched().View(ctx, groups)
		if err != nil {
			return "", err
		}
		if lacking, err := missing(view); err != nil || lacking != "" {
			return lacking, err
		}
		nodes, err := u.Kube.Nodes(ctx)
		if err != nil {
			return "", err
		}
		return missing(model.NewView(view.Groups, nodes))
	})
}

// View reads some groups, and all Nodes, live.
func (c Clients) View(ctx context.Context, groups []model.Group) (model.View, error) {
	return c.reader().View(ctx, groups)
}

// Groups is View without the Nodes, and so needs no API server.
func (c Clients) Groups(ctx context.Context, groups []model.Group) ([]model.GroupView, error) {
	return c.reader().Groups(ctx, groups)
}
