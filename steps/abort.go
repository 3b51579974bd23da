package steps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// abort ends a run in the hop that it has got to. It replaces no node that has joined.
type abort struct {
	updates
	session *orchestrator.Session
}

// Abort undoes what can be undone, and returns what the operator must know of the rest. It can be run again.
func (u *Upgrade) Abort(ctx context.Context, s *orchestrator.Session) (remarks []string, err error) {
	a := abort{updates{u.hopOf(s.Run())}, s}
	var stillShort []string
	err = inTurn(
		func(ctx context.Context, s *orchestrator.Session) error { return u.swaps().finish(ctx, s, true) },
		func(ctx context.Context, s *orchestrator.Session) error { return groupSizes{u, s}.settle(ctx, true) },
		keeping(&stillShort, a.giveNodesBack),
		keeping(&remarks, a.putBack),
		a.publisher().ReleaseStateLock,
		scaling{a.hop}.restore,
		func(ctx context.Context, s *orchestrator.Session) error {
			return u.noteSeen(ctx, s, u.Cluster.KubeletGroups())
		},
	)(ctx, s)
	return append(remarks, stillShort...), err
}

func keeping(remarks *[]string, run func(context.Context) ([]string, error)) runFunc {
	return func(ctx context.Context, _ *orchestrator.Session) (err error) {
		*remarks, err = run(ctx)
		return err
	}
}

// giveNodesBack is for a process that was killed, and may have left a workload failing on a new node.
func (a abort) giveNodesBack(ctx context.Context) ([]string, error) {
	failed := a.lastHop().engine(a.session, idRollNodes).Recover(ctx, model.View.Stale)
	if failed == nil || fault.IsTransient(failed) || ctx.Err() != nil {
		return nil, cmp.Or(failed, ctx.Err())
	}
	return []string{"Note that " + failed.Error() + "."}, nil
}

func (a abort) putBack(ctx context.Context) ([]string, error) {
	view, err := a.View(ctx, a.Cluster.Groups)
	if err != nil {
		return nil, err
	}
	if err := a.marks().clearAll(ctx, a.session); err != nil {
		return nil, err
	}
	run := a.session.Run()
	remarks := leftByRoll(view, run)
	if len(run.GroupsLeft) > 0 {
		return append(remarks, "What the run has done stays. These groups were left as they are: "+model.Brief(run.GroupsLeft)+"."), nil
	}
	ofProgram, err := a.program().putBack(a, ctx, view)
	return append(remarks, ofProgram...), err
}

func (a abort) ofRollback(ctx context.Context, _ model.View) ([]string, error) {
	return []string{"The workers and their launch templates stay as they are now. To finish, run rollback again."}, a.finishWorkersUpdate(ctx)
}

func (a abort) ofUpgrade(ctx context.Context, view model.View) ([]string, error) {
	run := a.session.Run()
	current, previousID := currentHop(run)
	previous, err := model.ParseVersion(previousID)
	switch {
	case err != nil:
		return nil, err
	case !run.Started(idSetVersion, current) && current != run.Hops[0].Version:
		return staysAt(run, previousID, view), nil
	case !run.Started(idSetVersion, current):
		return []string{"Nothing had been changed for " + current + "."}, nil
	case current == previousID || run.Started(idUpdateNodes, current) || hasMovedPast(view, previous):
		return a.cannotGoBack(ctx)
	}
	published := run.Started(idUpdateControlPlane, current)
	if published {
		obstacle, err := a.obstacleTo(ctx, previous)
		if err != nil {
			return nil, err
		}
		if obstacle != "" {
			return a.stay(ctx, obstacle)
		}
	}
	a.Hop = model.Hop{Version: previous}
	return a.revert(ctx, published)
}

// obstacleTo says why an earlier version cannot be published again, or returns "".
func (a abort) obstacleTo(ctx context.Context, version model.Version) (string, error) {
	if !checks.KopsAccepts(a.KopsVersion, version) {
		return fmt.Sprintf("kops %s does not accept Kubernetes %s", a.KopsVersion, version), nil
	}
	return a.etcdAheadOf(ctx, version)
}

