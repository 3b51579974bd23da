package steps

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (h completion) step(title string, watch wrapper) step {
	return step{idValidate, title, never, func(ctx context.Context, s *orchestrator.Session) error { return h.validate(ctx, s, watch) }}
}

func (h completion) validate(ctx context.Context, s *orchestrator.Session, watch wrapper) error {
	if err := h.publisher().CheckUnchanged(ctx, s); err != nil {
		return err
	}
	if err := inTurn(h.hooks().catchUp, h.marks().clearAll, h.awaitTerminationHooks, watch(h.awaitComplete))(ctx, s); err != nil {
		return err
	}
	isLast := h.Hop == h.Hops[len(h.Hops)-1]
	groupsLeft, err := h.groupsLeft(ctx)
	if err != nil {
		return err
	}
	// The last render must hold nothing back.
	if isLast && len(groupsLeft) == 0 && h.ComesBackForGroupsLeft() {
		h.Cluster = h.withAllGroups()
	}
	changes, err := h.publisher().Mode().Remaining(ctx, s)
	if err != nil {
		return err
	}
	if left := model.Where(changes, h.isPartOfRun); len(left) > 0 {
		if err := s.Record(func(run *state.Run) { reopen(run, h.id(), idUpdateNodes, idApplyNodes, idVerifyNodeConfig) }); err != nil {
			return err
		}
		return fault.New(fault.Failed, "part of the run is not published: %s", model.Brief(model.Changes(left).Strings())).WithFix("A resume publishes it.")
	}
	// An image that resolves anew, or a digest that a registry withheld, is no part of the upgrade.
	if drift := changes.Of(model.Routine, model.Unrelated, model.Destructive); len(drift) > 0 {
		if err := s.Note("Still differs from the spec, but not because of the run: " + model.Brief(drift.Strings())); err != nil {
			return err
		}
	}
	if err := h.engine(s, idValidate).Verify(ctx, h.program().toleratesFaults); err != nil {
		return err
	}
	if !isLast {
		return nil
	}
	pruned, err := h.publisher().Prune(ctx, s, changes)
	if err == nil && pruned {
		err = h.awaitComplete(ctx, s)
	}
	if err != nil {
		return err
	}
	if err := stopForGroupsLeft(s, groupsLeft); err != nil {
		return err
	}
	if err := specBack(h).liftEtcdPin(ctx, s); err != nil {
		return err
	}
	if err := cmp.Or(h.NoteBootedEtcd(ctx, s), h.noteSeen(ctx, s, h.Cluster.KubeletGroups())); err != nil {
		return err
	}
	return h.remark(ctx, s)
}

// isPartOfRun holds for a change that the run is not complete without. A new image is what a roll may be for.
func (h completion) isPartOfRun(change model.Change) bool {
	return change.Kind == model.Content || change.Kind == model.Forbidden || h.program().publishing.KeepsVersion && change.ChangesWhatBoots()
}

// awaitTerminationHooks waits for the old Nodes that a lifecycle hook keeps running.
func (h completion) awaitTerminationHooks(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "lifecycle hooks", model.LongestHook+h.timeout(), func(ctx context.Context) (string, error) {
		view, err := h.watched().View(ctx, h.Cluster.GroupsOf(model.Worker))
		var held []string
		for _, group := range view.Groups {
			for _, id := range group.Terminating {
				if node, joined := view.NodeOf(model.Instance{ID: id}); joined && !group.Goal.LeftOut && (node.Kubelet != group.Goal.VersionIn(h.Version) || node.Tainted) {
					held = append(held, fmt.Sprintf("%s of %s is still terminating", id, group.Name))
				}
			}
		}
		return model.Brief(held), err
	})
}

// remark keeps "done" from hiding an autoscaler that was stopped, or a group that was short, when the run found it.
func (h completion) remark(ctx context.Context, s *orchestrator.Session) error {
	autoscalers, errAutoscalers := h.Kube.Autoscalers(ctx)
	pools, errPools := h.Kube.Pools(ctx)
	groups, errGroups := h.reader().Groups(ctx, h.Cluster.GroupsOf(model.Worker))
	if err := cmp.Or(errAutoscalers, errPools, errGroups); err != nil {
		return err
	}
	remarks, err := h.rollbackRemarks(ctx, s.Run())
	if err != nil {
		return err
	}
	for _, stopped := range model.StoppedAutoscalers(autoscalers, pools) {
		remarks = append(remarks, stopped+". This run did not stop it.")
	}
	for _, group := range model.Where(groups, wasAsShort(s.Run())) {
		remarks = append(remarks, fmt.Sprintf("%s has %d of %d instances, which is no fewer than before the run.", group.Name, len(group.Members()), group.Desired))
	}
	if len(remarks) == 0 {
		return nil
	}
	return s.Record(func(run *state.Run) { run.Remarks = remarks })
}
