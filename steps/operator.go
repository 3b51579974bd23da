package steps

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// operator gives the engine only what the user has asked for, so that the rest costs a roll nothing.
func (h hop) operator(s *orchestrator.Session) roller.Operator {
	operator := roller.Operator{PauseRequest: h.PauseRequest, Bakes: bakes{s, h.id()}}
	if !h.Until.IsZero() {
		operator.Deadline = func() time.Time { return pauses{h.Upgrade}.deadline(s.Run()) }
		operator.Pace = func(ofServers bool) roller.Pace { return progress.PaceOf(s.Run().Progress, ofServers) }
	}
	if len(h.Gates) > 0 {
		operator.Gates, operator.GateClosed = h.askGates, func(reason string) { h.noteClosedGate(s, reason) }
		operator.HasReplacedAny = func() bool {
			return slices.ContainsFunc(s.Run().Progress.Rolls, func(roll state.Roll) bool { return roll.Replaced > 0 })
		}
	}
	if len(h.Hooks[model.BeforeDrain])+len(h.Hooks[model.AfterTerminate]) > 0 {
		operator.BeforeDrain = func(ctx context.Context, instance state.Instance) error {
			return h.hooks().beforeDrain(ctx, s, instance)
		}
	}
	if len(h.Hooks[model.AfterTerminate]) > 0 {
		operator.AfterTerminate = func(ctx context.Context, instance state.Instance) error {
			return h.hooks().afterTerminate(ctx, s, instance.ID)
		}
	}
	return operator
}

// askGates returns "" if all of the user's gates are open.
func (u *Upgrade) askGates(ctx context.Context) string {
	answers := model.AskGates(ctx, u.Gates)
	return model.Brief(slices.Concat(answers.Closed, answers.Unreachable))
}

func (u *Upgrade) noteClosedGate(s *orchestrator.Session, reason string) {
	// A failure ends the lease, which the run then meets.
	_ = s.Note("No drain begins while " + reason)
	if u.GateClosed != nil {
		u.GateClosed(reason)
	}
}

// awaitGates waits between two steps, as the engine does between two nodes. An error of pauseIfAsked ends the wait.
func (u pauses) awaitGates(ctx context.Context, s *orchestrator.Session, pauseIfAsked func(context.Context) error) error {
	timeout, wasClosed := cmp.Or(u.Options.GateTimeout.Duration, roller.DefaultGateTimeout), false
	err := s.Wait(ctx, "your gates", timeout, func(ctx context.Context) (string, error) {
		if err := pauseIfAsked(ctx); err != nil {
			return "", err
		}
		closed := u.askGates(ctx)
		if closed != "" && !wasClosed {
			wasClosed = true
			u.noteClosedGate(s, closed)
		}
		return closed, nil
	})
	if late, timedOut := errors.AsType[*orchestrator.TimeoutError](err); timedOut {
		return roller.GatePause(timeout, late.Missing)
	}
	return err
}

// bakes keeps the first waves of one hop in the run's progress.
type bakes struct {
	session *orchestrator.Session
	hop     string
}

func (b bakes) HasReplaced(group string) bool {
	return slices.ContainsFunc(b.session.Run().Progress.Rolls, func(roll state.Roll) bool {
		return roll.Hop == b.hop && roll.Group == group && roll.Replaced > 0
	})
}

func (b bakes) Baked(kind roller.CanaryKind) time.Duration {
	return b.session.Run().Progress.Baked[path.Join(b.hop, string(kind))].Duration
}

func (b bakes) SetBaked(kind roller.CanaryKind, watched time.Duration) {
	b.session.Observe(func(progress *state.Progress) {
		if progress.Baked == nil {
			progress.Baked = map[string]state.Duration{}
		}
		progress.Baked[path.Join(b.hop, string(kind))] = state.Duration{Duration: watched}
	})
}
