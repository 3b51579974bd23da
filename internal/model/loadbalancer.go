package model

// LoadBalancers are target groups, by ARN, and Classic Load Balancers, by name.
type LoadBalancers struct {
	TargetGroups, Classic []string
}

// Any reports whether there is one.
func (l LoadBalancers) Any() bool { return len(l.TargetGroups)+len(l.Classic) > 0 }

// TargetState is where an instance stands with a load balancer.
type TargetState int

// The states, in the order in which an instance passes through them.
const (
	// TargetInitial lasts until the first health checks are over.
	TargetInitial TargetState = iota + 1
	TargetRegistered
	TargetDraining
)

// Targets has, by instance, the earliest state that it has in any of some load balancers. One that is in none has no entry.
type Targets map[string]TargetState
