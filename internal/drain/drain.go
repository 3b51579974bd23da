// Package drain takes one node from being in service to being fit to end.
//
//	cordoned -> out of its load balancers -> evicted -> successors ready -> released -> confirmed live
//
// A Drain makes no request. Next says what is due, and its caller reports how that went.
package drain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

const (
	// DeregisterTimeout is above the hour that a load balancer can be set to drain connections for.
	DeregisterTimeout = 65 * time.Minute
	// detachTimeout bounds the wait for volumes. Termination detaches them too, but their pods then start minutes later.
	detachTimeout = 5 * time.Minute
	// RetryAfter is kubectl's pause after an eviction is refused.
	RetryAfter = 5 * time.Second
)

// Stage is how far a drain has come. Up to Evicting, the order is kops's.
type Stage int

// The stages.
const (
	Cordoning Stage = iota
	Deregistering
	Evicting
	// Moving waits for the successors of the evicted pods. Until they are ready, the node is their way back.
	Moving
	// HandingOver is Deregistering for a load balancer's last healthy target, which stays in until another serves.
	HandingOver
	// Releasing waits for volumes to detach, and for the load balancers of Services.
	Releasing
	// Confirming has the API server agree that the node is empty, and the quorum gate that it may go.
	Confirming
	Confirmed
)

// Rules hold for the whole of a drain.
type Rules struct {
	// Timeout is --drain-timeout, JobTimeout --job-timeout, and ReadyTimeout --validation-timeout.
	Timeout, JobTimeout, ReadyTimeout time.Duration
	Consent                           eviction.Consent
	// Room says when the node's replacement is there for its pods.
	Room Room
	// IsOnlyOne is set for a node that has no peer and may not surge, such as a lone control-plane node. It cannot be
	// replaced without the last replica of a workload that is tied to it.
	IsOnlyOne bool
	// IsServer is set for the control plane, whose workloads must have recovered before its next node instead.
	IsServer bool
}

// keepsRoomFrom holds if the workload's successors can have no room for as long as the node exists.
func (r Rules) keepsRoomFrom(w *workloads.Workload) bool {
	return r.Room == After || w.IsSpreadOverEmptyNode()
}

// Room says when a node's replacement comes.
type Room int

// The ways in which it can.
const (
	// Before is a surge.
	Before Room = iota
	// After is for a group that launches it only once the node has gone.
	After
	// OnDemand is Karpenter's way: it launches for pods that have no room, unless its pool is at its limit.
	OnDemand
)

// Surroundings are what a drain must know of the rest of the roll. It asks only when that matters.
type Surroundings interface {
	// Node is nil for an instance that has not joined.
	Node() *model.Node
	// IsArriving reports whether a new node is on its way, in any group.
	IsArriving() bool
	IsBalanced() bool
	// IsLastTarget reports whether a load balancer would have no healthy target without the node.
	IsLastTarget() bool
	HasServiceConnections() bool
	// IsHeld reports whether no pod may be evicted for the moment.
	IsHeld() bool
}

// Action is a request that is due.
type Action int

// The actions.
const (
	Wait Action = iota
	Cordon
	Deregister
	Evict
	Confirm
	Terminate
	// SetAside ends the drain, and leaves the node running.
	SetAside
)

// Step is what a drain wants done now.
type Step struct {
	Action Action
	// Pods is for Evict, and Obstacle for SetAside.
	Pods     []*workloads.Pod
	Obstacle Obstacle
	// Remarks are for the log.
	Remarks []string
}

// Obstacle is why a node cannot be drained.
type Obstacle struct {
	Reason, Fix string
	// Guards are those that hold its pods.
	Guards []workloads.Guard
	// Passes is set if it will end by itself, so that nothing has failed.
	Passes bool
	// AtTheEnd is set if the node was empty, and only its termination was refused.
	AtTheEnd bool
}

// Drain is the state of one.
type Drain struct {
	rules Rules
	index *workloads.Index
	place Surroundings

	stage Stage
	since time.Time
	// askAt is when AWS or the API server may next be asked whether the stage is over.
	askAt time.Time
	// waitsFor is what holds up a stage after Evicting.
	waitsFor               string
	cordoned, deregistered bool
	evictions              *evictions
}

// New begins a drain.
func New(rules Rules, index *workloads.Index, place Surroundings) *Drain {
	return &Drain{rules: rules, index: index, place: place, since: time.Now(), evictions: newEvictions(rules, index, place)}
}

// TakeOver continues a drain that kops has taken as far as the end of its evictions.
func TakeOver(rules Rules, index *workloads.Index, place Surroundings) *Drain {
	d := New(rules, index, place)
	d.cordoned, d.deregistered, d.stage = true, true, Evicting
	return d
}

// OfIdle is for a machine that runs nothing, and needs only to be confirmed so.
func OfIdle(rules Rules, index *workloads.Index, place Surroundings) *Drain {
	d := New(rules, index, place)
	d.stage = Confirming
	return d
}

// Stage is how far it has come.
func (d *Drain) Stage() Stage { return d.stage }

// IsOverdue reports whether its evictions have outlasted --drain-timeout, as a long grace period lets them.
func (d *Drain) IsOverdue() bool { return d.stage == Evicting && time.Since(d.since) > d.rules.Timeout }

