package workloads

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
)

const (
	// certainCrashes is a minute and more of crashing, by the kubelet's back-off.
	certainCrashes = 4
	// cannotStartTime is how long a container that cannot even be created is given, since a registry may be throttling.
	cannotStartTime = 2 * time.Minute
	// longestBackOff is the most that a controller waits before it tries again to create a pod.
	longestBackOff = 1000 * time.Second
)

// creationFailures has the reasons for which a container waits when it cannot be created.
var creationFailures = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError"}

// IsFailing tells a pod that goes wrong from one that may only be slow.
func (p *Pod) IsFailing() bool {
	return p.Restarts > 1 || p.cannotStart()
}

// IsStarting holds for a pod that has just got a node, and shows no trouble.
func (p *Pod) IsStarting() bool {
	return p.HasNode() && !p.IsFailing() && time.Since(p.Since) < time.Minute
}

func (p *Pod) cannotStart() bool { return slices.Contains(creationFailures, p.Failing.Reason) }

// IsAwaited reports whether the roll waits for a successor of the workload.
func (w *Workload) IsAwaited() bool { return slices.ContainsFunc(w.losses, (*Loss).IsOpen) }

// Suspect returns a successor that is failing, or nil.
func (w *Workload) Suspect() *Pod {
	successors := w.Successors()
	if i := slices.IndexFunc(successors, (*Pod).IsFailing); i >= 0 {
		return successors[i]
	}
	return nil
}

// Successors are the pods that may yet make its losses good. One that was there before them is broken for reasons of its own,
// and so is one of another ReplicaSet, while the lost pods' own has any.
func (w *Workload) Successors() []*Pod {
	all := model.Where(w.Unready(), func(p *Pod) bool { return !p.hasWorked && !p.predates })
	alike := model.Where(all, func(p *Pod) bool {
		return slices.ContainsFunc(w.losses, func(loss *Loss) bool { return loss.revision == p.Labels[model.RevisionLabel] })
	})
	if len(alike) > 0 {
		return alike
	}
	return all
}

// Failure is why a workload's successors do not become ready.
type Failure struct {
	Workload   *Workload
	Cause, Fix string
}

// Failures returns the workloads whose successors have had the timeout, or are certain to fail. With suspicion set, to be
// failing is enough. It forgives an overdue loss that a quota will never let be made good.
func (l *Ledger) Failures(timeout time.Duration, suspicion bool) (failures []Failure) {
	awaited := model.Where(l.Owing(), (*Workload).IsAwaited)
	// A pod also crashes for want of another that we have moved, such as its database.
	if slices.ContainsFunc(awaited, func(w *Workload) bool { return w.Suspect() == nil }) {
		l.lastStart = time.Now()
	}
	for _, w := range awaited {
		switch suspect, isLate := w.Suspect(), w.isLate(timeout+w.backOff()); {
		case isLate && w.isBackAtItsQuota():
			l.Forgive(w)
		case isLate:
			failures = append(failures, l.lateFailure(w, timeout))
		case suspect == nil:
		case suspicion || l.isCertain(suspect):
			failures = append(failures, l.FailureOf(w, suspect))
		}
	}
	slices.SortFunc(failures, func(a, b Failure) int { return strings.Compare(a.Workload.Owner.String(), b.Workload.Owner.String()) })
	return failures
}

// IsRefusedPods holds for one that has been refused pods all along, as by a quota, and has no successor yet. The quota counts an
// evicted pod for a moment longer, so the successor is refused too, and comes only with the controller's next try.
func (w *Workload) IsRefusedPods() bool {
	switch {
	case w.spec == nil:
		return false
	case len(w.Successors()) > 0:
		return false
	}
	return max(w.pods, w.expected) < w.spec.Replicas
}

// isBackAtItsQuota holds for one that is refused pods, and has as many as it had. A quota that is being recounted can let one
// too many through, and that one gets no successor.
func (w *Workload) isBackAtItsQuota() bool { return w.IsRefusedPods() && w.ready >= max(w.own, 1) }

// backOff is the time of its controller's, which does not count against a successor.
func (w *Workload) backOff() time.Duration {
	if w.IsRefusedPods() {
		return longestBackOff
	}
	return min(w.refusedFor, longestBackOff)
}

func (w *Workload) isLate(timeout time.Duration) bool {
	awaited := model.Where(w.losses, func(loss *Loss) bool { return loss.Awaited })
	return slices.ContainsFunc(awaited, func(loss *Loss) bool { return loss.Age() > timeout })
}

func (l *Ledger) isCertain(p *Pod) bool {
	switch {
	case p.cannotStart():
		return time.Since(p.Since) > cannotStartTime
	case p.Restarts < certainCrashes:
		return false
	// It runs and fails a probe, so its crashes may be long past.
	case !p.Ready && p.Failing.Reason == "":
		return false
	}
	// What it crashed for want of may have started since.
	return l.crashedAt[p].After(l.lastStart)
}

// FailureOf blames one successor.
func (l *Ledger) FailureOf(w *Workload, p *Pod) Failure {
	trouble := p.Trouble()
	if p.Ready {
		trouble = "it has had " + model.Count(int(p.Restarts), "restart")
	}
	return Failure{w, fmt.Sprintf("its pod %s fails on %s: %s", p.Name, p.Node, trouble), fixOnNewNodes}
}

const fixOnNewNodes = "Find out why its pods do not work on the new nodes, and correct the workload or the nodes' spec; or go back with `kops-safe-upgrade rollback`."

func (l *Ledger) lateFailure(w *Workload, timeout time.Duration) Failure {
	if suspect := w.Suspect(); suspect != nil {
		return l.FailureOf(w, suspect)
	}
	successors := w.Successors()
	if len(successors) == 0 {
		cause := fmt.Sprintf("it has created no pod in %s in place of the one that was evicted", timeout)
		return Failure{w, cause, "`kubectl get events --all-namespaces --field-selector reason=FailedCreate` says why a pod is not created."}
	}
	p := successors[0]
	if p.Node != "" {
		cause := fmt.Sprintf("its pod %s is not ready on %s after %s: %s", p.Name, p.Node, timeout, p.Trouble())
		return Failure{w, cause, "If it needs longer to start, raise --drain-timeout. " + fixOnNewNodes}
	}
	// What preemption cannot do only says the same again.
	reason, _, _ := strings.Cut(cmp.Or(p.Unschedulable, "no scheduler has looked at it"), " preemption: ")
	failure := Failure{w, fmt.Sprintf("its pod %s has found no node in %s: %.200s", p.Name, timeout, reason), "Make room for it, or relax its constraints."}
	if placement.IsZonal(p.Pod, l.index.Volumes) {
		failure.Fix = placement.Fix(p.Pod, l.index.Volumes) + " If the volume has ended with its node, delete the claim and the pod."
	}
	return failure
}
