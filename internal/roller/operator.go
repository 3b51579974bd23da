package roller

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Operator is the user's say in a roll. A function that is nil has not been asked for.
type Operator struct {
	// PauseRequest returns nil until someone has asked for a pause.
	PauseRequest func(context.Context) *state.Pause
	// Deadline returns the zero time while there is none. Pace must be set with it.
	Deadline func() time.Time
	Pace     func(ofServers bool) Pace

	// Gates says why the user's gates are closed, or returns "". GateClosed is told when they have begun to hold the roll.
	Gates      func(context.Context) string
	GateClosed func(reason string)
	// HasReplacedAny covers the whole run, and must be set with Gates.
	HasReplacedAny func() bool

	BeforeDrain, AfterTerminate func(context.Context, state.Instance) error

	// Excuses tells the workloads whose successors need not be waited for.
	Excuses func(model.Owner) bool

	// Bakes must be set if the options have a bake.
	Bakes Bakes
}

func (o Operator) excuses(owner model.Owner) bool { return o.Excuses != nil && o.Excuses(owner) }

// Pace is how long a new instance takes to boot, and an old one to drain.
type Pace struct{ Boot, Drain time.Duration }

// Bakes remembers the first waves of a hop, over all processes.
type Bakes interface {
	HasReplaced(group string) bool
	Baked(kind CanaryKind) time.Duration
	SetBaked(kind CanaryKind, watched time.Duration)
}

// task is a call into the user's code, or into kops, which the rounds do not wait for.
type task struct {
	done chan struct{}
	err  error
}

func (f *fleet) startTask(ctx context.Context, call func(context.Context) error) *task {
	t := &task{done: make(chan struct{})}
	f.tasks.Go(func() {
		defer close(t.done)
		t.err = call(ctx)
	})
	return t
}

func (t *task) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}
