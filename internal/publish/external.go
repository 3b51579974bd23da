package publish

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// external renders, and leaves the apply to the user's pipeline.
type external struct{ terraform }

func (p external) Titles(phase model.Phase) (update, apply string) {
	update, _ = p.terraform.Titles(phase)
	return update, "wait for your pipeline to apply " + configurationOf(phase)
}

func (p external) Update(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	// A rollback must replace files of the earlier run, even if those were never applied.
	if !s.Run().Aborting && !p.restores() {
		// Once the pipeline has applied, the checkout is the user's again.
		if missing, err := p.unapplied(ctx, phase, s.Run()); err != nil || missing == "" {
			return err
		}
	}
	return p.render(ctx, s, phase)
}

func (p external) Preview(ctx context.Context, _ func(string, error)) (model.Changes, error) {
	if err := p.checkRenderable(ctx); err != nil {
		return nil, err
	}
	if p.restores() {
		return p.restoreChanges(ctx)
	}
	return p.pending(ctx, model.NodesPhase, &state.Run{})
}

func (p external) Remaining(ctx context.Context, s *orchestrator.Session) (model.Changes, error) {
	return p.unappliedChanges(ctx, model.NodesPhase, s.Run())
}

// Apply returns once S3 and EC2 show the user's apply, or stops the run to wait for it.
func (p external) Apply(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	const handOver = "Commit kubernetes.tf and data/ as they are, and have your pipeline apply them with no -target and without rendering again."
	if p.ExternalWait > 0 {
		s.Log().Info(handOver)
	}
	err := s.Wait(ctx, "your pipeline", p.ExternalWait, func(ctx context.Context) (string, error) {
		// A pipeline that lost the hold-back shows up here, as a change to the workers' templates.
		if err := p.CheckUnchanged(ctx, s); err != nil {
			return "", err
		}
		return p.unapplied(ctx, phase, s.Run())
	})
	if timeout, ok := errors.AsType[*orchestrator.TimeoutError](err); ok {
		return fault.New(fault.Waiting, "%s for %s is rendered, and not applied yet: %s", configurationOf(phase), p.Version.String(), timeout.Missing).WithFix(handOver)
	}
	if err != nil {
		return err
	}
	return p.Confirm(ctx, s, phase)
}

// unapplied says what of a phase the pipeline has yet to apply, or returns "".
func (p external) unapplied(ctx context.Context, phase model.Phase, run *state.Run) (string, error) {
	if missing, err := p.Unpublished(ctx, phase); err != nil || missing != "" {
		return missing, err
	}
	// An apply that failed halfway can have left out the addons.
	changes, err := p.unappliedChanges(ctx, phase, run)
	return model.Brief(changes.Strings()), err
}

// unappliedChanges are those to wait for. The user's code may have terraform ignore what is not routine, such as a group's size.
func (p external) unappliedChanges(ctx context.Context, phase model.Phase, run *state.Run) (model.Changes, error) {
	if p.restores() {
		return p.restoreChanges(ctx)
	}
	changes, err := p.pending(ctx, phase, run)
	changes = model.Where(changes, func(c model.Change) bool { return !c.NeedsApproval() || c.ChangesWhatBoots() })
	// If the control plane has nothing to get, all else goes out with the workers, in one round.
	if phase == model.ControlPlanePhase && p.KeepsVersion && !p.needsFirstPhase(run, changes) {
		return nil, err
	}
	return changes, err
}

// pending uses kops to compare AWS with the spec, for when we cannot run terraform. A direct update always wants something a
// little different from what terraform made, so it takes only the files in S3 and the groups' machines from that.
func (p external) pending(ctx context.Context, phase model.Phase, run *state.Run) (model.Changes, error) {
	listed, err := p.Kops.PreviewDryRun(ctx, p.Version)
	if err != nil {
		return nil, err
	}
	// The files that nodes boot from are judged by their versions and hashes.
	changes := slices.DeleteFunc(listed.Of(model.Content), func(c model.Change) bool {
		return strings.HasPrefix(c.Address, "ManagedFile/nodeup") || strings.Contains(c.Address, "addons-"+model.KarpenterAddon)
	})
	groups := slices.DeleteFunc(slices.Clone(p.groupsOf(phase)), isHeld)
	for _, group := range groups {
		changes = append(changes, inTerraformsTerms(listed, group)...)
	}
	// In an upgrade, the version shows whether a launch template is applied, unless its group has been corrected since.
	toCompare := model.Where(groups, func(g model.Group) bool { return p.KeepsVersion || run.Targets[g.Name].IsCorrected })
	if len(toCompare) == 0 {
		return changes, nil
	}
	templates, err := p.unappliedTemplates(ctx, toCompare)
	return append(changes, slices.DeleteFunc(templates, func(template model.Change) bool {
		return template.Kind == model.Routine && slices.ContainsFunc(changes, func(c model.Change) bool { return c.Address == template.Address })
	})...), err
}

// inTerraformsTerms has the changes that someone has chosen for a group's machines, at the addresses that check-plan will see.
func inTerraformsTerms(listed model.Changes, group model.Group) (changes model.Changes) {
	for _, change := range listed {
		kind, name, _ := strings.Cut(change.Address, "/")
		resourceType := map[string]string{"LaunchTemplate": "aws_launch_template", "AutoscalingGroup": "aws_autoscaling_group"}[kind]
		if name != group.ASG || resourceType == "" {
			continue
		}
		change.Address, change.Fields = resourceType+"."+group.TerraformLabel(), nil
		// Any other field may differ only in how terraform has written it.
		change.Values = model.Where(change.Values, func(v model.Value) bool { return v.Weight != model.Incidental && verdict.IsSpecName(v.Field) })
		if !slices.ContainsFunc(change.Values, model.Value.NeedsApproval) && change.Action == "update" {
			change.Kind, change.Reason = model.Routine, ""
		}
		if len(change.Values) > 0 {
			changes = append(changes, change)
		}
	}
	return changes
}

func (p external) unappliedTemplates(ctx context.Context, of []model.Group) (changes model.Changes, err error) {
	future, errFuture := p.Future(ctx)
	groups, errGroups := p.Reader.Groups(ctx, of)
	for _, group := range groups {
		change := model.Change{Address: "aws_launch_template." + group.TerraformLabel(), Action: "update", Kind: model.Routine}
		switch next := future.Groups[group.Name]; {
		case len(next.UserData) == 0, group.IsNew():
			continue
		// It carries the hash of a nodeupconfig that has changed.
		case !bytes.Equal(group.Template.UserData, next.UserData):
			change.Kind = model.Content
		case group.Template.Image == next.MachineImage && group.Template.InstanceType == next.InstanceType:
			continue
		}
		changes = append(changes, change)
	}
	return changes, cmp.Or(errFuture, errGroups)
}
