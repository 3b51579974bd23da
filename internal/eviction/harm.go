package eviction

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
)

// The IDs of the plan's checks for what cannot be made again.
const (
	BarePodsCheck  = "bare-pods"
	LocalDataCheck = "local-data"
	JobsCheck      = "running-jobs"
	KarpenterCheck = "karpenter-eviction"
)

// Harm is what a drain would destroy for good.
type Harm struct {
	// Check is the one that names it, and Object the name under which that does.
	Check, Object string
	Reason        string
	// Passes is set if the pod will end by itself.
	Passes bool
}

// Facts are the objects, other than the pod and its node, that a Harm depends on.
type Facts struct {
	Volumes model.Volumes
	// A Job that is missing here is taken to be unable to retry.
	Jobs map[model.Ref]*model.Job
}

// Harms lists what would be lost with a pod and its node. An emptyDir is disposable by its contract, and is not among them.
func (f Facts) Harms(pod *model.Pod, node *model.Node) (harms []Harm) {
	if !pod.Evictable() {
		return nil
	}
	add := func(check string, passes bool, format string, args ...any) {
		harms = append(harms, Harm{Check: check, Object: pod.Owner().String(), Reason: fmt.Sprintf(format, args...), Passes: passes})
	}
	for _, volume := range f.Volumes.Of(pod) {
		if placement.IsOnDiskOf(node, volume) {
			add(LocalDataCheck, false, "the pod %s has its volume %s on its node's disk", pod, volume.Claim.Name)
		}
	}
	if pod.HostData && pod.Controller == model.KindStatefulSet {
		add(LocalDataCheck, false, "the stateful pod %s keeps its data in a hostPath", pod)
	}
	switch {
	case pod.Terminating():
	case pod.Controller == "":
		add(BarePodsCheck, pod.Ends, "the pod %s has no controller to create it again", pod)
	case pod.Controller != model.KindJob:
	case !f.CanRetry(pod):
		add(JobsCheck, true, "%s could fail for good if its pod %s were evicted", pod.Owner(), pod.Name)
	}
	return harms
}

// CanRetry reports whether a pod's Job would go on without it.
func (f Facts) CanRetry(pod *model.Pod) bool {
	job := f.Jobs[pod.Owner().Ref]
	return job != nil && job.SurvivesEviction
}

// AsksToStay holds for a pod that is marked as not to be evicted. A critical pod is an addon's, and would never end.
func AsksToStay(pod *model.Pod) bool {
	if pod.Critical {
		return false
	}
	return pod.DoNotDisrupt || pod.NotSafeToEvict
}

// Consent is what the user has agreed to.
type Consent struct {
	// Skipped has the checks that were waived, and Shown what each had found by then. One that was waived after the last
	// checks had run has no entry, and covers whatever the run has met since.
	Skipped []string
	Shown   map[string][]string
	// EndsJobs is set if the user has chosen how long a Job is waited for.
	EndsJobs bool
}

// Waives reports whether a check was waived for an object.
func (c Consent) Waives(check, object string) bool {
	if !slices.Contains(c.Skipped, check) {
		return false
	}
	if shown, hasRun := c.Shown[check]; hasRun {
		return slices.Contains(shown, object)
	}
	return true
}

// Withheld returns the first of the harms that the user has not agreed to, or nil.
func (c Consent) Withheld(harms []Harm) *Harm {
	for i, harm := range harms {
		agreed := c.Waives(harm.Check, harm.Object)
		if harm.Check == JobsCheck {
			agreed = c.EndsJobs
		}
		if !agreed {
			return &harms[i]
		}
	}
	return nil
}

// Fix says how a run gets past a harm that it has met.
func (c Consent) Fix(harm *Harm) string {
	switch {
	case harm.Check == JobsCheck:
		return "Let it end. To have it evicted after a time of your choice, give --job-timeout."
	case slices.Contains(c.Skipped, harm.Check):
		return "Your waiver of " + harm.Check + " is from before it was there. Move it, or delete its pod if it can be lost."
	}
	return "Move it, or if it can be lost, add --skip-check " + harm.Check + "."
}
