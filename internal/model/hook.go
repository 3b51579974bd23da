package model

// HookEvent is a moment at which the user's own command can run.
type HookEvent string

// The events, in the order in which they first come.
const (
	BeforeControlPlane HookEvent = "before-control-plane"
	AfterRender        HookEvent = "after-render"
	AfterControlPlane  HookEvent = "after-control-plane"
	BeforeNodes        HookEvent = "before-nodes"
	AfterCanary        HookEvent = "after-canary"
	AfterNodes         HookEvent = "after-nodes"
	// These two come for each node.
	BeforeDrain    HookEvent = "before-drain"
	AfterTerminate HookEvent = "after-terminate"
)

// HookEvents lists them all.
var HookEvents = []HookEvent{BeforeControlPlane, AfterRender, AfterControlPlane, BeforeNodes, AfterCanary, AfterNodes, BeforeDrain, AfterTerminate}

// HookContext is what a hook is told.
type HookContext struct {
	Event         HookEvent
	From, To, Hop string
	// Phase and TerraformOut are set after a render, and Canaries, which names Nodes, after the canaries.
	Phase        Phase
	TerraformOut string
	Canaries     []string
	// Node, Instance and Group are set for the hooks of one node.
	Node, Instance, Group string
}
