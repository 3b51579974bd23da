package roller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Paused is the error of a roll that has finished what it had begun, and begun nothing more.
type Paused struct {
	state.Pause
	Reason, Fix string
	// IsFailure is set if someone must look at the cluster all the same.
	IsFailure bool
}

func (p *Paused) Error() string { return p.Reason }

// RequestedPause is the error for a pause that someone has asked for.
func RequestedPause(pause state.Pause) *Paused {
	return &Paused{Pause: pause, Reason: pause.By + " asked for a pause"}
}

// DeadlinePause returns the error for work that would end after the deadline, or nil if it fits or there is none.
func DeadlinePause(deadline time.Time, work string, takes time.Duration) *Paused {
	if deadline.IsZero() {
		return nil
	}
	if takes <= time.Until(deadline) {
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

// pauseGate stops a roll that is to pause, once its drains are over, its workloads are back and its groups are whole.
type pauseGate struct {
	user                 *user
	recovering, underWay func() string
}

func (g *pauseGate) ask(context.Context) answer {
	switch {
	case !g.user.isPausing():
		return answer{}
	case g.user.isDraining():
		return answer{wait: "a node is being replaced", isMoving: true}
	case g.user.hasAfterHooks():
		return answer{wait: "after-terminate is running", isMoving: true}
	}
	recovering := g.recovering()
	if unfinished := cmp.Or(recovering, g.underWay()); unfinished != "" {
		return answer{wait: unfinished, isMoving: recovering != ""}
	}
	return answer{stop: g.user.pause}
}

// intervalGate is the pause after each termination that the user has asked for.
type intervalGate struct {
	*fleet
	user *user
}

func (g intervalGate) ask(context.Context) answer {
	interval := g.Options.NodeInterval.Duration
	if g.ofServers {
		interval = g.Options.ControlPlaneInterval.Duration
	}
	switch {
	case time.Since(g.terminatedAt) >= interval:
		return answer{}
	// There is no next node to keep apart from the last.
	case g.user.isPausing():
		return answer{}
	}
	return answer{wait: fmt.Sprintf("%s after each termination", interval)}
}
