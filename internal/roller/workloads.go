package roller

import (
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// settleTime is how long a workload that has lost a replica by itself is given to get it back. After that it counts
	// as short for reasons of its own.
	settleTime = 5 * time.Minute
	// recreateTime is how long an operator is given to create a pod again. Its workload's size is not known.
	recreateTime = 10 * time.Second
	// maxBaseline bounds the journal's record of workloads that are short.
	maxBaseline = 1000
)

// workload counts the pods of one controller.
type workload struct {
	owner model.Owner
	// spec is nil for a controller that we do not watch, such as an operator.
	spec *model.Workload
	// evicting counts the pods that we have evicted, and that are still there.
	pods, ready, starting, unschedulable, evicting int

	// expected is the most ready replicas that it has had, and so what it should get back to.
	expected int
	// atStart is how many it had before the first eviction, if wasShort says that this was less than it wanted.
	atStart  int
	wasShort bool
	// owed counts our evictions after which no replica has turned ready.
	owed int
	// presumed is set while owed is only what an earlier process may have evicted.
	presumed             bool
	shortSince, lastGone time.Time
}

func (w *workload) tally(p *pod, sign int) {
	w.pods += sign
	switch {
	case p.lost:
		w.evicting += sign
	case p.Terminating():
	case p.Ready:
		w.ready += sign
	case p.Unschedulable != "":
		w.unschedulable += sign
	default:
		w.starting += sign
	}
}

func (w *workload) wanted() int {
	if w.spec == nil {
		return w.pods
	}
	return w.spec.Replicas
}

// settle follows each change to its pods.
func (w *workload) settle() {
	if w.spec != nil {
		w.expected = min(w.expected, w.spec.Replicas)
	}
	w.expected = max(w.expected, min(w.ready, w.wanted()))
	if w.ready >= w.expected {
		w.owed, w.shortSince = 0, time.Time{}
	} else if w.shortSince.IsZero() {
		w.shortSince = time.Now()
	}
}

// floor is the number of ready replicas from which losses are counted.
func (w *workload) floor() int {
	// A Deployment that has no pod in trouble, only too few, may have been scaled beyond its room or its quota.
	hasOutgrown := w.presumed && w.owner.Kind == model.KindDeployment && w.starting == 0 && w.ready > 1
	if (w.owed == 0 || hasOutgrown) && !w.shortSince.IsZero() && time.Since(w.shortSince) > settleTime {
		w.expected, w.owed = w.ready, 0
	}
	if w.spec == nil && time.Since(w.lastGone) > recreateTime {
		w.expected = min(w.expected, w.pods)
	}
	// What it has gained from a surge's room, it cannot keep.
	if w.wasShort && w.unschedulable > 0 {
		return min(w.expected, w.atStart)
	}
	return w.expected
}

// missing is how many replicas may be down because of us, in this process or in an earlier one.
func (w *workload) missing() int {
	floor := w.floor()
	if w.spec != nil && floor < w.spec.Replicas {
		return max(floor-w.ready, w.evicting)
	}
	return max(0, floor-w.ready)
}

// onlyLacksRoom holds once its evicted pods are gone, and nothing will come of their successors without another node.
func (w *workload) onlyLacksRoom() bool {
	return w.unschedulable > 0 && w.starting+w.evicting == 0 && time.Since(w.lastGone) > recreateTime
}

func (w *workload) room() int { return w.slack() - w.missing() }

// slack takes what the workload lacks by itself from what its strategy allows. It can always lose one replica.
func (w *workload) slack() int {
	if w.spec == nil {
		return 1
	}
	return max(1, w.spec.MaxUnavailable-(w.spec.Replicas-w.floor()))
}

func (w *workload) explain() string {
	return fmt.Sprintf("%s has no PodDisruptionBudget, and is already missing %d of its replicas", w.owner, w.missing())
}

// shortWorkloads has the ready replicas of each workload that has fewer than it wants.
func (x *index) shortWorkloads() map[string]int {
	short := map[string]int{}
	for _, w := range x.workloads {
		if w.ready < w.wanted() && len(short) < maxBaseline {
			short[w.owner.String()] = w.ready
		}
	}
	return short
}

// setBaseline is given that record. If an earlier roll made it, any replica that has gone since may be that roll's doing.
func (x *index) setBaseline(short map[string]int, earlier bool) {
	// A replica that has only just gone down is no part of how things are.
	recent := map[*workload]int{}
	for _, p := range x.pods {
		if !p.Ready && p.Node != "" && !p.Terminating() && time.Since(p.Since) < settleTime {
			recent[p.workload]++
		}
	}
	for _, w := range x.workloads {
		w.atStart, w.wasShort = short[w.owner.String()]
		if earlier {
			before := w.wanted()
			if w.wasShort {
				before = min(before, w.atStart)
			}
			w.expected = max(w.expected, before)
			w.owed, w.presumed = max(0, w.expected-w.ready), true
		}
		w.expected = max(w.expected, min(w.ready+recent[w], w.wanted()))
		w.settle()
	}
}