// finishUpdate completes one that was cut short, since half of one cannot boot.
func (a abort) finishUpdate(ctx context.Context) error {
	if run := a.session.Run(); !run.Publishing || run.Started(idUpdateNodes, a.id()) {
		return a.finishWorkersUpdate(ctx)
	}
	return inTurn(a.setVersion, a.update(first), a.apply(first), a.replaceStranded)(ctx, a.session)
}

func (a abort) finishWorkersUpdate(ctx context.Context) error {
	if !a.session.Run().Publishing {
		return nil
	}
	groups, err := a.Groups(ctx, a.Cluster.GroupsOf(model.Worker))
	if err != nil || !slices.ContainsFunc(groups, cannotBoot) {
		return err
	}
	return inTurn(a.update(second), a.apply(second), a.replaceStranded)(ctx, a.session)
}

func (a abort) cannotGoBack(ctx context.Context) ([]string, error) {
	if err := a.finishUpdate(ctx); err != nil {
		return nil, err
	}
	view, err := a.reader().View(ctx, a.Cluster.Groups)
	return staysAt(a.session.Run(), a.id(), view), err
}

// stay leaves the hop's configuration published.
func (a abort) stay(ctx context.Context, obstacle string) ([]string, error) {
	if err := a.finishUpdate(ctx); err != nil {
		return nil, err
	}
	view, err := a.reader().View(ctx, a.Cluster.Groups)
	stays := fmt.Sprintf("%s, so the spec and the control plane's configuration stay at %s.", obstacle, a.id())
	return append([]string{stays}, whatIsLeft(a.session.Run(), view)...), err
}

// hasMovedPast reports whether any API server runs, or is booting, something newer than version.
func hasMovedPast(view model.View, version model.Version) bool {
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			node, joined := view.NodeOf(instance)
			booting := !joined && version.Before(group.Config.Version) && instance.ConfigHash == group.Config.Hash()
			if group.Role.ServesAPI() && (booting || version.Before(node.Kubelet)) {
				return true
			}
		}
	}
	return false
}

// revert publishes the hop's version again. It is given the version that the cluster still runs.
func (a abort) revert(ctx context.Context, published bool) ([]string, error) {
	moved, err := a.movedAddons(ctx, a.session.Run())
	if err != nil {
		return nil, err
	}
	if err := inTurn(a.setVersion, a.remindOfGit)(ctx, a.session); err != nil {
		return nil, err
	}
	if !published {
		return []string{"The spec is back at " + a.id() + ". Nothing else had been changed."}, nil
	}

	phase := a.publisher().Mode().RevertPhase()
	var ofPending []string
	takeBackPending := func(ctx context.Context) ([]string, error) { return a.takeBackPending(ctx, phase) }
	publish := inTurn(a.update(phase), a.apply(phase), keeping(&ofPending, takeBackPending))
	if whilePaused := (scaling{a.hop}).whilePaused; phase == second {
		publish = inTurn(whilePaused(publish), whilePaused(a.publisher().AwaitNodeClasses))
	}
	if err := inTurn(publish, a.replaceStranded)(ctx, a.session); err != nil {
		return nil, err
	}

	remarks := []string{
		"The spec and the published configuration are back at " + a.id() + ", as kops " + a.KopsVersion.String() + " renders them.",
		"kops may list nodes as needing an update, since their launch templates have new version numbers.",
	}
	if remarks = append(remarks, ofPending...); a.Publishing().AwaitsUser {
		remarks = append(remarks, "Drop any commit of this upgrade that has not been applied, or replace it with the files that are in the directory now.")
	}
	if len(moved) > 0 {
		remarks = append(remarks, "These addons had already moved, and kops now applies their manifests for "+a.id()+" again: "+strings.Join(moved, ", ")+".")
	}
	// AWS can replace a control-plane instance at any moment, also while we were putting things back.
	view, err := a.reader().View(ctx, a.Cluster.APIGroups())
	if hasMovedPast(view, a.Version) {
		remarks = append(remarks, "A control-plane node booted at the new version meanwhile. Run the upgrade again now.")
	}
	return remarks, err
}

func (a abort) movedAddons(ctx context.Context, run *state.Run) ([]string, error) {
	applied, err := a.Kube.AppliedAddons(ctx)
	moved := map[string]bool{}
	for _, addon := range applied {
		if run.AddonsBefore[addon.Name] != addon.Hash {
			moved[addon.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(moved)), err
}
