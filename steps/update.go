package steps

import (
	"context"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// publisher is for the hop's version. What does not depend on a version may use that of any hop, or of none.
func (h hop) publisher() *publish.Publisher {
	return &publish.Publisher{
		Kops: h.Kops, Store: h.Store, Reader: h.reader(), Layout: h.Layout, Terraform: h.Terraform, Journal: h.Journal, Restorer: h.Restorer,
		Policy: h.program().publishing, Cluster: h.Cluster, Version: h.Version, RollsWorkers: h.RollsWorkers, KopsVersion: h.KopsVersion, Options: h.Options, ExternalWait: h.ExternalWait,
		Future:    func(ctx context.Context) (inspect.Config, error) { return h.Inspector.Kops.Render(ctx, h.Version) },
		Approvals: h.Approvals(),
		RolePolicy: func(ctx context.Context, role, name string) ([]byte, error) {
			return h.Inspector.Cloud.RolePolicy(ctx, role, name)
		},
		NodeClasses: func(ctx context.Context) ([]model.NodeClass, error) { return h.Kube.NodeClasses(ctx) },
		Credentials: func(ctx context.Context) model.Credentials { return h.Inspector.Cloud.Credentials(ctx) },
		AfterRender: func(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
			return h.hooks().run(ctx, s, model.HookContext{Event: model.AfterRender, Phase: phase, TerraformOut: h.Layout.Out})
		},
	}
}

func (u *Upgrade) anyPublisher() *publish.Publisher { return hop{Upgrade: u}.publisher() }

// Publishing says what the run's mode and kops can do.
func (u *Upgrade) Publishing() publish.Capabilities { return u.anyPublisher().Can() }

// DropsNodeGroups reports whether kops's cluster-autoscaler has nothing to scale between the two updates.
func (u *Upgrade) DropsNodeGroups() bool { return u.anyPublisher().DropsNodeGroups() }

// updates publishes the configuration, a phase at a time.
type updates struct{ hop }

var (
	updateIDs = map[model.Phase]string{first: idUpdateControlPlane, second: idUpdateNodes}
	applyIDs  = map[model.Phase]string{first: idApplyControlPlane, second: idApplyNodes}
)

func (h updates) updateStep(phase model.Phase) step {
	title, _ := h.publisher().Mode().Titles(phase)
	return step{updateIDs[phase], title, h.holds(phase), h.update(phase)}
}

func (h updates) applyStep(phase model.Phase) step {
	_, title := h.publisher().Mode().Titles(phase)
	return step{applyIDs[phase], title, h.holds(phase), h.apply(phase)}.onlyIf(h.Publishing().RendersFiles)
}

func (h updates) verifyStep(title string) step {
	return step{idVerifyNodeConfig, title, h.holds(second), h.verifyNodeConfig}
}

// holds serves the update, apply and verify steps of a phase.
func (h updates) holds(phase model.Phase) holdsFunc {
	applyID := applyIDs[phase]
	holds := func(ctx context.Context, run *state.Run) (bool, error) {
		// Rendered files live in the directory of one process. Until they are applied, each process renders its own.
		if run.Step(applyID, h.id()) != nil && !run.Completed(applyID, h.id()) {
			return false, nil
		}
		missing, err := h.publisher().Unpublished(ctx, phase)
		return missing == "", err
	}
	if phase == model.ControlPlanePhase {
		return untilStarted(idUpdateNodes, h.id(), holds)
	}
	return holds
}

func (h updates) update(phase model.Phase) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		if _, err := h.publisher().Expect(ctx, s, publish.Changing(phase)); err != nil {
			return err
		}
		if err := h.checkImages(ctx, s.Run()); err != nil {
			return err
		}
		return h.publisher().Mode().Update(ctx, s, phase)
	}
}

// checkImages is for the run of a saved plan. Half an update is finished whatever has changed since.
func (h updates) checkImages(ctx context.Context, run *state.Run) error {
	if run.Shown == nil || run.Shown.Plan == "" || run.Aborting || run.Publishing {
		return nil
	}
	future, err := h.publisher().Future(ctx)
	if err != nil {
		return err
	}
	return publish.CheckImages(run.Shown, future, h.Cluster.KubeletGroups())
}

func (h updates) apply(phase model.Phase) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		apply := func(ctx context.Context) error { return h.publisher().Mode().Apply(ctx, s, phase) }
		if !h.Publishing().AwaitsUser || s.Run().Aborting {
			return apply(ctx)
		}
		// There it only waits for the user's pipeline, which is no reason to put off a pause.
		return s.Alongside(ctx, func(ctx context.Context) error { return pauses{h.Upgrade}.pauseIfAsked(ctx, s.Run(), "", 0) }, apply)
	}
}

// JudgePlan sorts the changes of a plan that was made from the files now in the layout, for one phase of one hop.
func (u *Upgrade) JudgePlan(ctx context.Context, plan *tfjson.Plan, phase model.Phase, version model.Version) (model.Changes, error) {
	return hop{u, model.Hop{Version: version}}.publisher().JudgePlan(ctx, plan, phase)
}

// Approvals are what lets changes go out that are not routine.
func (u *Upgrade) Approvals() publish.Approvals {
	return publish.Approvals{All: u.Options.AllowChanges, Given: u.Given.AllowChanges, Shown: u.Shown}
}

// AcceptChanges takes what others have changed as the run's own, and keeps a note of it.
func (u *Upgrade) AcceptChanges(ctx context.Context, s *orchestrator.Session) error {
	return u.anyPublisher().AcceptChanges(ctx, s)
}
