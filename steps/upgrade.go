// Package steps is the upgrade procedure: one file a step, and the list that orders them.
package steps

import (
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Upgrade takes one cluster along one path.
type Upgrade struct {
	Clients
	Journal *state.Store
	Cluster model.Cluster
	// KopsVersion is known even where there is no kops to run, as in check-plan.
	KopsVersion model.Version
	Options     state.Options
	Hops        []model.Hop
	// ExternalWait is how long to wait for the user's pipeline to apply, before stopping to wait.
	ExternalWait time.Duration

	autoscalers autoscalers.Memory
	windDown    windDown
	quorumOnce  sync.Once
	quorum      *quorum.Gate
	// assessed lets the first preflight step reuse the report that the user has just approved.
	assessed   checks.Report
	assessedAt time.Time
}

// hop is the part of an upgrade that reaches one version.
type hop struct {
	*Upgrade
	model.Hop
}

// id is the hop's name in the journal.
func (h hop) id() string { return h.Version.String() }

func (u *Upgrade) timeout() time.Duration { return u.Options.ValidationTimeout.Duration }

// Deadlines for single changes.
const (
	smallChangeTimeout = 5 * time.Minute
	// updateTimeout is above the ten minutes for which kops retries a task, and the waits of terraform's provider.
	updateTimeout = time.Hour
)
