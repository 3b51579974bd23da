package checks

import (
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// ObjectsAccepted is asked again before each control-plane machine goes back.
const ObjectsAccepted = "objects-accepted"

// The minor versions between which the way back has been tried against the real programs.
const oldestTested, newestTested = 29, 34

// ofServersBack are the checks of a rollback of the control plane that need no API.
var ofServersBack = []string{
	"cloud-provider", "version-path", "kops-version", "mode", "tested-versions", ObjectsAccepted, "single-control-plane",
	"aws-credentials", "aws-permissions", "suspended-processes", "old-configuration", "planned-changes",
}

// applying has the IDs of the checks that a program runs.
func (f Facts) applying() []string {
	switch {
	case f.TakesServersBack && f.IsOnlyServerDown():
		return ofServersBack
	case f.TakesServersBack:
		return slices.Concat(ofServersBack, ofRollback, []string{"etcd-members"})
	case f.OnlyRestores:
		return ofRollback
	}
	return slices.DeleteFunc(IDs(), func(id string) bool { return id == "tested-versions" || id == ObjectsAccepted })
}

func (f Facts) lowersMinor() bool { return f.lastHop().Version.Minor < f.From.Minor }

// pathBack is version-path for a control plane that goes back.
func pathBack(facts Facts) (Finding, error) {
	view, err := facts.View()
	if err != nil {
		return Finding{}, err
	}
	target := facts.lastHop().Version
	var wrong problems
	if facts.From.Minor > target.Minor+1 {
		wrong.add(Fail, "A control plane goes back by one minor version at most.", "%s to %s skips a minor version", facts.From, target)
	}
	if !KopsAccepts(facts.KopsVersion, target) {
		wrong.add(Fail, "Go forward, since the spec could not be set back.", "kops %s no longer accepts Kubernetes %s", facts.KopsVersion, target)
	}
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role == model.Worker }) {
		switch restore := group.Goal.Restore; {
		case restore == nil && view.IsAheadOf(group, target):
			wrong.add(Fail, "Do not leave it out. If it is new, delete it first.", "the group %s would stay newer than a control plane at %s", group.Name, target)
		case restore != nil && target.Before(restore.Version):
			wrong.add(Fail, "Delete that group first.", "the group %s ran %s before, which is newer than %s", group.Name, restore.Version, target)
		}
	}
	if len(facts.Hops) > 1 && facts.IsOnlyServerDown() {
		wrong.add(Fail, "Repair the control-plane node first, or go forward with a corrected spec.", "the workers must go back first, and cannot be drained with the API down")
	}
	return wrong.or("%s → %s, with no worker left newer", facts.From, target), nil
}

func testedVersions(facts Facts) (Finding, error) {
	from, to := facts.From, facts.lastHop().Version
	if !facts.lowersMinor() {
		return found(Pass, "the minor version stays"), nil
	}
	if from.Minor > newestTested || to.Minor < oldestTested {
		return found(Fail, "going back from %s to %s has not been tested, and may have traps that no check finds", from.Series(), to.Series()).
			withFix("Try it on another cluster first, and add --skip-check tested-versions."), nil
	}
	return found(Pass, "going back from %s to %s has been tested against the real programs", from.Series(), to.Series()), nil
}

func objectsAccepted(facts Facts) (Finding, error) {
	if !facts.lowersMinor() {
		return found(Pass, "the minor version stays"), nil
	}
	target := facts.lastHop().Version
	if facts.IsOnlyServerDown() {
		return found(Unknown, "the API is down, so nothing shows what was written at %s, and no StatefulSet can be kept from restarting", facts.From.Series()).
			withFix("If the new API server never served, nothing was: add --skip-check %s.", ObjectsAccepted), nil
	}
	published, err := facts.Published()
	if err != nil {
		return Finding{}, err
	}
	etcd, _ := published.EtcdVersion("main")
	misfits, err := facts.Misfits(*facts.Cluster.GroupsOf(model.ControlPlane)[0].Goal.Restore, etcd)
	if err != nil {
		return Finding{}, err
	}
	if len(misfits) == 0 {
		return found(Pass, "the API server of %s takes every object as it is now", target), nil
	}
	return misfitsFinding(target, misfits), nil
}

func misfitsFinding(target model.Version, misfits []inspect.Misfit) Finding {
	var harms, objects []string
	for _, misfit := range misfits {
		harms, objects = append(harms, misfit.String()), append(objects, misfit.Subject)
	}
	finding := found(Fail, "the API server of %s would %s", target, model.Brief(harms)).about(harms).
		withFix("Take those fields out, and delete what would be hidden. To accept it, add --skip-check %s.", ObjectsAccepted)
	finding.Subjects = objects
	return finding
}

// checkOldServer looks at what a control-plane node reads beside its nodeupconfig.
func checkOldServer(wrong *problems, facts Facts, group model.Group) error {
	faults, err := facts.StaticPodProblems(*group.Goal.Restore)
	if len(faults) > 0 {
		wrong.add(Fail, "Go forward, with the spec corrected.", "the old configuration of %s cannot work with what a newer kops has published: %s", group.Name, strings.Join(faults, "; "))
	}
	return err
}
