package model

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// RollingUpdate is that section of a kops spec. What the user did not set is nil.
type RollingUpdate struct {
	DrainAndTerminate        *bool
	MaxSurge, MaxUnavailable *intstr.IntOrString
}

// Or takes what a group leaves unset from its cluster, as kops does.
func (r RollingUpdate) Or(cluster RollingUpdate) RollingUpdate {
	return RollingUpdate{
		DrainAndTerminate: cmp.Or(r.DrainAndTerminate, cluster.DrainAndTerminate),
		MaxSurge:          cmp.Or(r.MaxSurge, cluster.MaxSurge),
		MaxUnavailable:    cmp.Or(r.MaxUnavailable, cluster.MaxUnavailable),
	}
}

// Replaces is false if kops is told to leave old instances running.
func (r RollingUpdate) Replaces() bool { return r.DrainAndTerminate == nil || *r.DrainAndTerminate }

// ForbidsSurge reports whether the user has set maxSurge to zero.
func (r RollingUpdate) ForbidsSurge() bool {
	surge, err := r.Surge(1)
	return err == nil && surge == 0
}

// Surge is how many extra instances kops launches at once for a group of this size.
func (r RollingUpdate) Surge(size int) (int, error) {
	if r.MaxSurge == nil {
		return 1, nil
	}
	return scaled("maxSurge", r.MaxSurge, size, true)
}

// Unavailable is how far kops lets a group of this size fall below it.
func (r RollingUpdate) Unavailable(size int) (int, error) {
	switch {
	case r.MaxUnavailable == nil && r.ForbidsSurge():
		return 1, nil
	case r.MaxUnavailable == nil:
		return 0, nil
	}
	n, err := scaled("maxUnavailable", r.MaxUnavailable, size, false)
	if r.MaxUnavailable.Type == intstr.String {
		n = max(1, n)
	}
	return n, err
}

func scaled(field string, value *intstr.IntOrString, size int, roundUp bool) (int, error) {
	n, err := intstr.GetScaledValueFromIntOrPercent(value, max(1, size), roundUp)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("rollingUpdate.%s is %.40q, which is neither a count nor a percentage", field, value)
	}
	return n, nil
}
