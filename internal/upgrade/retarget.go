package upgrade

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// retarget is for a resume that takes in other groups, or an edit. It works out again what the run is to bring to each group.
func (p *Plan) retarget(ctx context.Context, upgrade *steps.Upgrade, run *state.Run) error {
	// A rollback renders nothing, and an earlier release has not recorded it.
	if run.Targets == nil {
		return nil
	}
	future, err := upgrade.Inspector.Kops.Render(ctx, p.To)
	if err != nil {
		return err
	}
	groups, err := upgrade.Groups(ctx, upgrade.Cluster.KubeletGroups())
	p.targets = maps.Clone(run.Targets)
	for _, group := range groups {
		target, isKnown := run.Targets[group.Name]
		if rendered := future.Groups[group.Name].Fingerprint; rendered != target.Rendered {
			p.rejects = append(p.rejects, withdrawn(run, group)...)
			target.Rendered, target.IsNew, target.IsCorrected = rendered, true, true
			if !group.Goal.LeftOut {
				p.retargeted = append(p.retargeted, group.Group)
			}
		}
		target.IsHeld = group.Goal.Held && (target.IsHeld || !isKnown)
		p.targets[group.Name] = target
	}
	p.addons = run.Addons
	if rendered := addonsFingerprint(future); rendered != run.Addons.Rendered {
		p.addons = state.AddonsTarget{Rendered: rendered, IsCorrected: true}
	}
	p.findTakenBack(upgrade.Cluster.Groups, run.Rejected)
	return err
}

// addonsFingerprint leaves out Karpenter's, which changes with the targets of its groups.
func addonsFingerprint(future inspect.Config) string {
	var hashes [][]byte
	for _, addon := range future.Addons {
		if addon.Name != model.KarpenterAddon {
			hashes = append(hashes, []byte(addon.Hash))
		}
	}
	return inspect.Fingerprint(hashes...)
}

// withdrawn is what the run has launched in a group whose spec has since been corrected. What fails there must not stop the correction.
func withdrawn(run *state.Run, group model.GroupView) []state.Rejection {
	target, published := run.Targets[group.Name], run.Expected.Templates[group.Name].Revision
	i := slices.IndexFunc(group.Instances, func(instance model.Instance) bool { return instance.Revision == published })
	if i < 0 || !target.IsNew || target.IsHeld || !steps.HasPublished(run, group.Role) {
		return nil
	}
	return []state.Rejection{{Group: group.Name, Rendered: target.Rendered, Digest: group.Instances[i].Digest, Run: run.ID}}
}

// redirect has an unfinished run go where the plan of its resume says.
func redirect(run *state.Run, options state.Options, plan *Plan) {
	if plan.targets != nil {
		carryRejections(run, run, plan)
		if plan.addons != run.Addons {
			steps.ReopenForAddons(run)
		}
		run.Targets, run.Addons = plan.targets, plan.addons
	}
	if len(plan.retargeted) > 0 && run.Shown != nil && run.Shown.Plan != "" {
		message := "The run no longer follows the saved plan " + run.Shown.Plan + ", since a resume has accepted another configuration."
		run.AddFinding(state.Finding{Time: time.Now().UTC(), Kind: state.FindingAccepted, ID: "accept-changes", Message: message})
		run.Shown.Plan, run.Shown.Images = "", nil
	}
	if len(plan.retargeted) > 0 || !isSameChoice(run.Options, options) {
		steps.Reopen(run, plan.retargeted)
	}
}
