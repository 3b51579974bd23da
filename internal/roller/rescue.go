package roller

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

const (
	// steerTime bounds how long new nodes are closed to pods, beyond the grace period of those that are sent back.
	steerTime = 2 * time.Minute
	// maxSteerings is how often a workload's pods are sent back, since a pod that tolerates every taint may land anywhere.
	maxSteerings = 3
)

// rescue takes one workload back to the old nodes: those are uncordoned, the new ones are closed to pods for a moment, and
// its failed successors are evicted.
type rescue struct {
	*workloads.Workload
	record *failedWorkload
	// homes are the nodes that it was evicted from, and that are still there.
	homes []*model.Node
	since time.Time

	// strays are the successors that are being sent back, since steersSince.
	strays      []*workloads.Pod
	steersSince time.Time
	steerings   int
	// failedOn has the nodes that strays were on. An old one among them may be a bad node of an earlier run.
	failedOn []*instance
}

// advance reports whether the rescue is over.
func (s *rescue) advance(r *recovery, now *round) bool {
	switch {
	case s.Owed() == 0:
		s.record.fate = "it is back on the old nodes, and ready again"
		r.log.Info(fmt.Sprintf("%s is ready again.", s.Owner))
		return true
	case time.Since(s.since) > r.drainTimeout():
		return s.giveUp(r, "it is STILL SHORT of a replica, although it was sent back to the old nodes")
	case len(s.strays) > 0:
		s.sendBack(r, now)
		return false
	}
	successors := s.Successors()
	if len(successors) > 0 && !s.hasOldPlace(r, successors[0]) {
		r.left.addFix("The run ends once that workload is ready, or is scaled down.")
		return s.giveUp(r, "it is STILL SHORT of a replica, and no old node is left for it")
	}
	isAstray := func(p *workloads.Pod) bool { return s.isAstray(r, p) }
	strays := model.Where(successors, isAstray)
	switch {
	case len(strays) == 0:
	case s.steerings < maxSteerings:
		s.steer(r, strays)
	case r.steering.refused[strays[0].UID]:
		p := strays[0]
		r.left.addFix(fmt.Sprintf("To send %s back yourself, cordon %s, and run `kubectl delete pod -n %s %s`.", p, p.Node, model.ShellQuote(p.Namespace), model.ShellQuote(p.Name)))
		return s.giveUp(r, "it is STILL SHORT, since its PodDisruptionBudget is not met, and so keeps even a failed pod from being evicted")
	}
	return false
}

func (s *rescue) steer(r *recovery, strays []*workloads.Pod) {
	s.strays, s.steersSince = strays, time.Now()
	s.steerings++
	for _, p := range strays {
		s.failedOn = append(s.failedOn, r.instanceOf(r.index.Nodes[p.Node]))
	}
}

// isAstray holds for a successor that is not where the workload is known to work.
func (s *rescue) isAstray(r *recovery, p *workloads.Pod) bool {
	switch node := r.index.Nodes[p.Node]; {
	case p.Node == "":
		return false
	case slices.Contains(r.homesOf(s.Workload), node):
		return false
	// Another old node gets its chance, since only the first may have had the image.
	case r.isOld(node):
		return p.IsFailing() && len(s.homes) > 0
	}
	return true
}

func (s *rescue) hasOldPlace(r *recovery, p *workloads.Pod) bool {
	if len(s.homes) > 0 {
		return true
	}
	if p.Node == "" {
		return false
	}
	for _, node := range r.index.Nodes {
		if !r.isOld(node) {
			continue
		}
		if r.index.WouldTake(node, p) {
			return true
		}
	}
	return false
}

// distrusts holds for a new node, and for an old one of the kind that the workload has failed on and has not come from.
func (s *rescue) distrusts(f *fleet, node *model.Node) bool {
	if !f.isOld(node) {
		return true
	}
	isAlike := f.instanceOf(node).bootedLike
	if slices.ContainsFunc(each(s.homes, f.instanceOf), isAlike) {
		return false
	}
	return slices.ContainsFunc(s.failedOn, isAlike)
}

// giveUp stops the roll, since the next node could cost as much.
func (s *rescue) giveUp(r *recovery, fate string) bool {
	s.record.fate = fate
	s.StopAwaiting()
	r.stop("the roll has stopped")
	return true
}

// sendBack evicts the strays once no new node would take their successors, and is over once those have been scheduled.
func (s *rescue) sendBack(r *recovery, now *round) {
	left := model.Where(s.strays, r.index.IsStaying)
	switch {
	case len(left) == 0 && s.arePlaced():
		s.strays = nil
	case time.Since(s.steersSince) > steerTime+s.strays[0].GracePeriod:
		s.strays = nil
	// The old nodes are not open yet.
	case len(r.uncordon) > 0:
	case r.steering.hasTakenEffect(s):
		r.steering.restart(now, left)
	}
}

// arePlaced reports whether the scheduler has found nodes for the pods that take the strays' place.
func (s *rescue) arePlaced() bool {
	others := slices.DeleteFunc(s.Successors(), func(p *workloads.Pod) bool { return slices.Contains(s.strays, p) })
	return len(model.Where(others, (*workloads.Pod).HasNode)) >= s.Owed()
}
