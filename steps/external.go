package steps

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// awaitPipeline returns once S3 and EC2 show the user's apply, or stops the run to wait for it.
func (h hop) awaitPipeline(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	const handOver = "Commit kubernetes.tf and data/ as they are, and have your pipeline apply them with no -target and without rendering again."
	if h.ExternalWait > 0 {
		s.Log().Info(handOver)
	}
	err := s.Wait(ctx, "your pipeline", h.ExternalWait, func(ctx context.Context) (string, error) {
		// A pipeline that lost the hold-back shows up here, as a change to the workers' templates.
		if _, err := h.checkUnchanged(ctx, s); err != nil {
			return "", err
		}
		return h.unapplied(ctx, phase)
	})
	if timeout, ok := errors.AsType[*orchestrator.TimeoutError](err); ok {
		return fault.New(fault.Waiting, "%s for %s is rendered, and not applied yet: %s", whose(phase), h.id(), timeout.Missing).WithFix(handOver)
	}
	return err
}

// unapplied says what of a phase the pipeline has yet to apply, or returns "".
func (h hop) unapplied(ctx context.Context, phase model.Phase) (string, error) {
	if missing, err := h.unpublished(ctx, phase); err != nil || missing != "" {
		return missing, err
	}
	// An apply that failed halfway can have left out the addons.
	changes, err := h.unappliedFiles(ctx)
	return model.Brief(changes.Strings()), err
}

// unappliedFiles uses kops to compare the files in S3 with the spec, for when we cannot run terraform.
func (h hop) unappliedFiles(ctx context.Context) (model.Changes, error) {
	changes, err := h.Kops.PreviewDryRun(ctx, h.Version)
	// In all else, a direct update always wants something a little different from what terraform made. That goes
	// for the files that nodes boot from too, which we judge by their versions and hashes.
	return slices.DeleteFunc(changes.Of(model.Content), func(c model.Change) bool {
		return strings.HasPrefix(c.Address, "ManagedFile/nodeup") || strings.Contains(c.Address, "addons-"+model.KarpenterAddon)
	}), err
}
