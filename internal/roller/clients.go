package roller

import (
	"context"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Cloud is the instances of the groups, and their load balancers.
type Cloud interface {
	// Instances leaves out each group's Template.
	Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error)
	TerminationHooks(ctx context.Context, group model.Group) ([]string, error)
	// Detach tags instances as kops does and takes them out of their group, which launches others.
	Detach(ctx context.Context, group model.Group, ids []string) error
	Terminate(ctx context.Context, id string) error
	// TerminateInGroup ends a member through its group, which runs its lifecycle hooks. Unless the group is to shrink,
	// it launches another at once.
	TerminateInGroup(ctx context.Context, id string, shrink bool) error

	ServiceLoadBalancers(ctx context.Context) (model.LoadBalancers, error)
	Targets(ctx context.Context, balancers model.LoadBalancers) (model.Targets, error)
	Register(ctx context.Context, balancers model.LoadBalancers, id string) error
	// Deregister returns the instances that may still have connections draining.
	Deregister(ctx context.Context, balancers model.LoadBalancers, ids []string) (draining []string, err error)
}

// Kube is the cluster's Kubernetes API. A node or a pod that is gone is no error.
type Kube interface {
	Snapshot() *snapshot.Snapshot
	// ServerNodes and PodsOn ask the API server, and no cache.
	ServerNodes(ctx context.Context) ([]model.Node, error)
	PodsOn(ctx context.Context, node string) ([]model.Pod, error)

	// Taint sets kops's taint, which makes the scheduler prefer other nodes.
	Taint(ctx context.Context, node string) error
	// Cordon also sets the label that takes a node out of the load balancers of Services.
	Cordon(ctx context.Context, node string) error
	// ClearRollMarks undoes Taint and Repel, and if asked Cordon.
	ClearRollMarks(ctx context.Context, node string, uncordon bool) error
	// Repel keeps new pods off a node, or with no effect lets them on again.
	Repel(ctx context.Context, node string, effect corev1.TaintEffect) error
	MarkNeedsUpdate(ctx context.Context, node string) error
	// EvictPod asks once. It returns model.ErrEvictionRefused if the pod has to stay for now.
	EvictPod(ctx context.Context, namespace, name, uid string) error
	// RestartUnreadyPod is EvictPod, also for a pod whose budget has no need of it.
	RestartUnreadyPod(ctx context.Context, namespace, name, uid string) error
}

// Kops is the user's kops binary.
type Kops interface {
	Roll(ctx context.Context, group string, options kopsclient.RollOptions) error
	// DrainGroup is Roll up to the first termination, which it leaves to us.
	DrainGroup(ctx context.Context, group string, options kopsclient.RollOptions) (drained bool, err error)
}

// Run is the upgrade that the engine works for. All that must outlast a process goes through it.
type Run interface {
	// Change journals what is about to happen, and then does it.
	Change(ctx context.Context, what string, timeout time.Duration, do func(context.Context) error) error
	Log() *zap.Logger
	// Doing is told, every few seconds, what a roll is waiting for.
	Doing(activity string)
	Emit(event Event)
	// Report keeps, for an auditor, what was forced or given back.
	Report(finding state.Finding)

	// CheckWriters returns an error if someone else has changed the spec or a launch template.
	CheckWriters(ctx context.Context) error
	// RecordEtcdBackups is called before each machine with an etcd member ends.
	RecordEtcdBackups(ctx context.Context) error
	// EtcdMove names the version that etcd-manager may be moving the members to, or returns "". It has each cluster's newest backup.
	EtcdMove(ctx context.Context) (version string, backups []model.Backup, err error)
	// Baseline is given the ready replicas of the workloads that are short now. If an earlier roll of this step has
	// recorded those, it returns that record, and otherwise it makes one.
	Baseline(short map[string]int) (recorded map[string]int, earlier bool, err error)
	Losses() []state.Loss
	RecordLosses(losses []state.Loss) error
	// RecordDetaching has reads list the instances from now on, also while EC2 does not show their tags.
	RecordDetaching(ids []string) error
	CanariesPassed(kind CanaryKind) bool
	// PassCanaries runs the user's hook. With all set, CanariesPassed holds from then on.
	PassCanaries(ctx context.Context, kind CanaryKind, nodes []string, all bool) error
	AllowDrift(pool string, nodes autoscalers.Drift)
	// LendBudgets has them deleted again when the autoscalers are restored.
	LendBudgets(ctx context.Context, budgets []model.LentBudget) error
}

// Sizes makes a group larger by one, so that an instance can be a member until it ends. Each change is undone when the run stops.
type Sizes interface {
	// Grown returns the instances for which a group is larger now.
	Grown() []state.Growth
	// Grow has the group launch a member's replacement, and Rejoin puts a detached instance back. Both can be called again.
	Grow(ctx context.Context, group model.Group, id string) error
	Rejoin(ctx context.Context, group model.Group, id string) error
	// Shrunk is called once the instance has ended, and has taken the group's desired capacity down with it.
	Shrunk(ctx context.Context, group model.Group, id string) error
}
