package model

import (
	"maps"
	"slices"
)

// LoadBalancers are target groups, by ARN, and Classic Load Balancers, by name.
type LoadBalancers struct {
	TargetGroups, Classic []string
}

// Any reports whether there is one.
func (l LoadBalancers) Any() bool { return len(l.TargetGroups)+len(l.Classic) > 0 }

// All lists those of both kinds.
func (l LoadBalancers) All() []string { return slices.Concat(l.TargetGroups, l.Classic) }

// TargetState is where an instance stands with a load balancer. It is zero for one that is not in it.
type TargetState int

// The states, in the order in which an instance passes through them.
const (
	// TargetInitial lasts until the first health checks are over.
	TargetInitial TargetState = iota + 1
	TargetUnhealthy
	TargetHealthy
	TargetDraining
)

// Targets has the state of each instance, by load balancer.
type Targets map[string]map[string]TargetState

// Set keeps the earliest state of an instance that is registered at several ports.
func (t Targets) Set(balancer, instance string, state TargetState) {
	if t[balancer] == nil {
		t[balancer] = map[string]TargetState{}
	}
	if known := t[balancer][instance]; known == 0 || state < known {
		t[balancer][instance] = state
	}
}

// Earliest is the earliest state that an instance has in any of them.
func (t Targets) Earliest(instance string) (earliest TargetState) {
	for _, states := range t {
		if state := states[instance]; state != 0 && (earliest == 0 || state < earliest) {
			earliest = state
		}
	}
	return earliest
}

// IsLastHealthy reports whether a load balancer has no healthy target but the instance, and those that are leaving.
func (t Targets) IsLastHealthy(instance string, isLeaving func(instance string) bool) bool {
	hasOther := func(states map[string]TargetState) bool {
		for other, state := range states {
			if other != instance && state == TargetHealthy && !isLeaving(other) {
				return true
			}
		}
		return false
	}
	for _, states := range t {
		if states[instance] == TargetHealthy && !hasOther(states) {
			return true
		}
	}
	return false
}

// HasHealthy reports whether any target of any load balancer is.
func (t Targets) HasHealthy() bool {
	for _, states := range t {
		if slices.Contains(slices.Collect(maps.Values(states)), TargetHealthy) {
			return true
		}
	}
	return false
}
