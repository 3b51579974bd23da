package workloads

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// settleTime is how long a workload that has lost a replica by itself is given to get it back. After that it counts
	// as short for reasons of its own.
	settleTime = 5 * time.Minute
	// An operator's workload has no known size. It is given recreateTime to create a pod again that was to run once, such as
	// a CI runner, and restoreTime for one that was to run for good.
	recreateTime, restoreTime = 10 * time.Second, 2 * time.Minute
)

// Workload counts the pods of one controller.
type Workload struct {
	Owner model.Owner
	// spec is nil for a controller that we do not watch, such as an operator.
	spec *model.Workload
	// going counts the pods that we have evicted, and that are still there.
	pods, ready, going, unschedulable int
	// unready has those that are staying, and do not count as ready.
	unready Pods

	// expected is the most ready replicas that it has had, and so what it should get back to.
	expected int
	// own is how many of them it has had without the room that a surge adds.
	own int
	// worksOnNew is set once a successor has stayed ready on a new node, and ranOnNew if a pod was ready on one at the start.
	worksOnNew, ranOnNew bool
	// patience is how long its operator is given to create a lost pod again.
	patience time.Duration
	// refusedFor is how long its latest successor had to wait to be created.
	refusedFor           time.Duration
	losses               []*Loss
	shortSince, lastGone time.Time
}

func (w *Workload) tally(p *Pod, sign int) {
	w.pods += sign
	switch {
	case p.going:
		w.going += sign
	case p.Terminating():
	case p.Ready && p.hasWorked:
		w.ready += sign
	default:
		w.tallyUnready(p, sign)
	}
}

func (w *Workload) tallyUnready(p *Pod, sign int) {
	if p.Unschedulable != "" {
		w.unschedulable += sign
	}
	if w.unready == nil {
		w.unready = Pods{}
	}
	if w.unready[p.UID] = p; sign < 0 {
		delete(w.unready, p.UID)
	}
	// Most workloads have none for most of a roll.
	if len(w.unready) == 0 {
		w.unready = nil
	}
}

// Ready counts its replicas that are.
func (w *Workload) Ready() int { return w.ready }

// Unready has the pods that are staying and do not count as ready, by name.
func (w *Workload) Unready() []*Pod { return w.unready.Sorted() }

func (w *Workload) wanted() int {
	if w.spec == nil {
		return w.pods
	}
	return w.spec.Replicas
}

// deserved is how many ready replicas it must get back to. One that wants more than the cluster has room for cannot
// keep what it has gained from a surge.
func (w *Workload) deserved() int {
	if w.HasUnschedulable() {
		return min(w.own, w.wanted())
	}
	return w.wanted()
}

// hasOnlyWhatExists holds for an operator's workload, once that has had its time to create a pod again.
func (w *Workload) hasOnlyWhatExists() bool { return w.spec == nil && !w.mayBeRecreating() }

// Owed counts the losses that have no ready successor yet. An operator may have no use for one: a CI runner or a Spark
// executor is not created again. So there, a loss counts only while a pod is there to make it good.
func (w *Workload) Owed() int {
	if w.hasOnlyWhatExists() {
		return min(len(w.losses), len(w.unready))
	}
	return len(w.losses)
}

func (w *Workload) mayBeRecreating() bool {
	return w.going > 0 || time.Since(w.lastGone) <= max(w.patience, recreateTime)
}

// patienceFor has no end for a pod with a volume, which no operator drops because of an eviction.
func patienceFor(p *Pod) time.Duration {
	switch {
	case p.Ends:
		return recreateTime
	case len(p.Claims) > 0:
		return math.MaxInt64
	}
	return restoreTime
}

func (w *Workload) hasDoneWithout() bool {
	switch {
	case len(w.unready) > 0:
		return false
	case w.mayBeRecreating():
		return false
	}
	return !isRecent(w.lastGone)
}

// updateExpected follows each change to its pods.
func (w *Workload) updateExpected() {
	if w.spec != nil {
		w.expected, w.own = min(w.expected, w.spec.Replicas), min(w.own, w.spec.Replicas)
	}
	w.expected = max(w.expected, min(w.ready, w.wanted()))
	if w.ready >= w.expected {
		w.shortSince = time.Time{}
	} else if w.shortSince.IsZero() {
		w.shortSince = time.Now()
	}
}

func (w *Workload) hasLongBeenShort() bool { return !w.shortSince.IsZero() && !isRecent(w.shortSince) }

// floor is the number of ready replicas from which what is missing is counted.
func (w *Workload) floor() int {
	if w.Owed() == 0 && w.hasLongBeenShort() {
		w.expected = w.ready
	}
	if w.hasOnlyWhatExists() {
		w.expected = min(w.expected, w.pods)
	}
	if w.HasUnschedulable() {
		return min(w.expected, w.own)
	}
	return w.expected
}

// missing is how many replicas are down because of us, or have only just gone down by themselves.
func (w *Workload) missing() int {
	floor := w.floor()
	missing := max(0, floor-w.ready, w.Owed())
	if w.spec != nil && floor < w.spec.Replicas {
		return max(missing, w.going)
	}
	return missing
}

// OnlyLacksRoom holds once its evicted pods are gone, and nothing will come of their successors without another node.
func (w *Workload) OnlyLacksRoom() bool {
	switch {
	case w.going > 0:
		return false
	// Its controller may have yet to create them.
	case time.Since(w.lastGone) <= recreateTime:
		return false
	case !w.HasUnschedulable():
		return false
	}
	return w.unschedulable == len(w.unready)
}

// IsSpreadOverEmptyNode holds where a workload that works on the new nodes is kept from them by a topology spread constraint.
// By default that counts a cordoned node as one with too few pods, for as long as the Node exists.
func (w *Workload) IsSpreadOverEmptyNode() bool {
	if !w.worksOnNew && !w.ranOnNew {
		return false
	}
	return slices.ContainsFunc(w.Successors(), func(p *Pod) bool { return strings.Contains(p.Unschedulable, "topology spread constraints") })
}

// HasUnschedulable reports whether the scheduler has found no node for one of its pods.
func (w *Workload) HasUnschedulable() bool { return w.unschedulable > 0 }

// Room implements Guard.
func (w *Workload) Room() int { return w.Slack() - w.missing() }

// Slack takes what the workload lacks by itself from what its strategy allows. It can always lose one replica.
func (w *Workload) Slack() int {
	if w.spec == nil {
		return 1
	}
	return max(1, w.spec.MaxUnavailable-(w.spec.Replicas-w.floor()))
}

// Explain implements Guard.
func (w *Workload) Explain() string {
	return fmt.Sprintf("%s has no PodDisruptionBudget, and is already missing %d of its replicas", w.Owner, w.missing())
}