// Postpone keeps an outage from counting against the node.
func (d *Drain) Postpone(outage time.Duration) {
	d.since, d.evictions.since = d.since.Add(outage), d.evictions.since.Add(outage)
}

// End must be called for a drain that is given up. The pods that were to end with the node count as ready again.
func (d *Drain) End() {
	d.evictions.keepReturned()
	for _, p := range d.index.PodsOn(d.place.Node()) {
		d.index.Ledger.StopAsking(p)
	}
}

func (d *Drain) enter(next Stage) {
	d.stage, d.since, d.askAt, d.waitsFor = next, time.Now(), time.Time{}, ""
}

// Next moves on through the stages that are over, and says what is due.
func (d *Drain) Next() Step {
	// It may have joined after its drain began.
	if d.place.Node() != nil && !d.cordoned {
		d.stage = Cordoning
	}
	var remarks []string
	for {
		stage := d.stage
		step := d.step()
		if remarks = append(remarks, step.Remarks...); d.stage == stage {
			step.Remarks = remarks
			return step
		}
	}
}

func (d *Drain) step() Step {
	switch d.stage {
	case Cordoning:
		return Step{Action: Cordon}
	case Deregistering:
		return d.deregister(Evicting)
	case Evicting:
		step, isEmpty := d.evictions.next()
		if isEmpty {
			d.enter(Moving)
		}
		return step
	case Moving:
		d.await(d.successorsLeft(), HandingOver)
	case HandingOver:
		return d.deregister(Releasing)
	case Releasing:
		d.await(cmp.Or(d.volumesLeft(), d.connectionsLeft()), Confirming)
	case Confirming:
		return d.confirm()
	case Confirmed:
		return Step{Action: Terminate}
	}
	return Step{}
}

func (d *Drain) await(what string, next Stage) {
	if d.waitsFor = what; what == "" {
		d.enter(next)
	}
}

func (d *Drain) deregister(next Stage) Step {
	age := time.Since(d.since)
	switch {
	case d.deregistered:
		d.enter(next)
	case !d.place.IsBalanced():
		d.enter(next)
	case d.mustStayRegistered():
		return d.stayRegistered(next, age)
	case age > DeregisterTimeout:
		return setAside(Obstacle{Reason: fmt.Sprintf("it has not left its load balancers in %s", DeregisterTimeout), Fix: "Deregister it yourself."})
	case !time.Now().Before(d.askAt):
		return Step{Action: Deregister}
	}
	return Step{}
}

func (d *Drain) mustStayRegistered() bool {
	switch {
	// It has been asked for already.
	case !d.askAt.IsZero():
		return false
	// No other target can come before it has gone.
	case d.rules.IsOnlyOne:
		return false
	}
	return d.place.IsLastTarget()
}

// stayRegistered lets the pods move first, since the next target may be healthy only once it has one of them.
func (d *Drain) stayRegistered(next Stage, age time.Duration) Step {
	d.waitsFor = "it is the last healthy target of a load balancer"
	if next == Evicting {
		d.enter(next)
	} else if age > d.rules.ReadyTimeout {
		return setAside(Obstacle{Reason: d.waitsFor, Fix: "Find out why the new nodes fail that load balancer's health check."})
	}
	return Step{}
}

func (d *Drain) confirm() Step {
	switch {
	// A successor may have failed since, or come back to this very node.
	case d.successorsLeft() != "":
		d.evictions.keepReturned()
		d.enter(Moving)
	case !d.evictions.releaseReturned():
		d.enter(Evicting)
	case time.Since(d.since) > d.rules.ReadyTimeout:
		return setAside(Obstacle{Reason: d.waitsFor, Fix: drainFix, AtTheEnd: true})
	case !time.Now().Before(d.askAt):
		return Step{Action: Confirm}
	}
	return Step{}
}

func setAside(obstacle Obstacle) Step { return Step{Action: SetAside, Obstacle: obstacle} }

// Cordoned reports that the request has been granted. An instance that had no Node was not really cordoned.
func (d *Drain) Cordoned(hadNode bool) {
	d.cordoned = hadNode
	d.enter(Deregistering)
}

// Deregistered reports whether the load balancers have let the node go.
func (d *Drain) Deregistered(isOut bool) {
	// One time for all drains, so that they keep sharing a call. It comes later the longer the wait has been.
	every := min(RetryAfter, time.Since(d.since).Truncate(time.Second)/2+time.Second)
	next := time.Now().Truncate(every).Add(every)
	// The answer to the request itself says nothing: a load balancer with no connection draining has let go already.
	if d.askAt.IsZero() {
		next = time.Now()
	}
	d.deregistered, d.askAt = isOut, next
	d.waitsFor = "it is still leaving its load balancers"
}

// Evicted reports the API server's answer for a pod.
func (d *Drain) Evicted(p *workloads.Pod, answer error) { d.evictions.note(p, answer) }

// Describe says what the drain waits for.
func (d *Drain) Describe() string {
	if d.stage == Evicting {
		return "it still runs " + d.evictions.podsLeft()
	}
	return cmp.Or(d.waitsFor, "it is being taken out of service")
}
