package live

import "time"

// Phase is where an instance stands with its Auto Scaling group.
type Phase int

// The phases.
const (
	InService Phase = iota
	// Launching lasts until the group's launch hooks have let the instance through.
	Launching
	Standby
	Warm
	// Detaching lasts until the group's load balancers have drained the instance's connections.
	Detaching
	Detached
)

// Machine is an EC2 instance that is not shutting down.
type Machine struct {
	ID, Zone string
	Phase    Phase
	Launched time.Time
}

// Pool is an Auto Scaling group, with its warm pool and the instances that were detached from it.
type Pool struct {
	Desired  int
	Machines []Machine
}

// Attachments are what an Auto Scaling group is wired to.
type Attachments struct {
	TargetGroups     []string
	ClassicBalancers bool
	// TerminationHooks leaves out kops's own, which only drains the node.
	TerminationHooks []string
}
