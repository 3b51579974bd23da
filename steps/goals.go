package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// SetGoals says what a run wants of each group. It must come before the steps are listed.
func (u *Upgrade) SetGoals(ctx context.Context, run *state.Run) error {
	var saved Saved
	if run.Restore.Run != "" {
		var err error
		if saved, err = ReadSavedAt(ctx, u.Journal, run.Restore.Run, run.Restore.Hop); err != nil {
			return err
		}
	}
	canHold := u.anyPublisher().CanHoldGroups()
	u.Cluster.Groups = slices.Clone(u.Cluster.Groups)
	for i, group := range u.Cluster.Groups {
		goal := model.Goal{BootedEtcd: group.Goal.BootedEtcd, LastEtcd: group.Goal.LastEtcd}
		// A bastion is no node, and Karpenter has expireAfter.
		if u.Options.MaxAge.Duration > 0 && group.Role != model.Bastion && !group.Karpenter {
			goal.LaunchedAfter = run.StartedAt.Add(-u.Options.MaxAge.Duration)
		}
		switch boot, isSaved := saved.target(run.Restore, group.Name); {
		case isSaved && slices.Contains(run.Restore.Groups, group.Name):
			boot, err := u.Revisions().whole(ctx, group, boot)
			if err != nil {
				return err
			}
			boot.EtcdDigest = saved.Groups[group.Name].EtcdDigest
			goal.Restore = &boot
		case run.Restore.Run != "":
			goal.LeftOut, goal.Held = true, true
		case group.Role == model.Worker && !IsChosen(u.Options, group):
			goal.LeftOut, goal.Held = true, canHold
		}
		u.Cluster.Groups[i].Goal = goal
	}
	return nil
}

// IsChosen reports whether --group and --skip-group leave a worker group in.
func IsChosen(options state.Options, group model.Group) bool {
	return (len(options.Groups) == 0 || slices.Contains(options.Groups, group.Name)) && !slices.Contains(options.SkipGroups, group.Name)
}

// Reopen has a run check again, and go through its second phase again, with canaries of its own. It goes through the first
// again too, if that is for one of the groups that are to get something else.
func Reopen(run *state.Run, retargeted []model.Group) {
	current, _ := currentHop(run)
	if slices.ContainsFunc(retargeted, func(g model.Group) bool { return g.Role.ServesAPI() }) {
		reopen(run, current, idUpdateControlPlane, idApplyControlPlane, idRollControlPlane)
	}
	if !run.Started(idUpdateNodes, current) {
		return
	}
	reopen(run, current, idUpdateNodes, idApplyNodes, idVerifyNodeConfig, idRollNodes)
	// Half an update must be repaired first.
	if !run.Publishing {
		reopen(run, current, idPreflight)
	}
	run.CanariesPassed, run.Baseline.Step, run.GroupsLeft = nil, "", nil
	delete(run.Progress.Baked, run.To)
}

// ReopenForAddons has a run make its last update again, which publishes them all.
func ReopenForAddons(run *state.Run) {
	current, _ := currentHop(run)
	if run.Started(idUpdateNodes, current) {
		reopen(run, current, idUpdateNodes, idApplyNodes, idVerifyNodeConfig)
		return
	}
	reopen(run, current, idUpdateControlPlane, idApplyControlPlane)
}

// ReopenServersBack has a rollback publish for the control plane again, since etcd's manifests follow the spec.
func ReopenServersBack(run *state.Run) {
	if run.Started(idUpdateControlPlane, run.To) && !run.Completed(idRollControlPlane, run.To) {
		reopen(run, run.To, idUpdateControlPlane, idApplyControlPlane)
	}
}

// ReopenAfterAbort has a run publish again what its abort may have put back.
func ReopenAfterAbort(run *state.Run) {
	if run.Aborting {
		run.Rejected = slices.DeleteFunc(run.Rejected, func(rejection state.Rejection) bool { return rejection.Run == run.ID })
	}
	if run.Restore.Run == run.ID {
		run.Restore = state.Restore{}
		reopen(run, run.To, idUpdateControlPlane, idApplyControlPlane, idUpdateNodes, idApplyNodes, idVerifyNodeConfig)
	}
}

func reopen(run *state.Run, hop string, ids ...string) {
	for _, id := range ids {
		if step := run.Step(id, hop); step != nil {
			step.State = state.StepPending
		}
	}
}

// withAllGroups returns the cluster with no group left out.
func (u *Upgrade) withAllGroups() model.Cluster {
	cluster := u.Cluster
	cluster.Groups = slices.Clone(cluster.Groups)
	for i := range cluster.Groups {
		cluster.Groups[i].Goal.LeftOut, cluster.Groups[i].Goal.Held = false, false
	}
	return cluster
}

// ComesBackForGroupsLeft reports whether the run stays open while a group that is left out has anything pending.
func (u *Upgrade) ComesBackForGroupsLeft() bool { return !u.program().publishing.OnlyRestores }

// HasGroupsLeft reports whether a group that is left out has anything pending.
func (u *Upgrade) HasGroupsLeft(ctx context.Context) (bool, error) {
	names, err := u.lastHop().groupsLeft(ctx)
	return len(names) > 0, err
}

// groupsLeft names those that were left out, and are not what the spec gives.
func (h hop) groupsLeft(ctx context.Context) (names []string, err error) {
	publisher := h.publisher()
	publisher.Cluster = h.withAllGroups()
	leftOut := model.Where(publisher.Cluster.GroupsOf(model.Worker), func(g model.Group) bool { return !IsChosen(h.Options, g) })
	if len(leftOut) == 0 || !h.ComesBackForGroupsLeft() {
		return nil, nil
	}
	view, errView := h.reader().View(ctx, leftOut)
	publisher.KeepsVersion = true
	changes, errPreview := publisher.Mode().Preview(ctx, func(string, error) {})
	for _, group := range view.Groups {
		isPending := slices.ContainsFunc(changes, func(c model.Change) bool {
			return c.IsOf(group.Group) && (c.ChangesWhatBoots() || c.Kind != model.Routine)
		})
		if isPending || group.Unpublished(h.Version) != "" || len(view.Stale(group)) > 0 || group.Karpenter && len(view.Drifted(h.Version)) > 0 {
			names = append(names, group.Name)
		}
	}
	return names, cmp.Or(errView, errPreview)
}

// HalfDone names the groups that are left out, although a roll or an update of theirs has begun.
func (u *Upgrade) HalfDone(ctx context.Context) (names []string, err error) {
	groups, err := u.reader().Groups(ctx, model.Where(u.Cluster.GroupsOf(model.Worker), func(g model.Group) bool { return g.Goal.LeftOut }))
	for _, group := range model.Where(groups, model.GroupView.IsHalfDone) {
		names = append(names, group.Name)
	}
	return names, err
}

// stopForGroupsLeft ends a process, and not the run, which has nothing paused or marked by now.
func stopForGroupsLeft(s *orchestrator.Session, names []string) error {
	if err := s.Record(func(run *state.Run) { run.GroupsLeft = names }); err != nil || len(names) == 0 {
		return err
	}
	return fault.New(fault.Waiting, "everything is done except the groups that were left out: %s", model.Brief(names)).
		WithFix("The cluster is safe to leave. Resume with --group when you want them replaced.")
}
