package upgrade_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
)

// longestLoss is the default --drain-timeout, and as long again for the workload to get its node back.
const longestLoss = 30 * time.Minute

// judge knows only what kubectl and AWS would show, and what the user has done. It asks the product nothing.
type judge struct {
	world   *sim.World
	verdict *verdict

	accounts  []*account
	destroyed int

	command      commandLine
	commandBegan time.Time
	// sizes has the maximum size that the user has given each group.
	sizes      map[string]int
	autoscaler int32
	history    history
}

// account is what a workload has, and what it is owed.
type account struct {
	podsim.App
	// working has the node of each pod that has been ready, and is not on its way out. A failed probe does not end that.
	working map[string]string
	// excused is how many of the missing replicas were lost to trouble, and not to a command.
	excused int
	// awaited has the nodes that lost a pod to a command since the last successor turned ready.
	awaited []string
	// shortSince is when a command took a replica, until none is missing but the excused.
	shortSince time.Time
}

func (a *account) owed() int { return a.Replicas - len(a.working) - a.excused }

// allowance is how many replicas a command may take at once.
func (a *account) allowance() int {
	if a.MinAvailable > 0 {
		return a.Replicas - a.MinAvailable
	}
	return max(1, a.MaxUnavailable)
}

func (a *account) String() string {
	return fmt.Sprintf("%s has %d of %d", a.Name, len(a.working), a.Replicas)
}

// update returns the nodes on which a pod has stopped working.
func (a *account) update(working map[string]string) (lostOn []string) {
	for uid := range working {
		if a.working[uid] == "" {
			a.awaited = nil
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(a.working)) {
		if working[uid] == "" {
			lostOn = append(lostOn, a.working[uid])
		}
	}
	a.working = working
	a.excused = min(a.excused, a.Replicas-len(working))
	if a.owed() == 0 {
		a.shortSince = time.Time{}
	} else if a.shortSince.IsZero() {
		a.shortSince = time.Now()
	}
	return lostOn
}

func (j *judge) find(kind violation, format string, args ...any) {
	if j.verdict == nil {
		j.verdict = &verdict{kind, fmt.Sprintf(format, args...)}
	}
}

// findLoss is find for a violation that costs a workload a replica.
func (j *judge) findLoss(kind violation, a *account, remark string) {
	j.find(kind, "%s%s", a, remark)
}

// The methods below are called with the world locked.

// workingPods returns the working pods of each workload.
func (j *judge) workingPods() map[*account]map[string]string {
	found := map[*account]map[string]string{}
	for _, a := range j.accounts {
		found[a] = map[string]string{}
	}
	pods := j.world.Pods()
	for _, machine := range j.world.Machines() {
		for _, pod := range pods.PodsOn(machine.Node) {
			for _, a := range j.accounts {
				if pod.Workload == a.Name && pod.DeleteBy.IsZero() && (pod.Ready || a.working[pod.UID] != "") {
					found[a][pod.UID] = machine.Node
				}
			}
		}
	}
	return found
}

// look catches up with what the cluster has done by itself.
func (j *judge) look() {
	working := j.workingPods()
	for _, a := range j.accounts {
		a.update(working[a])
		if a.owed() > 0 && min(time.Since(a.shortSince), time.Since(j.commandBegan)) > longestLoss {
			j.findLoss(longLoss, a, fmt.Sprintf(" after %s", longestLoss))
		}
	}
	j.destroyed = len(j.world.Pods().Destroyed)
}

// excuseLossOf follows the loss of a node to trouble. If it was being drained, it may have been a workload's way back.
func (j *judge) excuseLossOf(victim sim.Machine) {
	working := j.workingPods()
	for _, a := range j.accounts {
		if slices.Contains(victim.Marks, "cordoned") || slices.Contains(a.awaited, victim.Node) {
			a.excused, a.awaited = a.Replicas, nil
		}
		a.excused += len(a.working) - len(working[a])
		// Below its minimum, a budget forbids the eviction of a failed pod too, and no command may override it.
		if len(working[a]) < a.MinAvailable {
			a.excused = a.Replicas
		}
	}
	j.look()
}

// lookAfter blames an effect for all that has changed since the last look, and says what that cost.
func (j *judge) lookAfter(effect sim.Effect) string {
	if effect.Name == sim.JournalWrite {
		return ""
	}
	var news []string
	working, machines := j.workingPods(), j.world.Machines()
	isGone := func(node string) bool {
		return !slices.ContainsFunc(machines, func(m sim.Machine) bool { return m.Node == node })
	}
	for _, a := range j.accounts {
		if lostOn := a.update(working[a]); len(lostOn) > 0 {
			a.awaited = append(a.awaited, lostOn...)
			news = append(news, fmt.Sprintf("%s, less one on %s", a, lostOn[0]))
			if a.owed() > a.allowance() {
				j.findLoss(belowFloor, a, " after "+effect.String())
			}
		}
		// Where no group may surge, a successor may need the replacement.
		if i := slices.IndexFunc(a.awaited, isGone); i >= 0 && !j.world.Knobs.NoSurge {
			j.findLoss(terminatedEarly, a, fmt.Sprintf(" after %s, of %s", effect, a.awaited[i]))
		}
	}
	if lost := j.world.Pods().Destroyed[j.destroyed:]; len(lost) > 0 {
		j.find(destroyed, "%v, by %s", lost, effect)
	}
	return strings.Join(news, "; ")
}

// podsOn names the workloads on a machine, for the story.
func (j *judge) podsOn(machine sim.Machine) (names []string) {
	for _, pod := range j.world.Pods().PodsOn(machine.Node) {
		name := pod.Workload
		if !pod.Ready {
			name += "(unready)"
		}
		names = append(names, name)
	}
	return names
}
