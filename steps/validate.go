package steps

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h hop) validate(ctx context.Context, s *orchestrator.Session) error {
	if _, err := h.checkUnchanged(ctx, s); err != nil {
		return err
	}
	if err := h.clearRollMarks(ctx, s); err != nil {
		return err
	}
	if err := h.awaitTerminationHooks(ctx, s); err != nil {
		return err
	}
	if err := h.whileDiagnosing(h.awaitComplete)(ctx, s); err != nil {
		return err
	}
	changes, err := h.remainingChanges(ctx, s)
	if err != nil {
		return err
	}
	if left := changes.Of(model.Content, model.Forbidden); len(left) > 0 {
		if err := s.Record(h.reopenSecondPhase); err != nil {
			return err
		}
		return fault.New(fault.Failed, "part of the upgrade is not published: %s", model.Brief(left.Strings())).WithFix("A resume publishes it.")
	}
	// An image that resolves anew, or a digest that a registry withheld, is no part of the upgrade.
	if drift := changes.Of(model.Routine, model.Unrelated, model.Destructive); len(drift) > 0 {
		if err := s.Note("Still differs from the spec, but not because of the upgrade: " + model.Brief(drift.Strings())); err != nil {
			return err
		}
	}
	if h.Hop != h.Hops[len(h.Hops)-1] {
		return nil
	}
	if err := h.prune(ctx, s, changes); err != nil {
		return err
	}
	return h.remarkOnAutoscalers(ctx, s)
}

// awaitTerminationHooks waits for the old Nodes that a lifecycle hook keeps running. AWS lets a hook wait two hours for a heartbeat.
func (h hop) awaitTerminationHooks(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "lifecycle hooks", 2*time.Hour+h.timeout(), func(ctx context.Context) (string, error) {
		view, err := h.observe(ctx, h.Cluster.GroupsOf(model.Worker))
		var held []string
		for _, group := range view.Groups {
			for _, id := range group.Terminating {
				if node, joined := view.NodeOf(model.Instance{ID: id}); joined && (node.Kubelet != h.Version || node.Tainted) {
					held = append(held, fmt.Sprintf("%s of %s is still terminating", id, group.Name))
				}
			}
		}
		return model.Brief(held), err
	})
}

// remarkOnAutoscalers keeps "done" from hiding an autoscaler that was stopped already when the run found it.
func (u *Upgrade) remarkOnAutoscalers(ctx context.Context, s *orchestrator.Session) error {
	autoscalers, errAutoscalers := u.Kube.Autoscalers(ctx)
	pools, errPools := u.Kube.Pools(ctx)
	if err := cmp.Or(errAutoscalers, errPools); err != nil {
		return err
	}
	var remarks []string
	for _, stopped := range model.StoppedAutoscalers(autoscalers, pools) {
		remarks = append(remarks, stopped+". This run did not stop it.")
	}
	if len(remarks) == 0 {
		return nil
	}
	return s.Record(func(run *state.Run) { run.Remarks = remarks })
}

func (h hop) awaitComplete(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "the whole cluster to be at "+h.id(), h.timeout(), func(ctx context.Context) (string, error) {
		view, err := h.observe(ctx, h.Cluster.Groups)
		if err != nil {
			return "", err
		}
		// Waiting would not help.
		if stale := needingRoll(view, model.View.Stale); len(stale) > 0 {
			return "", fault.New(fault.Failed, "nodes of %s have turned stale again", stale[0].Name).WithFix("A resume replaces them.")
		}
		if missing, err := h.incomplete(ctx, view); err != nil || missing != "" {
			return missing, err
		}
		return h.unvalidated(ctx)
	})
}

// incomplete says what is not yet at the hop's version, or is left over from a roll.
func (h hop) incomplete(ctx context.Context, view model.View) (string, error) {
	var missing []string
	for _, node := range view.Nodes {
		if node.Kubelet != h.Version {
			missing = append(missing, fmt.Sprintf("node %s runs %s", node.Name, node.Kubelet))
		} else if node.Tainted || node.ScaleDownHeld {
			missing = append(missing, fmt.Sprintf("node %s is still marked", node.Name))
		}
	}
	if len(missing) > 0 {
		return model.Brief(missing), nil
	}
	if missing, err := h.unpublished(ctx, model.NodesPhase); err != nil || missing != "" {
		return missing, err
	}
	if stale, err := h.staleClasses(ctx, view.Groups); err != nil || len(stale) > 0 {
		return describeClasses(stale), err
	}
	if missing, err := h.controlPlaneFaults(ctx, view); err != nil || missing != "" {
		return missing, err
	}
	return h.laggingAddons(ctx, nil)
}

// IsComplete reports, without writing, whether the cluster is already all that a run would make it.
func (u *Upgrade) IsComplete(ctx context.Context, facts checks.Facts) (bool, error) {
	h := hop{u, u.Hops[len(u.Hops)-1]}
	view, err := facts.View()
	if err != nil || u.Cluster.Version != h.Version || len(needingRoll(view, model.View.Stale)) > 0 {
		return false, err
	}
	if missing, err := h.incomplete(ctx, view); err != nil || missing != "" {
		return false, err
	}
	if failures, err := facts.Validation(); err != nil || len(failures) > 0 {
		return false, err
	}
	changes, err := facts.Changes(h.Hop)
	toPrune := u.Options.Prune && len(changes.Of(model.Deferred)) > 0
	return err == nil && len(changes.Of(model.Content)) == 0 && !toPrune, nil
}

func (h hop) remainingChanges(ctx context.Context, s *orchestrator.Session) (model.Changes, error) {
	switch h.Options.Mode {
	case state.Direct:
		return h.Kops.DryRun(ctx, model.Scope{Phase: model.NodesPhase})
	case state.External:
		return h.unappliedFiles(ctx)
	}
	// Rendering again also brings up to date a checkout that this process has not rendered into yet.
	if err := h.render(ctx, s, model.NodesPhase); err != nil {
		return nil, err
	}
	_, changes, err := h.plan(ctx, s, model.NodesPhase)
	return changes, err
}

func (h hop) reopenSecondPhase(run *state.Run) {
	for _, id := range []string{idUpdateNodes, idApplyNodes, idVerifyNodeConfig} {
		if step := run.Step(id, h.id()); step != nil {
			step.State = state.StepPending
		}
	}
}
