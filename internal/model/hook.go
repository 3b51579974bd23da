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
)

// HookEvents lists them all.
var HookEvents = []HookEvent{BeforeControlPlane, AfterRender, AfterControlPlane, BeforeNodes, AfterCanary, AfterNodes}

// HookContext is what a hook is told.
type HookContext struct {
	Event         HookEvent
	From, To, Hop string
	// Phase and TerraformOut are set after a render, and Canaries, which names Nodes, after the canaries.
	Phase        Phase
	TerraformOut string
	Canaries     []string
}
