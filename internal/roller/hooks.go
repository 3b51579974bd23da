package roller

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (m *instance) reference() state.Instance {
	return state.Instance{ID: m.ID, Node: m.node, Group: m.group.Name}
}

// firstStage skips what the user has not asked for.
func (r *roll) firstStage() stage {
	switch {
	case r.Operator.Gates != nil:
		return askingGates
	case r.Operator.BeforeDrain != nil:
		return runningHook
	}
	return cordoning
}

// clearForDrain takes a drain that has been admitted through the user's gates and hook, or takes it back.
func (r *roll) clearForDrain(ctx context.Context, m *instance) {
	drain := m.drain
	if drain.stage < cordoning && drain.hook == nil && (r.failure != nil || r.pause != nil || r.userGates.closed != "") {
		m.withdrawDrain()
		return
	}
	if drain.stage == askingGates {
		// Only a question that was put after the drain was admitted counts.
		if r.userGates.answeredFor.Before(drain.began) {
			r.askUserGates(ctx)
			return
		}
		drain.enter(runningHook)
	}
	if drain.stage != runningHook {
		return
	}
	if drain.hook == nil && r.Operator.BeforeDrain != nil {
		instance := m.reference()
		drain.hook = r.startTask(ctx, func(ctx context.Context) error { return r.Operator.BeforeDrain(ctx, instance) })
	}
	switch {
	case drain.hook == nil || drain.hook.isDone() && drain.hook.err == nil:
		drain.enter(cordoning)
		r.noteBegun(m)
	case drain.hook.isDone():
		m.withdrawDrain()
		r.fail(drain.hook.err)
	}
}

// withdrawDrain is for a node that has not been touched, and may be admitted again.
func (m *instance) withdrawDrain() {
	m.drain = nil
	m.group.sort()
}

func (r *roll) runAfterTerminate(ctx context.Context) {
	for _, instance := range r.ended {
		r.afterHooks = append(r.afterHooks, r.startTask(ctx, func(ctx context.Context) error { return r.Operator.AfterTerminate(ctx, instance) }))
	}
	r.ended = nil
	r.afterHooks = slices.DeleteFunc(r.afterHooks, func(hook *task) bool {
		if !hook.isDone() {
			return false
		}
		if hook.err != nil {
			r.fail(hook.err)
		}
		return true
	})
}

func (r *roll) hasAfterHooks() bool { return len(r.ended)+len(r.afterHooks) > 0 }

// afterHooksGate keeps a drain from beginning until the hooks of the last have succeeded.
func (r *roll) afterHooksGate() *gate {
	return &gate{what: "your hook", ask: func(context.Context) (string, error) {
		if r.hasAfterHooks() {
			return "after-terminate is running", nil
		}
		return "", nil
	}}
}
