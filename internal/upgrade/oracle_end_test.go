package upgrade_test

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// history is what the worker groups have been told to boot.
type history struct {
	now  map[string]sim.Boot
	ever map[sim.Boot]bool
	// brought has what the last run that changed any group changed them to, which a rollback must take back.
	brought   map[string]sim.Boot
	broughtBy string
	// chosen has the last --group and --skip-group of the run chosenIn.
	chosen   commandLine
	chosenIn string
	// spared has what each group boots that the run sparedIn, the last that was no rollback, has left out and never changed.
	spared   map[string]sim.Boot
	sparedIn string
}

func newJudge(world *sim.World, apps []podsim.App) *judge {
	summary := world.Summary()
	j := &judge{world: world, sizes: map[string]int{}, autoscaler: summary.AutoscalerReplicas}
	j.history = history{now: map[string]sim.Boot{}, ever: map[sim.Boot]bool{}}
	for _, app := range apps {
		j.accounts = append(j.accounts, &account{App: app})
	}
	world.Do(func() {
		for _, group := range storyGroups {
			j.sizes[group], j.history.now[group] = summary.Groups[group].MaxSize, world.Published(group)
			j.history.ever[world.Published(group)] = true
		}
		j.look()
	})
	return j
}

func (j *judge) commandBegins(command commandLine, status upgrade.Status) {
	j.world.Do(func() {
		j.command, j.commandBegan = command, time.Now()
		j.look()
	})
	takesOver := strings.HasPrefix(string(command.verb), string(verbRollback)) && isUnfinished(status) && !status.Kind.GoesBack()
	if takesOver && status.ID != j.history.broughtBy {
		// The run that is taken back has published nothing.
		j.history.brought = map[string]sim.Boot{}
	}
}

// notePublished records what the last command, or the pipeline on its behalf, has changed.
func (j *judge) notePublished(status upgrade.Status) {
	h := &j.history
	for _, group := range storyGroups {
		var boot sim.Boot
		j.world.Do(func() { boot = j.world.Published(group) })
		switch {
		case boot == h.now[group] || status.Kind.GoesBack():
		case j.command.verb == verbAbort:
			if !h.ever[boot] {
				j.find(abortPublished, "%s now boots %s", group, boot)
			}
		default:
			if h.broughtBy != status.ID {
				h.brought, h.broughtBy = map[string]sim.Boot{}, status.ID
			}
			h.brought[group] = boot
		}
		h.now[group], h.ever[boot] = boot, true
	}
}

// commandEnded judges what a command has left. It is told whether there was trouble that could stop it.
func (j *judge) commandEnded(end ending, hadTrouble bool) {
	j.notePublished(end.status)
	if breaches := j.world.Breaches(); len(breaches) > 0 {
		j.find(worldBreach, "%v", breaches)
	}
	if hasChoice := end.command.groups != nil || end.command.skipped != nil; end.wrote && (hasChoice || j.history.chosenIn != end.status.ID) {
		j.history.chosen, j.history.chosenIn = end.command, end.status.ID
	}
	j.history.noteSpared(end)
	switch code := end.exitCode(); {
	case end.killed:
	case end.hung:
		j.find(hang, "%s ran for %s", end.command, patience)
	case code == 0:
		j.judgeSuccess(end)
	case !end.wrote:
	case code == fault.Usage:
		j.find(refusalWrote, "%v", end.err)
	case code == fault.Failed && !hadTrouble:
		j.findStuck(needlessFailure, end)
	default:
		j.judgeWorkloads(leftDown, end)
	}
}

func (h *history) noteSpared(end ending) {
	if !end.wrote || end.status.Kind.GoesBack() {
		return
	}
	if h.sparedIn != end.status.ID {
		h.spared, h.sparedIn = maps.Clone(h.now), end.status.ID
	}
	maps.DeleteFunc(h.spared, func(group string, _ sim.Boot) bool {
		_, wasBrought := h.brought[group]
		return !h.chosen.leavesOut(group) || wasBrought && h.broughtBy == h.sparedIn
	})
}

func (c commandLine) leavesOut(group string) bool {
	return c.groups != nil && !slices.Contains(c.groups, group) || slices.Contains(c.skipped, group)
}

// findStuck is find for a run that stops for no reason.
func (j *judge) findStuck(kind violation, end ending) { j.find(kind, "%s: %v", end.command, end.err) }

func (j *judge) judgeWorkloads(kind violation, end ending) {
	j.world.Do(func() {
		j.look()
		for _, a := range j.accounts {
			// A command that is blocked may not act, so it cannot mend what a killed one left.
			couldNotMend := end.exitCode() == fault.Blocked && a.shortSince.Before(j.commandBegan)
			if a.owed() > 0 && !couldNotMend {
				j.findLoss(kind, a, "")
			}
		}
	})
}

