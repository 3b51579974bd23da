package publish

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// render writes terraform for the whole cluster. In the first phase it then puts back what workers boot from today,
// taken from AWS and not from the old files, so that a fresh checkout gives the same result.
func (p *Publisher) render(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	if err := p.Layout.CheckOut(p.Cluster.Name); err != nil {
		return err
	}
	held, err := p.heldIn(ctx, phase)
	if err != nil {
		return err
	}
	// Stopping between the two halves would leave files that are not safe to apply.
	err = s.ChangeWhole(ctx, "Rendering terraform for "+configurationOf(phase), updateTimeout, func(ctx context.Context) error {
		if err := p.Kops.Render(ctx, p.Layout.Out); err != nil {
			return err
		}
		return p.Layout.HoldBack(held)
	})
	if err != nil {
		return err
	}
	return p.AfterRender(ctx, s, phase)
}

// checkRenderable finds what would stop a render, without making one.
func (p *Publisher) checkRenderable(ctx context.Context) error {
	if err := p.Layout.CheckOut(p.Cluster.Name); err != nil {
		return err
	}
	_, err := p.heldIn(ctx, model.ControlPlanePhase)
	return err
}

// heldIn has all workers in the first phase, and in the second the groups that are held or restored.
func (p *Publisher) heldIn(ctx context.Context, phase model.Phase) ([]tfrunner.Held, error) {
	groups := model.Where(p.Cluster.KubeletGroups(), func(g model.Group) bool {
		return g.Goal.Held || g.Goal.Restore != nil || phase == model.ControlPlanePhase && g.Role == model.Worker
	})
	if len(groups) == 0 {
		return nil, nil
	}
	workers, err := p.Reader.Groups(ctx, groups)
	if err != nil {
		return nil, err
	}
	var held []tfrunner.Held
	for _, group := range workers {
		if group.IsNew() {
			held = append(held, tfrunner.HoldNewGroup(group.Group))
			continue
		}
		if group.Config.Raw == nil || len(group.Template.UserData) == 0 {
			return nil, fault.New(fault.Blocked, "the instance group %s has never been applied, so it has no current configuration to keep", group.Name).
				WithFix("Render and apply it at the current version first, or delete it.")
		}
		held = append(held, tfrunner.HoldGroup(group)...)
	}
	if saved := p.savedAddon(); saved != nil {
		return append(held, tfrunner.HoldAddon(p.Cluster.Name, saved.Addon, saved.Manifest)), nil
	}
	if !p.Cluster.HasGeneratedPools(p.KopsVersion) || !slices.ContainsFunc(groups, func(g model.Group) bool { return g.Karpenter }) {
		return held, nil
	}
	// This addon carries the user data of Karpenter's groups, so it moves with the workers.
	addon, manifest, err := p.karpenterAddon(ctx)
	return append(held, tfrunner.HoldAddon(p.Cluster.Name, addon, manifest)), err
}
