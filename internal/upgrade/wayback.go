package upgrade

import (
	"context"
	"errors"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// undoing is what a rollback of one run would put back.
type undoing struct {
	state.Restore
	run  *state.Run
	view model.View
	// created names the groups that were not there before it, and mixed those with outdated nodes that it has not changed.
	created, mixed []string
}

// findWayBack takes the last run that has changed the workers, and gives the upgrade its goals. It passes over an aborted run
// of which nothing is left, and over one that had nothing to do for them.
func (s Service) findWayBack(ctx context.Context, upgrade *steps.Upgrade, last *state.Run) (*undoing, error) {
	if !last.Finished() && last.Kind != state.KindRollback && !steps.ChangedWorkers(last) {
		return nil, fault.New(fault.Usage, "the unfinished %s has not changed the workers", last.Purpose()).
			WithFix("End it with `kops-safe-upgrade abort`, or take the control plane back with `kops-safe-upgrade rollback --control-plane`.")
	}
	for run := last; ; {
		back, err := s.undo(ctx, upgrade, run)
		if err != nil || back != nil && back.isWorthIt(run) {
			return back, err
		}
		if back != nil {
			if err := back.checkCanBePassed(upgrade.Options); err != nil {
				return nil, err
			}
		}
		if len(run.Earlier) == 0 {
			return nil, fault.New(fault.Usage, "no recorded run has changed those workers").WithFix("To go back, revert the spec and run `kops-safe-upgrade roll`.")
		}
		if run, err = s.readEarlier(ctx, run.Earlier[len(run.Earlier)-1]); err != nil {
			return nil, err
		}
	}
}

func (s Service) readEarlier(ctx context.Context, id string) (*state.Run, error) {
	reading, err := s.Journal.ReadEarlier(ctx, id)
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return nil, explain(err)
	}
	if run := s.ownRun(reading); run != nil {
		return run, nil
	}
	return nil, fault.New(fault.Usage, "the record of the run %s is gone", id).WithFix("To go back, revert the spec and run `kops-safe-upgrade roll`.")
}

// isWorthIt is given the run at which the search has arrived. A second rollback goes to the same point as the first.
func (u *undoing) isWorthIt(at *state.Run) bool {
	if len(u.Groups) == 0 {
		return false
	}
	if at.State != state.Aborted || at.Kind.GoesBack() {
		return true
	}
	return slices.ContainsFunc(u.view.Groups, func(g model.GroupView) bool {
		return !g.Launches(*g.Goal.Restore) || len(u.view.Outdated(g)) > 0 || len(u.view.Drifted(g.Goal.Restore.Version)) > 0
	})
}

// undo returns nil for a run that has published nothing for the workers.
func (s Service) undo(ctx context.Context, upgrade *steps.Upgrade, at *state.Run) (back *undoing, err error) {
	isRestored := func(g model.Group) bool { return slices.Contains(at.Restore.Groups, g.Name) }
	if at.Kind == state.KindControlPlaneRollback && !slices.ContainsFunc(s.Cluster.GroupsOf(model.Worker), isRestored) {
		return nil, nil
	}
	back = &undoing{run: at}
	if at.Kind.GoesBack() {
		if back.run, err = s.readEarlier(ctx, at.Restore.Run); err != nil {
			return nil, err
		}
	}
	switch {
	case !steps.ChangedWorkers(back.run):
		return nil, nil
	case !back.run.SavedBoots:
		return nil, fault.New(fault.Usage, "the last run did not save what the workers booted before it").
			WithFix("An earlier release began it. To go back, revert the spec and run `kops-safe-upgrade roll`.")
	}
	if err := s.chooseTargets(ctx, upgrade, back, at); err != nil {
		return nil, err
	}
	if len(back.Groups) == 0 {
		return back, nil
	}
	if err := upgrade.SetGoals(ctx, &state.Run{Restore: back.Restore}); err != nil {
		return nil, err
	}
	back.view, err = upgrade.View(ctx, upgrade.Cluster.Restored())
	return back, err
}

