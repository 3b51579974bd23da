package steps

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

const hookTimeout = 6 * time.Hour

// Hook is a command of the user's.
type Hook func(context.Context, model.HookContext) error

// runHook is part of a step, so a hook runs again whenever its step does.
func (h hop) runHook(ctx context.Context, s *orchestrator.Session, event model.HookContext) error {
	run := s.Run()
	event.From, event.To, event.Hop = run.From, run.To, h.id()
	for _, hook := range h.Hooks[event.Event] {
		// The command itself stays out of the journal, since it may hold a secret.
		err := s.Change(ctx, "Running the "+string(event.Event)+" hook", hookTimeout, func(ctx context.Context) error { return hook(ctx, event) })
		if err != nil {
			return fault.New(fault.Failed, "the %s hook failed: %w", event.Event, err).WithFix("Its output is above. A resume runs it again.")
		}
	}
	return nil
}

func (h hop) hookThen(event model.HookEvent, run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		if err := h.runHook(ctx, s, model.HookContext{Event: event}); err != nil {
			return err
		}
		return run(ctx, s)
	}
}

func (h hop) thenHook(run runFunc, event model.HookEvent) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		if err := run(ctx, s); err != nil {
			return err
		}
		return h.runHook(ctx, s, model.HookContext{Event: event})
	}
}