func (j *judge) judgeSuccess(end ending) {
	isAbort := end.command.verb == verbAbort
	if !end.wrote && (isAbort || end.command.verb == verbResume) {
		// There was no run to continue, so nothing was asked for.
		return
	}
	j.judgeWorkloads(worseOff, end)
	summary := j.world.Summary()
	cannotBoot, isLocked := unbootable, leftBehind
	if isAbort {
		cannotBoot, isLocked = abortLeftBroken, abortLeftBroken
	}
	for _, name := range slices.Sorted(maps.Keys(summary.Groups)) {
		if !summary.Groups[name].Bootable {
			j.find(cannotBoot, "%s cannot boot", name)
		}
	}
	if summary.StateLocked {
		j.find(isLocked, "terraform's state is locked")
	}
	if summary.AutoscalerReplicas != j.autoscaler {
		j.find(leftBehind, "the autoscaler has %d replicas", summary.AutoscalerReplicas)
	}
	for _, group := range storyGroups {
		if size := summary.Groups[group].MaxSize; size != j.sizes[group] {
			j.find(wrongSize, "%s has %d, not %d", group, size, j.sizes[group])
		}
	}
	j.world.Do(func() {
		for _, machine := range j.world.Machines() {
			switch {
			case isAbort:
				j.judgeAborted(machine)
			case end.command.verb == verbRollbackAll || end.wrote && end.status.Kind == state.KindControlPlaneRollback:
				j.judgeServersBack(machine, summary)
			case end.command.verb == verbRollback || end.wrote && end.status.Kind == state.KindRollback:
				j.judgeRolledBack(machine, end)
			default:
				j.judgeRolled(machine, end)
			}
		}
	})
}

// leavesOut reports whether the user has told the command, or the run that it continues, to leave a machine alone.
func (j *judge) leavesOut(machine sim.Machine, end ending) bool {
	choice := end.command
	if end.wrote {
		choice = j.history.chosen
	}
	return machine.IsWorker && choice.leavesOut(machine.Group)
}

// An abort replaces no node, so one that was detached stays so.
func (j *judge) judgeAborted(machine sim.Machine) {
	if slices.ContainsFunc(machine.Marks, func(mark string) bool { return mark != "detached" && mark != "needs-update" }) {
		j.find(leftBehind, "%s", machine)
	}
}

func (j *judge) judgeRolledBack(machine sim.Machine, end ending) {
	if !machine.IsWorker || j.leavesOut(machine, end) {
		return
	}
	// A group that the run never touched is not the rollback's to change, whatever an earlier run has left there.
	published := j.world.Published(machine.Group)
	isBack := machine.Boots == published && machine.Boots != j.history.brought[machine.Group]
	if !isBack && published != j.history.spared[machine.Group] || len(machine.Marks) > 0 {
		j.find(rollbackIncomplete, "%s", machine)
	}
}

// judgeServersBack leaves the workers' versions to the world, which watches the skew.
func (j *judge) judgeServersBack(machine sim.Machine, summary sim.Summary) {
	if machine.IsWorker {
		return
	}
	isBack := machine.Boots == j.world.Published(machine.Group) && summary.Groups[machine.Group].Config == summary.Spec
	if !isBack || len(machine.Marks) > 0 || slices.ContainsFunc(summary.Partitions, func(partition int32) bool { return partition != 1 }) {
		j.find(serversNotBack, "%s, with the spec at %s and the partitions %v", machine, summary.Spec, summary.Partitions)
	}
}

func (j *judge) judgeRolled(machine sim.Machine, end ending) {
	wanted := j.world.Specified(machine.Group)
	isIdleUpgrade := end.command.verb == verbUpgrade && !end.wrote
	if isIdleUpgrade {
		// An image alone is no reason for an upgrade that is done to run again.
		published := j.world.Published(machine.Group)
		wanted.Image, wanted.MachineType = published.Image, published.MachineType
	}
	switch isCurrent := machine.Boots == wanted && j.world.Published(machine.Group) == wanted; {
	case !isCurrent && j.leavesOut(machine, end):
		j.find(groupForgotten, "%s, not %s", machine, wanted)
	case isIdleUpgrade && end.status.Mode == state.External && j.world.Published(machine.Group) != wanted:
		j.find(editOverlooked, "%s, not %s", machine, wanted)
	case !isCurrent:
		j.find(outdated, "%s, not %s", machine, wanted)
	case len(machine.Marks) > 0:
		j.find(leftBehind, "%s", machine)
	}
}
