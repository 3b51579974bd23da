package publish

import (
	"context"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// terraform plans and applies what kops renders.
type terraform struct{ *Publisher }

func (p terraform) Titles(phase model.Phase) (update, apply string) {
	update = "render terraform in full"
	switch {
	case phase == model.ControlPlanePhase && p.SetsSpecBack:
		update = "render terraform, with the control plane's earlier configuration"
	case phase == model.ControlPlanePhase:
		update = "render terraform, with the workers held back"
	case p.restores():
		update = "render terraform, with the workers' earlier configuration"
	case slices.ContainsFunc(p.Cluster.Groups, isHeld):
		update = "render terraform, with the groups that are left out held back"
	}
	return update, "plan, inspect and apply " + configurationOf(phase)
}

func (p terraform) Update(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	return p.render(ctx, s, phase)
}

func (terraform) RevertPhase() model.Phase { return model.ControlPlanePhase }

// Remaining renders again, which also brings up to date a checkout that this process has not rendered into yet.
func (p terraform) Remaining(ctx context.Context, s *orchestrator.Session) (model.Changes, error) {
	if err := p.render(ctx, s, model.NodesPhase); err != nil {
		return nil, err
	}
	_, changes, err := p.plan(ctx, s, model.NodesPhase)
	return changes, err
}

func (p terraform) Apply(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	plan, changes, err := p.plan(ctx, s, phase)
	if err != nil {
		return err
	}
	if err := p.Approvals.approve(s, "terraform's plan", changes); err != nil {
		return err
	}
	if err := p.CheckUnchanged(ctx, s); err != nil {
		return err
	}
	err = p.withLockRecord(s, tfrunner.OperationApply, func() error {
		return p.publish(ctx, s, "Applying "+configurationOf(phase)+" with terraform", func(ctx context.Context) error {
			return p.Terraform.Apply(ctx, plan)
		})
	})
	if err != nil {
		return err
	}
	return p.Confirm(ctx, s, phase)
}

// plan plans what is rendered in the user's directory, and judges it.
func (p *Publisher) plan(ctx context.Context, s *orchestrator.Session, phase model.Phase) (*tfrunner.Plan, model.Changes, error) {
	const planning = "Planning with terraform"
	s.Log().Info(planning)
	s.Doing(planning)
	plan, err := p.unlockAndPlan(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	changes, err := p.JudgePlan(ctx, plan.Contents, phase)
	return plan, changes, err
}

// JudgePlan sorts the changes of a plan that was made from the files now in the layout, for one phase of one hop.
func (p *Publisher) JudgePlan(ctx context.Context, plan *tfjson.Plan, phase model.Phase) (model.Changes, error) {
	guard, err := p.guard(p.Layout)
	if err != nil {
		return nil, err
	}
	if guard.Held, err = p.heldIn(ctx, phase); err != nil {
		return nil, err
	}
	return workersPolicy{p}.judge(ctx, guard.Judge(plan), nil)
}

func (p *Publisher) guard(layout tfrunner.Layout) (tfrunner.Guard, error) {
	rendered, err := layout.Resources()
	return tfrunner.Guard{Cluster: p.Cluster.Name, Folder: p.Cluster.Folder(), Rendered: rendered, Version: p.Version, RollsBack: p.OnlyRestores, WithFiles: p.SetsSpecBack}, err
}

// Preview judges the plan of the second phase, made in a stand-in for the user's directory.
func (p terraform) Preview(ctx context.Context, rendered func(string, error)) (model.Changes, error) {
	if err := p.checkRenderable(ctx); err != nil {
		return nil, err
	}
	held, err := p.heldIn(ctx, model.NodesPhase)
	if err != nil {
		return nil, err
	}
	var guard tfrunner.Guard
	plan, err := p.Terraform.Preview(ctx, func(layout tfrunner.Layout) (err error) {
		err = p.Kops.PreviewRender(ctx, p.Version, layout.Out)
		rendered(layout.Out, err)
		if err == nil {
			err = layout.HoldBack(held)
		}
		if err == nil {
			guard, err = p.guard(layout)
			guard.Held = held
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return workersPolicy(p).judge(ctx, guard.Judge(plan.Contents), nil)
}
