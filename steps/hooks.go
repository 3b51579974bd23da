package steps

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const hookTimeout = 6 * time.Hour

// Hook is a command of the user's.
type Hook func(context.Context, model.HookContext) error

// hooks runs the user's commands, in one hop.
type hooks struct {
	byEvent map[model.HookEvent][]Hook
	hop     string
	groups  func(context.Context) ([]model.GroupView, error)
}

func (h hop) hooks() hooks {
	return hooks{h.Hooks, h.id(), func(ctx context.Context) ([]model.GroupView, error) { return h.Groups(ctx, h.Cluster.Groups) }}
}

// run is part of a step, so a hook runs again whenever its step does.
func (h hooks) run(ctx context.Context, s *orchestrator.Session, event model.HookContext) error {
	run := s.Run()
	event.From, event.To, event.Hop = run.From, run.To, h.hop
	name := string(event.Event) + " hook"
	if event.Instance != "" {
		name += " for " + cmp.Or(event.Node, event.Instance)
	}
	for _, hook := range h.byEvent[event.Event] {
		// The command itself stays out of the journal, since it may hold a secret.
		err := s.Change(ctx, "Running the "+name, hookTimeout, func(ctx context.Context) error { return hook(ctx, event) })
		if err != nil {
			return fault.New(fault.Failed, "the %s failed: %w", name, err).WithFix("Its output is above. A resume runs it again.")
		}
	}
	return nil
}

// of runs those of an event that has no details.
func (h hooks) of(event model.HookEvent) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		return h.run(ctx, s, model.HookContext{Event: event})
	}
}

func (h hooks) runForNode(ctx context.Context, s *orchestrator.Session, event model.HookEvent, instance state.Instance) error {
	return h.run(ctx, s, model.HookContext{Event: event, Node: instance.Node, Instance: instance.ID, Group: instance.Group})
}

func hasID(id string) func(state.Instance) bool {
	return func(instance state.Instance) bool { return instance.ID == id }
}

// beforeDrain records the instance first, so that no crash can lose its after-terminate hook.
func (h hooks) beforeDrain(ctx context.Context, s *orchestrator.Session, instance state.Instance) error {
	if len(h.byEvent[model.AfterTerminate]) > 0 && !slices.ContainsFunc(s.Run().Retiring, hasID(instance.ID)) {
		if err := s.Record(func(run *state.Run) { run.Retiring = append(run.Retiring, instance) }); err != nil {
			return err
		}
	}
	return h.runForNode(ctx, s, model.BeforeDrain, instance)
}

func (h hooks) afterTerminate(ctx context.Context, s *orchestrator.Session, id string) error {
	retiring := s.Run().Retiring
	i := slices.IndexFunc(retiring, hasID(id))
	if i < 0 {
		return nil
	}
	if err := h.runForNode(ctx, s, model.AfterTerminate, retiring[i]); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.Retiring = slices.DeleteFunc(run.Retiring, hasID(id)) })
}

// catchUp runs after-terminate for the instances that an earlier process ended.
func (h hooks) catchUp(ctx context.Context, s *orchestrator.Session) error {
	retiring := s.Run().Retiring
	if len(retiring) == 0 {
		return nil
	}
	groups, err := h.groups(ctx)
	if err != nil {
		return err
	}
	for _, group := range groups {
		for _, instance := range slices.Concat(group.Instances, group.Untagged) {
			retiring = slices.DeleteFunc(retiring, hasID(instance.ID))
		}
	}
	for _, instance := range retiring {
		if err := h.afterTerminate(ctx, s, instance.ID); err != nil {
			return err
		}
	}
	return nil
}
