package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// Kops is the user's kops binary.
type Kops interface {
	Version() model.Version
	Release() string
	SetVersion(ctx context.Context, version model.Version) error
	EditSpec(ctx context.Context, spec []byte, edits []model.SpecEdit) error
	DryRun(ctx context.Context, scope model.Scope) (model.Changes, error)
	Update(ctx context.Context, scope model.Scope) error
	Prune(ctx context.Context) error
	Render(ctx context.Context, dir string) error
	PreviewDryRun(ctx context.Context, version model.Version) (model.Changes, error)
	PreviewRender(ctx context.Context, version model.Version, dir string) error
	Roll(ctx context.Context, group string, options kopsclient.RollOptions) error
	// DrainGroup is Roll up to the first termination, which it leaves to us.
	DrainGroup(ctx context.Context, group string, options kopsclient.RollOptions) (drained bool, err error)
	Validate(ctx context.Context) ([]model.Failure, error)
}

// Store reads the kops state store.
type Store interface {
	Cluster(ctx context.Context) (model.Cluster, error)
	NodeConfig(ctx context.Context, group model.Group) (model.NodeConfig, error)
	BootScript(ctx context.Context, group model.Group) ([]byte, error)
	AddonManifest(ctx context.Context, addon model.Addon) ([]byte, error)
	AppliedVersion(ctx context.Context) (model.Version, error)
	LastKopsVersion(ctx context.Context) (model.Version, error)
	Addons(ctx context.Context) ([]model.Addon, error)
}

// Cloud is the cluster's machines.
type Cloud interface {
	ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error)
}

// Kube is the cluster's Kubernetes API.
type Kube interface {
	autoscalers.Kube
	NodeClasses(ctx context.Context) ([]model.NodeClass, error)
	StaticPods(ctx context.Context, components []string) ([]model.Pod, error)
	EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error)
	CheckEtcd(ctx context.Context) error
	CheckEtcdOn(ctx context.Context, node string, etcdClusters []string) error
	AppliedAddons(ctx context.Context) ([]model.Addon, error)
	RestartUnreadyPod(ctx context.Context, namespace, name, uid string) error
	NewerStatefulSets(ctx context.Context) ([]state.HeldSet, error)
	HoldStatefulSet(ctx context.Context, set state.HeldSet) error
	AdoptOlderRevision(ctx context.Context, set state.HeldSet) (isDone bool, err error)
	ReleaseStatefulSet(ctx context.Context, set state.HeldSet) error
	MarkNeedsUpdate(ctx context.Context, node string) error
	ClearRollMarks(ctx context.Context, node string, uncordon bool) error
}

// Doctor says why a cluster is unhealthy.
type Doctor interface {
	Examine(ctx context.Context) ([]model.Finding, error)
}

// Terraform is terraform or OpenTofu, in the user's directory.
type Terraform interface {
	Plan(ctx context.Context, waitForLock bool) (*tfrunner.Plan, error)
	Apply(ctx context.Context, plan *tfrunner.Plan) error
	Preview(ctx context.Context, render func(tfrunner.Layout) error) (*tfrunner.Plan, error)
	ForceUnlock(ctx context.Context, id string) error
}

// Clients are the ways in which steps reach the world.
type Clients struct {
	Kops   Kops
	Store  Store
	Cloud  Cloud
	Kube   Kube
	Doctor Doctor
	Hooks  map[model.HookEvent][]Hook
	Gates  []model.Gate
	// Inspector looks up what only the checks need.
	Inspector checks.Inspector
	// Roller is for the engine that replaces nodes.
	Roller   RollerClients
	Restorer Restorer
	// Layout is set in both terraform modes, and Terraform only when we apply.
	Layout    tfrunner.Layout
	Terraform Terraform
}

// Restorer makes the writes of a rollback, and those that change the size of a group.
type Restorer interface {
	publish.Restorer
	SetMaxSize(ctx context.Context, group model.Group, size int) error
	// Grow sets the desired capacity, and raises the limit if that is lower.
	Grow(ctx context.Context, group model.Group, desired, maxSize int) error
	// Attach and DetachAndShrink change the group's desired capacity by one.
	Attach(ctx context.Context, group model.Group, id string) error
	DetachAndShrink(ctx context.Context, group model.Group, id string) error
	Untag(ctx context.Context, id string) error
}

// RollerClients are what the engine needs.
type RollerClients struct {
	Cloud roller.Cloud
	Kube  roller.Kube
}
