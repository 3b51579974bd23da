package roller

import (
	"cmp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Limits say how many of a group's instances may be replaced at once, and how.
type Limits struct {
	// Surge is how many may be detached, which has the group launch their replacements first.
	Surge int
	// Unavailable is how far the group may fall below its size.
	Unavailable int
	// InPlace has instances drained while they are members.
	InPlace bool
}

// LimitsFor works out the limits of a group, which may have lifecycle hooks for termination.
func LimitsFor(group model.GroupView, hasHooks bool, parallel model.Parallel) (Limits, error) {
	settings, size := group.RollingUpdate, cmp.Or(group.Desired, len(group.Instances))
	surge, errSurge := settings.Surge(size)
	unavailable, errUnavailable := settings.Unavailable(size)
	if err := cmp.Or(errSurge, errUnavailable); err != nil {
		return Limits{}, err
	}

	// A detached instance must be put back into its group for a termination hook to see it, so as few as possible are detached.
	limits := Limits{Surge: max(1, size), InPlace: hasHooks}
	switch {
	case group.MayHoldEtcd():
		limits = Limits{Unavailable: 1, InPlace: true}
	case group.Karpenter || settings.ForbidsSurge():
		limits = Limits{Unavailable: max(1, unavailable), InPlace: true}
	case parallel.IsAuto() || group.Role != model.Worker:
		limits = Limits{Surge: surge, Unavailable: unavailable, InPlace: hasHooks || unavailable > 0}
	case settings.MaxSurge != nil:
		limits.Surge = surge
	case hasHooks:
		limits.Surge = 1
	case settings.MaxUnavailable != nil:
		// That is how many kops would replace at once, with its default surge.
		limits.Surge = 1 + unavailable
	case group.LoadBalancers.Any():
		// Detaching takes an instance out of the group's load balancers before its replacement is in.
		limits.Surge = max(1, size/4)
	}
	return limits, nil
}

func (l Limits) surgesInPlace() bool { return l.InPlace && l.Surge > 0 }

// AtOnce is the most instances of the group that are under replacement together.
func (l Limits) AtOnce() int { return l.Surge + l.Unavailable }
