package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// ofRoll puts back what was saved. kops cannot render the old configuration, since the edits are in the spec.
func (a abort) ofRoll(ctx context.Context, view model.View) ([]string, error) {
	s := a.session
	if !s.Run().Started(idUpdateControlPlane, a.id()) || !s.Run().SavedBoots {
		return a.ofUpgrade(ctx, view)
	}
	restore, remarks, err := a.chooseRestore(ctx, s.Run(), view)
	if err != nil {
		return nil, err
	}
	for _, group := range a.createdBy(s.Run()) {
		remarks = append(remarks, group.Name+" was not there before the roll, and stays as it is. "+RemoveGroup(group.Name))
	}
	if AutoscalerHasNoGroups(s.Run()) {
		remarks = append(remarks, NoGroupsUntilAnUpdate)
	}
	if restore.Run == "" {
		// An apply now would publish what the roll had only rendered.
		if a.Publishing().RendersFiles {
			remarks = append(remarks, "Discard any changes to kubernetes.tf and data/, or commits of them, that have not been applied.")
		}
		return append(remarks, "No group's configuration was put back."), nil
	}
	if err := s.Record(func(run *state.Run) { run.Restore = restore }); err != nil {
		return nil, err
	}
	if err := a.SetGoals(ctx, s.Run()); err != nil {
		return nil, err
	}
	for _, run := range []runFunc{a.update(model.NodesPhase), a.apply(model.NodesPhase), a.publisher().AwaitNodeClasses, a.replaceStranded} {
		if err := (scaling{a.hop}).whilePaused(run)(ctx, s); err != nil {
			return nil, err
		}
	}
	remarks = append(remarks, "New instances boot as they did before the roll. Addons, etcd's settings and IAM policies are not put back.")
	if ChangedWorkers(s.Run()) {
		remarks = append(remarks, "Workers that the roll has launched are still running. `kops-safe-upgrade rollback` replaces them.")
	}
	forward, err := a.rollbackRemarks(ctx, s.Run())
	return append(remarks, forward...), err
}

// takeBackPending follows the update of an abort, which has also published the edits that were pending for some groups.
func (a abort) takeBackPending(ctx context.Context, phase model.Phase) (remarks []string, err error) {
	run := a.session.Run()
	if !run.SavedBoots {
		return nil, nil
	}
	// What was saved is of the first hop.
	wasUpdated := func(g model.Group) bool {
		if g.Role.ServesAPI() {
			return a.id() == run.From
		}
		return phase == second && !g.Karpenter && !ChangedWorkers(run)
	}
	view, err := a.reader().View(ctx, model.Where(a.Cluster.KubeletGroups(), wasUpdated))
	if err != nil {
		return nil, err
	}
	restore, remarks, err := a.chooseRestore(ctx, run, view)
	if err != nil || restore.Run == "" {
		return remarks, err
	}
	// The next render, after the pipeline's turn, would bring them again.
	if a.Publishing().AwaitsUser {
		return append(remarks, "Your pipeline has applied the edits that were pending for "+model.Brief(restore.Groups)+", which no node has tried. Revert them in the spec, or `roll`."), nil
	}
	// The goals are for this write alone, since another try begins with the update again.
	defer func(all model.Cluster) { a.Cluster = all }(a.Cluster)
	if err := a.SetGoals(ctx, &state.Run{Restore: restore}); err != nil {
		return nil, err
	}
	return append(remarks, "The edits that were pending for "+model.Brief(restore.Groups)+" stay unpublished."), inTurn(a.update(second), a.apply(second))(ctx, a.session)
}

// chooseRestore picks the groups that the roll has changed, and that can go back. It is zero if there are none.
func (a abort) chooseRestore(ctx context.Context, run *state.Run, view model.View) (restore state.Restore, remarks []string, err error) {
	// An earlier try has chosen.
	if run.Restore.Run != "" {
		return run.Restore, nil, nil
	}
	saved, err := ReadSaved(ctx, a.Journal, run.ID)
	if err != nil {
		return restore, nil, err
	}
	hasNewServer := slices.ContainsFunc(view.Groups, func(g model.GroupView) bool {
		return g.Role.ServesAPI() && slices.ContainsFunc(g.Instances, func(i model.Instance) bool { return model.IsNewer(i.Revision, saved.Groups[g.Name].Revision) })
	})
	for _, group := range view.Groups {
		boot, isSaved := saved.Groups[group.Name]
		if !isSaved || group.Launches(boot) || run.Targets[group.Name].IsHeld {
			continue
		}
		image := &inspect.MachineImage{}
		if boot.Image != "" {
			if image, err = a.Inspector.Cloud.MachineImage(ctx, boot.Image); err != nil {
				return restore, nil, err
			}
		}
		keeps := group.Name + " keeps its new configuration, since "
		switch {
		// Half of it would be worse than either.
		case !group.Bootable():
		case image == nil:
			remarks = append(remarks, keeps+"its old image "+boot.Image+" no longer exists.")
			continue
		// A newer kops has changed etcd's manifests and the addons too.
		case group.Role.ServesAPI() && hasNewServer, (group.Role.ServesAPI() || boot.Addon != nil) && saved.Kops != a.KopsVersion:
			remarks = append(remarks, keeps+"nodes or addons already depend on that.")
			continue
		}
		restore.Run, restore.Groups = run.ID, append(restore.Groups, group.Name)
	}
	return restore, remarks, nil
}
