package roller

import (
	"cmp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Limits say how a group may be rolled.
type Limits struct {
	// Surge is how many of its instances may be detached at once.
	Surge int
	// Unavailable is how far it may fall below its size. It is zero unless the user has forbidden surging.
	Unavailable int
	// InPlace has its instances drained while they are members, and terminated through the Auto Scaling group.
	InPlace bool
	// LeftToKops is the reason, if there is one, why the roller cannot take it.
	LeftToKops string
}

// LimitsFor works out the limits of a group of the given size.
func LimitsFor(size int, settings model.RollingUpdate, attached live.Attachments) (Limits, error) {
	surge, errSurge := settings.Surge(size)
	unavailable, errUnavailable := settings.Unavailable(size)
	if err := cmp.Or(errSurge, errUnavailable); err != nil {
		return Limits{}, err
	}

	// A termination hook never sees a detached instance, so as few as possible are detached.
	hooked := len(attached.TerminationHooks) > 0
	limits := Limits{Surge: max(1, size), InPlace: hooked}
	switch {
	case settings.ForbidsSurge():
		limits = Limits{Unavailable: max(1, unavailable), InPlace: true}
	case settings.MaxSurge != nil:
		limits.Surge = surge
	case hooked:
		limits.Surge = 1
	case settings.MaxUnavailable != nil:
		// That is how many kops would replace at once, with its default surge.
		limits.Surge = 1 + unavailable
	case attached.ClassicBalancers || len(attached.TargetGroups) > 0:
		// Detaching takes an instance out of the group's load balancers before its replacement is in.
		limits.Surge = max(1, size/4)
	}

	if !settings.Replaces() {
		limits.LeftToKops = "its rollingUpdate.drainAndTerminate is false"
	} else if limits.InPlace && attached.ClassicBalancers {
		limits.LeftToKops = "its instances must leave a classic load balancer without being detached"
	}
	return limits, nil
}
