package checks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/iampolicy"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// oldConfiguration asks whether what a rollback puts back can still boot. version-path has judged its skew.
func oldConfiguration(facts Facts) (Finding, error) {
	if len(facts.Cluster.Restored()) == 0 {
		return found(Pass, "no earlier configuration is put back"), nil
	}
	groups, errGroups := facts.Groups()
	published, errPublished := facts.Published()
	if err := cmp.Or(errGroups, errPublished); err != nil {
		return Finding{}, err
	}
	var wrong problems
	var ofOlderKops []model.GroupView
	for _, group := range model.Where(groups, func(g model.GroupView) bool { return g.Goal.Restore != nil }) {
		boot, leaveOut := group.Goal.Restore, "Leave it out with --skip-group "+group.Name+"."
		if group.Role.ServesAPI() {
			leaveOut = "Go forward, with the spec corrected."
			if err := checkOldServer(&wrong, facts, group.Group); err != nil {
				return Finding{}, err
			}
		}
		if boot.Image != "" {
			image, err := facts.MachineImage(boot.Image)
			if err != nil {
				return Finding{}, err
			}
			if image == nil {
				wrong.add(Fail, leaveOut, "the image %s, which the group %s had, no longer exists", boot.Image, group.Name)
			} else if err := checkWholeTemplate(&wrong, facts, group, image); err != nil {
				return Finding{}, err
			}
		}
		settings, err := inspect.NodeSettings(boot.Config)
		if err != nil {
			return Finding{}, err
		}
		for _, path := range inspect.SortedKeys(settings) {
			if trusted.MatchString(path) && losesAValue(path, settings[path], published.Groups[group.Name].Settings) {
				wrong.add(Fail, leaveOut, "the cluster would not trust the old nodes of %s, since %s has changed", group.Name, path)
			}
		}
		old := group
		old.Template.UserData = boot.UserData
		if group.Role == model.Worker && nodeupOf(old) != nodeupOf(group) {
			ofOlderKops = append(ofOlderKops, old)
		}
	}
	for _, group := range model.Where(groups, func(g model.GroupView) bool { return g.Role == model.Worker && g.Goal.LeftOut && g.IsHalfDone() }) {
		wrong.add(Fail, "Roll it back too, or resume the run first.", "the group %s is left out, and the last run has stopped halfway through it", group.Name)
	}
	if len(ofOlderKops) > 0 {
		if err := checkOldRole(&wrong, facts, bootActionsOf(ofOlderKops, published)); err != nil {
			return Finding{}, err
		}
	}
	return wrong.or("the earlier configuration can still boot"), nil
}

// checkWholeTemplate finds what of a group's machines cannot be put back, given its old image.
func checkWholeTemplate(wrong *problems, facts Facts, group model.GroupView, old *inspect.MachineImage) error {
	const fix = "Revert the group's spec, and run `kops-safe-upgrade roll`."
	boot := group.Goal.Restore
	switch {
	case group.Karpenter && group.Template.Image == boot.Image:
		return nil
	case group.Exists && boot.Digest == "":
		wrong.add(Fail, fix, "the launch template version %s of %s is gone, so only its image and user data would go back", boot.Revision, group.Name)
	case len(boot.Overrides) > 0 && len(group.Overrides) == 0:
		wrong.add(Fail, fix, "%s had the instance types %s, and its mixed instances policy cannot be put back", group.Name, strings.Join(boot.Overrides, ", "))
	case len(boot.Overrides) > 0:
	case group.Karpenter || len(group.Overrides) > 0:
		now, err := facts.MachineImage(group.Template.Image)
		if now != nil && now.Architecture != old.Architecture {
			wrong.add(Fail, fix, "the old image of %s is for %s, and its instance types would stay as they are", group.Name, old.Architecture)
		}
		return err
	}
	return nil
}

// checkOldRole looks in the workers' inline policies for what an older nodeup calls.
func checkOldRole(wrong *problems, facts Facts, needed []string) error {
	future, err := facts.future(facts.lastHop())
	if err != nil || future.WorkerRole == "" {
		return err
	}
	grants, err := roleGrants(facts, future.WorkerRole)
	lacking := model.Where(needed, func(action string) bool {
		return !slices.ContainsFunc(grants, func(grant iampolicy.Statement) bool { return grant.Action.Matches(action) })
	})
	if err == nil && len(lacking) > 0 {
		wrong.add(Fail, "Allow that in spec.additionalPolicies, and publish it. If another policy allows it, add --skip-check old-configuration.",
			"the role %s lacks %s, which the old nodeup needs to boot", future.WorkerRole, strings.Join(lacking, ", "))
	}
	return err
}

// SpecToRevert says, for each group that is put back, what the spec would have to give for it to stay so.
func (f Facts) SpecToRevert() (lines []string, err error) {
	future, errFuture := f.Future(f.lastHop())
	spec, errSpec := f.Spec()
	if err := cmp.Or(errFuture, errSpec); err != nil {
		return nil, err
	}
	var behind []string
	for _, group := range f.Cluster.Restored() {
		boot, next := group.Goal.Restore, future.Groups[group.Name]
		settings, err := inspect.NodeSettings(boot.Config)
		if err != nil {
			return nil, err
		}
		var edits []string
		if boot.Image != next.MachineImage {
			edits = append(edits, "image: "+next.MachineImage+" → "+boot.Image)
		}
		old, _ := f.Template(boot.Revision)
		if old.InstanceType != "" && old.InstanceType != next.InstanceType {
			edits = append(edits, "machineType: "+next.InstanceType+" → "+old.InstanceType)
		}
		if old.RootVolumeSize > 0 && old.RootVolumeSize != next.RootVolumeSize {
			edits = append(edits, fmt.Sprintf("rootVolume.size: %d → %d", next.RootVolumeSize, old.RootVolumeSize))
		}
		for _, d := range specdiff.Diff(next.Settings, settings) {
			if d.Path != "kubernetesVersion" && isWritten(spec, group.Name, d.Path) {
				edits = append(edits, inspect.NewSettingChange(d.Path, d.Before, d.After, "").String())
			}
		}
		if len(edits) > 0 {
			lines = append(lines, fmt.Sprintf("To keep %s as it was, revert in the spec: %s.", group.Name, strings.Join(edits, "; ")))
		}
		if boot.Version != f.lastHop().Version && !f.TakesServersBack {
			behind = append(behind, group.Name)
		}
	}
	if len(behind) > 0 {
		lines = append(lines, fmt.Sprintf("kubernetesVersion must stay at %s, for the control plane. To keep %s behind, leave them out of later runs with --skip-group.",
			f.lastHop().Version, model.Brief(behind)))
	}
	return lines, nil
}
