package upgrade

import (
	"context"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// checkChoice refuses a --group or a --skip-group that cannot be followed.
// It is not for a recorded choice, whose groups may have been deleted since.
func checkChoice(upgrade *steps.Upgrade) error {
	cluster, options := upgrade.Cluster, upgrade.Options
	var workers []string
	for _, group := range cluster.GroupsOf(model.Worker) {
		workers = append(workers, group.Name)
	}
	for _, name := range slices.Concat(options.Groups, options.SkipGroups) {
		if !slices.Contains(workers, name) {
			return fault.New(fault.Usage, "%s has no worker group %.80q", cluster.Name, name).
				WithFix("Name its worker groups with --group or --skip-group: %s. The control plane cannot be left out.", model.Brief(workers))
		}
		if slices.Contains(options.Groups, name) && slices.Contains(options.SkipGroups, name) {
			return fault.New(fault.Usage, "both --group and --skip-group name %s", name).WithFix("Keep one.")
		}
	}
	karpenter := cluster.KarpenterGroups()
	if chosen := len(model.Where(karpenter, func(g model.Group) bool { return steps.IsChosen(options, g) })); chosen > 0 && chosen < len(karpenter) {
		return fault.New(fault.Usage, "Karpenter's groups cannot be replaced separately").WithFix("Choose all of them, or none.")
	}
	if goal := cluster.KarpenterGoal(); goal.LeftOut && !goal.Held && cluster.HasGeneratedPools(upgrade.KopsVersion) {
		return fault.New(fault.Usage, "in direct mode, kops %s cannot leave out Karpenter's groups: their classes would change, and their nodes drift", upgrade.KopsVersion).
			WithFix("Include them, or use kops 1.37.")
	}
	return nil
}

// checkNewChoice is for a resume that names other groups than the run has recorded.
func checkNewChoice(ctx context.Context, upgrade *steps.Upgrade, run *state.Run) error {
	if !upgrade.ComesBackForGroupsLeft() {
		return fault.New(fault.Usage, "the unfinished rollback is of other groups: %s", model.Brief(run.Restore.Groups)).WithFix(wayForward)
	}
	if err := checkChoice(upgrade); err != nil {
		return err
	}
	halfDone, err := upgrade.HalfDone(ctx)
	if err == nil && len(halfDone) > 0 {
		return fault.New(fault.Usage, "the run has stopped halfway through %s", model.Brief(halfDone)).WithFix("Resume without --group and --skip-group first, or name those groups too.")
	}
	return err
}

func isSameChoice(a, b state.Options) bool {
	return slices.Equal(a.Groups, b.Groups) && slices.Equal(a.SkipGroups, b.SkipGroups)
}

// groupNotices say what becomes of the groups that are left out.
func groupNotices(upgrade *steps.Upgrade) (notices []string) {
	var held, published []string
	for _, group := range upgrade.Cluster.GroupsOf(model.Worker) {
		if group.Goal.Held {
			held = append(held, group.Name)
		} else if group.Goal.LeftOut {
			published = append(published, group.Name)
		}
	}
	if len(upgrade.Options.Groups) > 1 {
		notices = append(notices, "The groups are replaced in this order: "+strings.Join(upgrade.Options.Groups, ", then ")+".")
	}
	if len(held) > 0 {
		notices = append(notices, "Left out: "+model.Brief(held)+". They keep their nodes and their configuration, so their scale-ups stay as they are too.")
	}
	if len(published) > 0 {
		notices = append(notices, "Left out: "+model.Brief(published)+". They keep their nodes, but their scale-ups get the NEW configuration: "+
			"in direct mode, this kops cannot hold a group back without taking it from its autoscaler. kops 1.37 can.")
	}
	if len(held)+len(published) > 0 && upgrade.ComesBackForGroupsLeft() {
		notices = append(notices, "If they have anything left to do, the run ends with exit 5, and `resume --group NAME` does that later.")
	}
	return notices
}
