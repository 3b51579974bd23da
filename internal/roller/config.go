package roller

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Cloud is the machines of the groups.
type Cloud interface {
	Attachments(ctx context.Context, groups []model.Group) (map[string]live.Attachments, error)
	Pools(ctx context.Context, groups []model.Group) (map[string]live.Pool, error)
	// Detach tags instances as kops does and takes them out of their group, which launches others.
	Detach(ctx context.Context, group model.Group, ids []string) error
	// Deregister takes instances out of target groups, and returns those that still have connections draining.
	Deregister(ctx context.Context, targetGroups, ids []string) (draining []string, err error)
	// Retire ends a member through its group, which runs its lifecycle hooks and launches another.
	Retire(ctx context.Context, id string) error
	TerminateAll(ctx context.Context, ids []string) error
}

// Kube is the cluster's Kubernetes API. A node or a pod that is gone is no error.
type Kube interface {
	Follow(ctx context.Context) live.Feed
	Nodes(ctx context.Context) ([]model.Node, error)
	// Mark sets kops's taint, which steers new pods elsewhere.
	Mark(ctx context.Context, node string) error
	// Cordon also sets the label that takes a node out of the load balancers of Services.
	Cordon(ctx context.Context, node string) error
	Evict(ctx context.Context, pod live.Name, uid live.UID) error
	// PodsLeft asks the API server, and no cache, what a drain has yet to remove.
	PodsLeft(ctx context.Context, node string) ([]live.Name, error)
}

// Journal records a change, and then makes it.
type Journal interface {
	Change(ctx context.Context, what string, timeout time.Duration, do func(context.Context) error) error
}

// Group is an instance group to roll.
type Group struct {
	model.Group
	Limits
	live.Attachments
	// Stale has the IDs of the instances to replace.
	Stale []string
}

// Config describes a roll.
type Config struct {
	Cloud   Cloud
	Kube    Kube
	Journal Journal
	Log     *zap.Logger
	// Doing is told, every few seconds, what the roll is waiting for.
	Doing func(string)
	// Stopped is asked each round. After an error from it, only the drains under way go on.
	Stopped func() error
	// Check is called from time to time. An error from it stops the roll.
	Check func(context.Context) error

	Groups []Group
	// Budget is how many workers may be under replacement at once.
	Budget int
	// Servers is how many nodes should be running an API server.
	Servers int
	// Since is when the upgrade began.
	Since time.Time
	// ReadyTimeout bounds each wait for nodes, for the cluster's health or for an API; DrainTimeout each node's evictions.
	ReadyTimeout, DrainTimeout time.Duration
}
