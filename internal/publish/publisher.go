// Package publish is how configuration goes out: through kops itself, through terraform, or through the user's pipeline.
package publish

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// Kops is the user's kops binary.
type Kops interface {
	Previewer
	DryRun(ctx context.Context, scope model.Scope) (model.Changes, error)
	Update(ctx context.Context, scope model.Scope) error
	Prune(ctx context.Context) error
	Render(ctx context.Context, dir string) error
}

// Previewer runs kops on a copy of the spec, and so cannot write.
type Previewer interface {
	PreviewDryRun(ctx context.Context, version model.Version) (model.Changes, error)
	PreviewRender(ctx context.Context, version model.Version, dir string) error
}

// Store reads the kops state store.
type Store interface {
	Cluster(ctx context.Context) (model.Cluster, error)
	AppliedVersion(ctx context.Context) (model.Version, error)
	Addons(ctx context.Context) ([]model.Addon, error)
	AddonManifest(ctx context.Context, addon model.Addon) ([]byte, error)
}

// Terraform is terraform or OpenTofu, in the user's directory.
type Terraform interface {
	Plan(ctx context.Context, waitForLock bool) (*tfrunner.Plan, error)
	Apply(ctx context.Context, plan *tfrunner.Plan) error
	Preview(ctx context.Context, render func(tfrunner.Layout) error) (*tfrunner.Plan, error)
	ForceUnlock(ctx context.Context, id string) error
}

// Policy is what a program asks of its publisher. The zero value is an upgrade's.
type Policy struct {
	// OnlyRestores is set if nothing that kops renders may go out.
	OnlyRestores bool
	// SetsSpecBack is set if what follows from an earlier spec may go out with that, such as its addons.
	SetsSpecBack bool
	// KeepsVersion is set if the version does not show whether a launch template has been published.
	KeepsVersion bool
}

// Publisher has what every mode needs in order to publish one version of one cluster.
type Publisher struct {
	Kops   Kops
	Store  Store
	Reader snapshot.Reader
	// Layout is set in both terraform modes, and Terraform only when we apply.
	Layout    tfrunner.Layout
	Terraform Terraform
	Journal   *state.Store

	Restorer Restorer

	// Future is what kops would publish.
	Future      func(context.Context) (inspect.Config, error)
	NodeClasses func(context.Context) ([]model.NodeClass, error)
	Credentials func(context.Context) model.Credentials
	RolePolicy  func(ctx context.Context, role, name string) ([]byte, error)
	AfterRender func(context.Context, *orchestrator.Session, model.Phase) error

	Policy
	Cluster model.Cluster
	Version model.Version
	// RollsWorkers is set if the second phase follows at this version.
	RollsWorkers bool
	KopsVersion  model.Version
	Options      state.Options
	Approvals    Approvals
	// ExternalWait is how long to wait for the user's pipeline to apply, before stopping to wait.
	ExternalWait time.Duration
}

// A Mode is one way in which configuration goes out. Each phase is an Update and, in some modes, an Apply.
type Mode interface {
	// Titles has no title for Apply if Update does it all.
	Titles(phase model.Phase) (update, apply string)
	Update(ctx context.Context, s *orchestrator.Session, phase model.Phase) error
	Apply(ctx context.Context, s *orchestrator.Session, phase model.Phase) error
	// RevertPhase is the one that an abort publishes again.
	RevertPhase() model.Phase

	// Preview lists what publishing everything would change, and writes nothing. If it has kops render, it tells rendered where.
	Preview(ctx context.Context, rendered func(dir string, err error)) (model.Changes, error)
	// Remaining lists what still differs after the last phase.
	Remaining(ctx context.Context, s *orchestrator.Session) (model.Changes, error)
}

// Mode returns the one that the options name.
func (p *Publisher) Mode() Mode {
	switch can := p.Can(); {
	case can.RunsTerraform:
		return terraform{p}
	case can.AwaitsUser:
		return external{terraform{p}}
	}
	return direct{p}
}

// Deadlines for single changes.
const (
	smallChangeTimeout = 5 * time.Minute
	// updateTimeout is above the ten minutes for which kops retries a task, and the waits of terraform's provider.
	updateTimeout = time.Hour
	// confirmTimeout allows for EC2, whose reads can lag behind its writes.
	confirmTimeout = time.Minute
)

func configurationOf(phase model.Phase) string {
	if phase == model.ControlPlanePhase {
		return "the control plane's configuration"
	}
	return "the workers' configuration"
}

// groupsOf returns the groups whose configuration a phase publishes.
func (p *Publisher) groupsOf(phase model.Phase) []model.Group {
	if phase == model.ControlPlanePhase {
		return p.Cluster.GroupsOf(model.ControlPlane, model.APIServer, model.Bastion)
	}
	return p.Cluster.Groups
}
