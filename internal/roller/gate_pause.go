package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// RequestedPause is the error for a pause that someone has asked for.
func RequestedPause(pause state.Pause) *Paused {
	return &Paused{Pause: pause, Reason: pause.By + " asked for a pause"}
}

// DeadlinePause returns the error for work that would end after the deadline, or nil if it fits or there is none.
func DeadlinePause(deadline time.Time, work string, takes time.Duration) *Paused {
	if deadline.IsZero() || !time.Now().Add(takes).After(deadline) {
		return nil
	}
	reason := fmt.Sprintf("%s takes about %s, and would end after --until %s", work, takes.Round(time.Second), deadline.Format(time.RFC3339))
	if takes == 0 {
		reason = "--until " + deadline.Format(time.RFC3339) + " has passed"
	}
	return &Paused{Pause: state.Pause{Cause: state.PausedByDeadline, At: time.Now().UTC()}, Reason: reason}
}

// GatePause is the error for a gate of the user's that has been closed for too long.
func GatePause(timeout time.Duration, closed string) *Paused {
	return &Paused{
		Pause:  state.Pause{Cause: state.PausedByGate, At: time.Now().UTC()},
		Reason: fmt.Sprintf("a gate has been closed for --gate-timeout %s: %s", timeout, closed),
	}
}

// updatePause judges the deadline anew in each round, since the node under way may show that the pace is better.
func (r *roll) updatePause(ctx context.Context) {
	was := r.pause
	if was != nil && was.Cause != state.PausedByDeadline {
		return
	}
	r.pause, r.onlyDetached = nil, false
	if r.Operator.PauseRequest != nil {
		if request := r.Operator.PauseRequest(ctx); request != nil {
			r.pause = RequestedPause(*request)
		}
	}
	if r.pause == nil && r.Operator.Deadline != nil {
		r.judgeDeadline(r.Operator.Deadline())
	}
	if r.pause == nil || !r.hasMoreToBegin() {
		return
	}
	if was == nil || was.Cause != r.pause.Cause {
		r.log.Info("Pausing after the current drains, because " + r.pause.Reason + ".")
	}
	// kops would go on to the end of the group. The engine finishes the nodes that it has cordoned.
	if r.kops != nil && !r.kops.group.MayHoldEtcd() {
		r.readAgain(r.kops.group)
		r.stopKops()
		r.kopsStoppedAt = time.Now()
	}
}

func (r *roll) judgeDeadline(deadline time.Time) {
	pace := r.Operator.Pace(r.ofServers)
	late := DeadlinePause(deadline, "replacing a node", pace.Boot+pace.Drain)
	// An instance that is detached has its replacement already, and needs only the time of a drain.
	hasDetached := slices.ContainsFunc(r.groups, func(g *group) bool {
		return g.strategy == byDrain && !g.InPlace && g.hasWork() && slices.ContainsFunc(g.stale, (*instance).isDetached)
	})
	if late != nil && hasDetached && DeadlinePause(deadline, "", pace.Drain) == nil {
		r.onlyDetached = true
	} else {
		r.pause = late
	}
}

// hasMoreToBegin reports whether the roll will not end with what is under way.
func (r *roll) hasMoreToBegin() bool {
	if r.drift != nil {
		return len(r.drift.outdated()) > 0
	}
	hasUndrained := slices.ContainsFunc(r.groups, func(g *group) bool { return !g.isSetAside && len(g.stale) > len(g.draining) })
	return hasUndrained || r.ofServers && r.bake != nil && r.bake.isDue()
}

// pauseGate stops a roll that is to pause, once its drains are over and its groups are whole.
func (r *roll) pauseGate() *gate {
	g := &gate{what: "the current drains, before the pause", byUser: true, timeout: r.readyTimeout() + r.Options.DrainTimeout.Duration}
	g.fix = "`kops-safe-upgrade diagnose` says why a group lacks nodes."
	g.ask = func(context.Context) (string, error) {
		if r.pause == nil || !r.hasMoreToBegin() {
			return "", nil
		}
		// A drain has timeouts of its own.
		if slices.ContainsFunc(r.groups, (*group).isDraining) || r.hasAfterHooks() {
			g.closedSince = time.Time{}
			return "a node is being replaced", nil
		}
		if unfinished := cmp.Or(r.leftByKops(), r.leftByKarpenter(g.closedSince), r.replacementsLeft()); unfinished != "" {
			return unfinished, nil
		}
		return "", r.pause
	}
	g.meanwhile = func(d *decision) {
		if !r.kopsStoppedAt.IsZero() {
			d.resumeDrains()
		}
	}
	return g
}

func (r *roll) leftByKops() string {
	isHalfDone := func(g *group) bool {
		return g.needsRead || g.hasWork() && slices.ContainsFunc(g.stale, r.isHalfDrained)
	}
	// Its last cordon may not have reached the watch yet.
	if !r.kopsStoppedAt.IsZero() && (time.Since(r.kopsStoppedAt) < retryAfter || slices.ContainsFunc(r.groups, isHalfDone)) {
		return "kops has been stopped"
	}
	return ""
}

func (r *roll) leftByKarpenter(heldSince time.Time) string {
	if r.drift == nil {
		return ""
	}
	// A budget reaches its pool within seconds, and Karpenter may begin one more node meanwhile.
	if heldSince.IsZero() || time.Since(heldSince) < 3*retryAfter {
		return "Karpenter is being stopped"
	}
	if going := model.Where(r.drift.outdated(), func(node *model.Node) bool { return node.Cordoned && node.Karpenter }); len(going) > 0 {
		return "Karpenter is draining " + going[0].Name
	}
	return ""
}

// replacementsLeft names what a group lacks because a node has gone before its replacement came.
func (r *roll) replacementsLeft() string {
	for _, g := range r.groups {
		c := r.capacity(g)
		if g.active && !g.cannotLaunch() && c.arriving && len(c.serving) < min(c.wanted, g.startSize) {
			return c.lack()
		}
	}
	return ""
}
