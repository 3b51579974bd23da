package upgrade

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// point is what the whole cluster ran before one hop of a run.
type point struct {
	undoing
	saved   steps.Saved
	version model.Version
	// isLatest is false if a later run has changed the workers, which then go back only if they must.
	isLatest bool
}

// prepareServersBack plans a rollback of the last hop that has changed the control plane.
func (s Service) prepareServersBack(ctx context.Context, last *state.Run, request Request) (*steps.Upgrade, *Plan, error) {
	upgrade, err := s.newRollback(ctx, last, request)
	if err != nil {
		return nil, nil, err
	}
	s.Log.Info("Checking whether " + s.Cluster.Name + " can go back. Nothing is written.")
	view, err := upgrade.Facts(ctx).View()
	if err != nil {
		return nil, nil, fault.New(fault.Blocked, "the cluster cannot be seen: %w", err).
			WithFix("Run from a network that reaches the API. If etcd has lost its quorum, bring a member back first; `kops-safe-upgrade status` shows how to restore it.")
	}
	back, err := s.findPoint(ctx, view, last)
	if err != nil {
		return nil, nil, err
	}
	if err := back.chooseGroups(ctx, upgrade, view); err != nil {
		return nil, nil, err
	}
	upgrade.From, upgrade.Hops = newestIn(view, s.Cluster.Version), back.hops(view, s.Cluster.Version)
	if err := upgrade.SetGoals(ctx, &state.Run{Restore: back.Restore}); err != nil {
		return nil, nil, err
	}
	facts := upgrade.Facts(ctx)
	request.mustRun = !last.Finished()
	plan, err := s.assess(ctx, upgrade, facts, upgrade.From, request)
	if plan != nil {
		plan.startedAt, plan.restore, plan.rejects = time.Now().UTC(), back.Restore, back.rejections(view)
		plan.Notices = slices.Concat(back.notices(last, plan), plan.Notices, back.whatStays(upgrade, plan))
		err = cmp.Or(err, back.checkEtcdSettings(ctx, upgrade, facts, plan))
	}
	return upgrade, plan, err
}

// findPoint passes over the runs that left the control plane as it was, and over one that found it halfway.
func (s Service) findPoint(ctx context.Context, view model.View, last *state.Run) (*point, error) {
	isLatest := true
	for run := last; ; {
		back, err := s.pointBefore(ctx, view, run)
		if err != nil {
			return nil, err
		}
		if back != nil {
			back.isLatest = isLatest
			return back, nil
		}
		// Whoever is in the middle of a bad roll of workers does not mean to undo the upgrade before it.
		if !run.Finished() && !run.Kind.GoesBack() {
			return nil, fault.New(fault.Usage, "the unfinished %s has not changed the control plane", run.Purpose()).
				WithFix("Undo it with `kops-safe-upgrade rollback`, or end it with `kops-safe-upgrade abort`. After that, this command takes back an earlier run.")
		}
		if len(run.Earlier) == 0 {
			return nil, fault.New(fault.Usage, "no recorded run has saved an earlier control plane").WithFix("To undo an edit, revert the spec and run `kops-safe-upgrade roll`.")
		}
		isLatest = isLatest && (run.Kind.GoesBack() || !steps.ChangedWorkers(run))
		if run, err = s.readEarlier(ctx, run.Earlier[len(run.Earlier)-1]); err != nil {
			return nil, err
		}
	}
}

// pointBefore returns nil for a run that is to be passed over. A second rollback goes to the same point as the first.
func (s Service) pointBefore(ctx context.Context, view model.View, at *state.Run) (back *point, err error) {
	hop, hasBegun := steps.LastServersHop(at)
	back = &point{undoing: undoing{run: at}}
	switch {
	case at.Kind == state.KindControlPlaneRollback:
		hop = at.Restore.Hop
		if back.run, err = s.readEarlier(ctx, at.Restore.Run); err != nil {
			return nil, err
		}
	case !hasBegun:
		return nil, nil
	case !at.SavedBoots:
		return nil, fault.New(fault.Usage, "%s did not save what the control plane booted before it", titleOf(at)).WithFix("An earlier release began it. Go forward, with the spec corrected.")
	}
	back.Restore = state.Restore{Run: back.run.ID, Hop: hop, Revisions: map[string]string{}}
	if back.saved, err = steps.ReadSavedAt(ctx, s.Journal, back.run.ID, hop); err != nil {
		return nil, err
	}
	var versions []model.Version
	differs := at.Kind.GoesBack()
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role.ServesAPI() }) {
		boot := back.saved.PreviousServer(back.run, group.Name)
		versions = append(versions, boot.Version)
		differs = differs || !group.Launches(boot) || slices.ContainsFunc(group.Instances, func(i model.Instance) bool { return !boot.Launched(i) })
		differs = differs || back.hasLeftOtherEtcd(group)
	}
	if versions = slices.Compact(versions); !differs || len(versions) != 1 || versions[0].IsZero() {
		return nil, nil
	}
	back.version = versions[0]
	return back, nil
}

