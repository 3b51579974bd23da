package steps

import (
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// publishTimeout allows for EC2, whose reads can lag behind its writes.
const publishTimeout = time.Minute

func whose(phase model.Phase) string {
	if phase == model.ControlPlanePhase {
		return "the control plane's configuration"
	}
	return "the workers' configuration"
}

func (h hop) updateTitle(phase model.Phase) string {
	switch {
	case h.Options.Mode == state.Direct:
		return "publish " + whose(phase)
	case phase == model.ControlPlanePhase:
		return "render terraform, with the workers held back"
	}
	return "render terraform in full"
}

// phaseHolds serves the update, apply and verify steps of a phase.
func (h hop) phaseHolds(phase model.Phase) holdsFunc {
	holds := func(ctx context.Context, run *state.Run) (bool, error) {
		applyID := idApplyNodes
		if phase == model.ControlPlanePhase {
			applyID = idApplyControlPlane
		}
		// Rendered files live in the directory of one process. Until they are applied, each process renders its own.
		if h.Options.Mode != state.Direct && !run.Completed(applyID, h.id()) {
			return false, nil
		}
		missing, err := h.unpublished(ctx, phase)
		return missing == "", err
	}
	if phase == model.ControlPlanePhase {
		return untilStarted(idUpdateNodes, h.id(), holds)
	}
	return holds
}

func (h hop) update(phase model.Phase) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		// An abort publishes the version that the API servers have already, and may be what lets one of them boot.
		aborting := s.Run().Aborting
		if phase == model.NodesPhase && !aborting {
			// This is the line that keeps workers from running ahead of the API server, so no journal entry is trusted for it.
			if err := s.Wait(ctx, "every API server to be at "+h.id(), h.timeout(), h.serversBehind); err != nil {
				return err
			}
		}
		if _, err := h.expect(ctx, s, string(phase)); err != nil {
			return err
		}
		if h.Options.Mode == state.Direct {
			return h.updateDirectly(ctx, s, phase)
		}
		if h.Options.Mode == state.External && !aborting {
			// Once the pipeline has applied, the checkout is the user's again.
			if missing, err := h.unapplied(ctx, phase); err != nil || missing == "" {
				return err
			}
		}
		return h.render(ctx, s, phase)
	}
}

func (h hop) updateDirectly(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	scope, err := h.scopeOf(ctx, phase)
	if err != nil {
		return err
	}
	changes, err := h.Kops.DryRun(ctx, scope)
	if err != nil {
		return err
	}
	if err := h.approve(s, "kops's dry run", changes); err != nil {
		return err
	}
	// kops reads the spec again, and the dry run took time.
	if _, err := h.checkUnchanged(ctx, s); err != nil {
		return err
	}
	err = h.publish(ctx, s, "Publishing "+whose(phase)+" with kops update", func(ctx context.Context) error {
		return h.Kops.Update(ctx, scope)
	})
	if err == nil {
		err = h.confirmPinned(ctx, scope)
	}
	if err != nil {
		return err
	}
	return h.confirmPublished(ctx, s, phase)
}

// approve shows a plan, and refuses it if it has a change that the user did not allow.
func (u *Upgrade) approve(s *orchestrator.Session, source string, changes model.Changes) error {
	changes = model.Where(changes, func(c model.Change) bool { return c.Kind != model.Deferred })
	refused := changes.Refused(u.Options.AllowChanges)
	for _, change := range refused {
		s.Log().Warn("Refused: " + change.String())
	}
	if len(refused) > 0 {
		return Refusal(source, refused)
	}
	s.Log().Info(fmt.Sprintf("%s in %s.", model.Count(len(changes), "change"), source))
	for _, change := range changes {
		s.Log().Info("  " + change.String())
	}
	return nil
}

// Refusal is the error for a plan with changes that must not be applied.
func Refusal(source string, refused model.Changes) error {
	return fault.New(fault.Blocked, "%s was refused: %s", source, model.Brief(refused.Strings())).WithFix("%s", refused.Remedy())
}

// serversBehind names the API servers that are not at the hop's version yet.
func (h hop) serversBehind(ctx context.Context) (string, error) {
	view, err := h.observe(ctx, h.Cluster.APIGroups())
	if err != nil {
		return "", err
	}
	var behind []string
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			// One that is still booting may have read the old configuration.
			node, joined := view.NodeOf(instance)
			if joined && node.Kubelet.Before(h.Version) || !joined && !instance.Warm && instance.ConfigHash != group.Config.Hash() {
				behind = append(behind, instance.ID+" of "+group.Name)
			}
		}
	}
	// An instance that is shutting down, or that is in no group, can still be serving.
	for _, node := range view.Nodes {
		if node.ServesAPI && node.Ready && node.Kubelet.Before(h.Version) {
			behind = append(behind, fmt.Sprintf("node %s runs %s", node.Name, node.Kubelet))
		}
	}
	return model.Brief(behind), nil
}
