package steps

import (
	"context"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

func (h hop) applyTitle(phase model.Phase) string {
	if h.Options.Mode == state.External {
		return "wait for your pipeline to apply " + whose(phase)
	}
	return "plan, inspect and apply " + whose(phase)
}

func (h hop) apply(phase model.Phase) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		apply := h.planAndApply
		if h.Options.Mode == state.External {
			apply = h.awaitPipeline
		}
		if err := apply(ctx, s, phase); err != nil {
			return err
		}
		return h.confirmPublished(ctx, s, phase)
	}
}

func (h hop) planAndApply(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	plan, changes, err := h.plan(ctx, s, phase)
	if err != nil {
		return err
	}
	if err := h.approve(s, "terraform's plan", changes); err != nil {
		return err
	}
	if _, err := h.checkUnchanged(ctx, s); err != nil {
		return err
	}
	return h.mayLock(s, tfrunner.OperationApply, func() error {
		return h.publish(ctx, s, "Applying "+whose(phase)+" with terraform", func(ctx context.Context) error {
			return h.Terraform.Apply(ctx, plan)
		})
	})
}

// plan plans what is rendered in the user's directory, and judges it.
func (h hop) plan(ctx context.Context, s *orchestrator.Session, phase model.Phase) (*tfrunner.Plan, model.Changes, error) {
	const planning = "Planning with terraform"
	s.Log().Info(planning)
	s.Doing(planning)
	plan, err := h.planPastOwnLock(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	changes, err := h.JudgePlan(ctx, plan.Contents, phase, h.Version)
	return plan, changes, err
}

// JudgePlan sorts the changes of a plan that was made from the files now in the layout, for one phase of one hop.
func (u *Upgrade) JudgePlan(ctx context.Context, plan *tfjson.Plan, phase model.Phase, version model.Version) (model.Changes, error) {
	guard, err := u.guard(u.Layout, version)
	if err != nil {
		return nil, err
	}
	if guard.Held, err = u.heldIn(ctx, phase); err != nil {
		return nil, err
	}
	return guard.Judge(plan), nil
}

func (u *Upgrade) guard(layout tfrunner.Layout, version model.Version) (tfrunner.Guard, error) {
	rendered, err := layout.Resources()
	return tfrunner.Guard{Cluster: u.Cluster.Name, Folder: u.Cluster.Folder(), Rendered: rendered, Version: version}, err
}

// previewPlan judges the plan of a full render, made in a stand-in for the user's directory.
func (h hop) previewPlan(ctx context.Context) (model.Changes, error) {
	var guard tfrunner.Guard
	plan, err := h.Terraform.Preview(ctx, func(layout tfrunner.Layout) (err error) {
		if err = h.Kops.PreviewRender(ctx, h.Version, layout.Out); err == nil {
			guard, err = h.guard(layout, h.Version)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return guard.Judge(plan.Contents), nil
}
