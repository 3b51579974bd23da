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
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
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
		if missing, err := p.unapplied(ctx, phase); err != nil || missing == "" {
			return err
		}
	}
	return p.render(ctx, s, phase)
}

func (p external) Preview(ctx context.Context, _ func(string, error)) (model.Changes, error) {
	if err := p.checkRenderable(ctx); err != nil {
		return nil, err
	}
	return p.unappliedChanges(ctx, model.NodesPhase)
}

func (p external) Remaining(ctx context.Context, _ *orchestrator.Session) (model.Changes, error) {
	return p.unappliedChanges(ctx, model.NodesPhase)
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
		return p.unapplied(ctx, phase)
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
func (p external) unapplied(ctx context.Context, phase model.Phase) (string, error) {
	if missing, err := p.Unpublished(ctx, phase); err != nil || missing != "" {
		return missing, err
	}
	// An apply that failed halfway can have left out the addons.
	changes, err := p.unappliedChanges(ctx, phase)
	return model.Brief(changes.Strings()), err
}

// unappliedChanges looks at launch templates only in a roll. In an upgrade, the version shows whether they are applied.
func (p external) unappliedChanges(ctx context.Context, phase model.Phase) (model.Changes, error) {
	if p.restores() {
		return p.restoreChanges(ctx)
	}
	changes, err := p.unappliedFiles(ctx)
	if err != nil || !p.KeepsVersion {
		return changes, err
	}
	future, errFuture := p.Future(ctx)
	groups, errGroups := p.Reader.Groups(ctx, slices.DeleteFunc(slices.Clone(p.groupsOf(phase)), isHeld))
	for _, group := range groups {
		change := model.Change{Address: "LaunchTemplate/" + group.ASG, Action: "update", Kind: model.Routine}
		switch next := future.Groups[group.Name]; {
		case len(next.UserData) == 0:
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

// unappliedFiles uses kops to compare the files in S3 with the spec, for when we cannot run terraform.
func (p external) unappliedFiles(ctx context.Context) (model.Changes, error) {
	changes, err := p.Kops.PreviewDryRun(ctx, p.Version)
	// In all else, a direct update always wants something a little different from what terraform made. That goes
	// for the files that nodes boot from too, which we judge by their versions and hashes.
	return slices.DeleteFunc(changes.Of(model.Content), func(c model.Change) bool {
		return strings.HasPrefix(c.Address, "ManagedFile/nodeup") || strings.Contains(c.Address, "addons-"+model.KarpenterAddon)
	}), err
}