// chooseGroups takes the whole control plane, the workers that would be too new for it, and those that the same run has changed.
func (p *point) chooseGroups(ctx context.Context, upgrade *steps.Upgrade, view model.View) error {
	lastKops, err := upgrade.Store.LastKopsVersion(ctx)
	if err != nil {
		return err
	}
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role != model.Bastion }) {
		boot, goesBack := p.saved.PreviousServer(p.run, group.Name), true
		if group.Role == model.Worker {
			if boot.Version.IsZero() {
				p.created = append(p.created, group.Name)
				continue
			}
			boot, goesBack = p.saved.Previous(p.run, group)
			goesBack = steps.IsChosen(upgrade.Options, group.Group) && (goesBack && p.isLatest || view.IsAheadOf(group, p.version))
		}
		if !goesBack {
			continue
		}
		if err := checkRestorable(upgrade, group.Group, boot, p.saved.Kops == lastKops); err != nil {
			return err
		}
		p.Groups, p.Revisions[group.Name] = append(p.Groups, group.Name), boot.Revision
	}
	return nil
}

// newestIn is the newest version that the spec, a node or a group's configuration has.
func newestIn(view model.View, spec model.Version) model.Version {
	versions := append(view.Kubelets(model.ControlPlane, model.APIServer, model.Worker), spec)
	for _, group := range view.Groups {
		versions = append(versions, group.Config.Version, group.Config.KubeProxy)
	}
	return slices.MaxFunc(versions, model.Version.Compare)
}

// hops has the workers go first only if they must, since the control plane may be in no state to drain them.
func (p *point) hops(view model.View, spec model.Version) []model.Hop {
	workers := model.Where(view.Groups, func(g model.GroupView) bool { return g.Role == model.Worker && slices.Contains(p.Groups, g.Name) })
	if slices.ContainsFunc(workers, func(g model.GroupView) bool { return view.IsAheadOf(g, p.version) }) {
		return []model.Hop{{Version: newestIn(view, spec), RollsWorkers: true}, {Version: p.version}}
	}
	return []model.Hop{{Version: p.version, RollsWorkers: len(workers) > 0}}
}

// rejections has all that the run was to bring, also to the groups that it never got to.
func (p *point) rejections(view model.View) (rejected []state.Rejection) {
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role != model.Bastion }) {
		before := group.Boot()
		if slices.Contains(p.Groups, group.Name) {
			before = p.saved.PreviousServer(p.run, group.Name)
		}
		rejected = append(rejected, rejection(p.run, group, before)...)
	}
	return rejected
}

func (p *point) whatStays(upgrade *steps.Upgrade, plan *Plan) []string {
	switch {
	case plan.NothingToDo:
		return nil
	case p.saved.Kops != upgrade.KopsVersion:
		return []string{"The addons, etcd's manifests and the IAM policies of kops " + upgrade.KopsVersion.String() + " stay. The nodes go back to those of kops " +
			p.saved.Kops.String() + ", so a later `kops update` has something for them."}
	}
	return []string{"kops's addons go back to those for " + p.version.String() + ", unless that update would change more than files. IAM policies stay."}
}

func (p *Plan) describeServersBack(upgrade *steps.Upgrade, facts checks.Facts) {
	// The preview has the version set back, and no pin.
	p.Changes = model.Where(p.Changes, func(c model.Change) bool { return !strings.Contains(c.Address, "etcd-cluster-spec") })
	p.Notices = append(groupNotices(upgrade), "etcd keeps its data and its version.")
	if edits, err := facts.SpecEdits(); err == nil && len(edits) > 0 {
		p.Notices = append(p.Notices, "These fields of the spec are set back, or pinned: "+steps.FieldsOf(edits)+".")
	}
	if p.To.Minor < p.From.Minor {
		p.Notices = append(p.Notices, "No check covers what is written after it has looked, or an operator that has adapted to "+p.From.Series()+".")
	}
	if upgrade.HoldsStatefulSets() {
		p.Notices = append(p.Notices, "StatefulSets that were created or edited at "+p.From.Series()+" get a high partition for the time being, or "+p.To.Series()+
			" would restart their pods. Suspend any GitOps controller that sets that field.")
	}
	p.Notices = append(p.Notices, karpenterNotices(upgrade, facts)...)
}