// checkCanBePassed is for a run with nothing to put back. To go on to the one before must not take back what nobody has asked for.
func (u *undoing) checkCanBePassed(options state.Options) error {
	created := model.Where(u.created, func(name string) bool {
		return u.run.Targets[name].IsNew && !u.run.Targets[name].IsHeld && steps.IsChosen(options, model.Group{Name: name})
	})
	switch {
	case len(created) > 0:
		return fault.New(fault.Usage, "%s has left nothing but the new group %s, which a rollback does not delete", titleOf(u.run), model.Brief(created)).
			WithFix("%s", steps.RemoveGroup(created[0]))
	case !u.run.Finished() && len(u.run.GroupsLeft) == 0:
		return fault.New(fault.Usage, "the unfinished %s has not changed those workers", u.run.Purpose()).WithFix("Check --group and --skip-group, or end it with `kops-safe-upgrade abort`.")
	}
	return nil
}

// chooseTargets takes the chosen groups that the run has changed.
func (s Service) chooseTargets(ctx context.Context, upgrade *steps.Upgrade, back *undoing, at *state.Run) error {
	saved, err := steps.ReadSavedAt(ctx, s.Journal, back.run.ID, at.Restore.Hop)
	if err != nil {
		return err
	}
	lastKops, err := upgrade.Store.LastKopsVersion(ctx)
	if err != nil {
		return err
	}
	view, err := upgrade.View(ctx, s.Cluster.GroupsOf(model.Worker))
	if err != nil {
		return err
	}
	back.Restore = state.Restore{Run: back.run.ID, Hop: at.Restore.Hop, Revisions: map[string]string{}}
	for _, group := range view.Groups {
		if _, isSaved := saved.Groups[group.Name]; !isSaved && len(saved.Ran[group.Name]) == 0 {
			back.created = append(back.created, group.Name)
			continue
		}
		boot, wasChanged := saved.Previous(back.run, group)
		wasChanged = wasChanged || slices.Contains(at.Restore.Groups, group.Name) || isAboutToChange(at, group.Group)
		if !steps.IsChosen(upgrade.Options, group.Group) {
			continue
		}
		if !wasChanged {
			if len(view.Outdated(group)) > 0 {
				back.mixed = append(back.mixed, group.Name)
			}
			continue
		}
		if err := checkRestorable(upgrade, group.Group, boot, saved.Kops == lastKops); err != nil {
			return err
		}
		back.Groups, back.Revisions[group.Name] = append(back.Groups, group.Name), boot.Revision
	}
	return nil
}

func checkRestorable(upgrade *steps.Upgrade, group model.Group, boot model.Boot, isSameKops bool) error {
	fix := "To take it back, revert its spec and run `kops-safe-upgrade roll`."
	if group.Role == model.Worker {
		fix = "Leave it out with --skip-group " + group.Name + ". " + fix
	}
	switch {
	case boot.Config == nil:
		return fault.New(fault.Usage, "the nodeupconfig that %s ran before was overwritten, and no copy is left", group.Name).WithFix("%s", fix)
	case group.Karpenter && upgrade.Cluster.HasGeneratedPools(upgrade.KopsVersion) && (boot.Addon == nil || !isSameKops):
		return fault.New(fault.Usage, "Karpenter's classes are in one addon with Karpenter itself, which a newer kops has changed").WithFix("%s", fix)
	}
	return nil
}

// isAboutToChange holds in an unfinished run, which may have rendered for a group what a pipeline has yet to apply.
func isAboutToChange(run *state.Run, group model.Group) bool {
	if run.Finished() || run.Kind == state.KindRollback || !steps.IsChosen(run.Options, group) {
		return false
	}
	return run.Targets == nil || run.Targets[group.Name].IsNew
}

func (u *undoing) notices(last *state.Run, plan *Plan) (notices []string) {
	if u.run.ID != last.ID && !plan.NothingToDo {
		notices = append(notices, "This takes back "+titleOf(u.run)+", which began on "+u.run.StartedAt.Format("2006-01-02 at 15:04 MST")+".")
	}
	for _, name := range u.created {
		notices = append(notices, name+" was not there before that run, and stays. "+steps.RemoveGroup(name))
	}
	for _, name := range u.mixed {
		notices = append(notices, name+" stays, since that run has not changed it, although some of its nodes are not what it launches. "+
			"If an earlier run has left it so, take that back with `kops-safe-upgrade rollback --group "+name+"`.")
	}
	return notices
}

func (u *undoing) rejections() (rejected []state.Rejection) {
	for _, group := range u.view.Groups {
		rejected = append(rejected, rejection(u.run, group, *group.Goal.Restore)...)
	}
	return rejected
}
