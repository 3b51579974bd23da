package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// Effect is one write to the world: the Nth of that name.
type Effect struct {
	Name string
	N    int
}

func (e Effect) String() string { return fmt.Sprintf("%s #%d", e.Name, e.N) }

// Fault is what goes wrong with an effect.
type Fault string

// The faults. The zero value is none.
const (
	// CrashBefore and CrashAfter kill the process, and its children, as SIGKILL does.
	CrashBefore Fault = "crash before"
	CrashAfter  Fault = "crash after"
	// LostReply lets the write land, and reports a retryable error.
	LostReply Fault = "lost reply"
	// Unavailable reports such an error, and the write does not land.
	Unavailable Fault = "unavailable"
	// Denied refuses the write for good.
	Denied Fault = "denied"
)

// errKilled is what a dead process gets from every call.
var errKilled = errors.New("the process was killed")

// Process is one run of the product, on a machine of its own.
type Process struct {
	world *World
	id    int
	dead  bool
	// cutOff keeps it from the state store, but not from the cluster.
	cutOff bool
}

// NewProcess starts a process.
func (w *World) NewProcess() (p *Process) {
	w.Do(func() {
		w.processes++
		p = &Process{world: w, id: w.processes}
	})
	return p
}

// Name is the process's name in a lease.
func (p *Process) Name() string { return fmt.Sprintf("process %d", p.id) }

// CutOff makes the journal unreachable for this process alone. Call it under Do, or from Knobs.Fault.
func (p *Process) CutOff() { p.cutOff = true }

// Reconnect undoes CutOff. Call it under Do.
func (p *Process) Reconnect() { p.cutOff = false }

// Journal is the process's way to the journal.
func (p *Process) Journal() *state.Store { return state.NewStore(bucket{p}, ClusterName) }

// Clients are its ways to the cluster. In the terraform modes, dir is its checkout.
func (p *Process) Clients(mode state.Mode, dir string) steps.Clients {
	clients := steps.Clients{Kops: kops{p}, Store: store{p}, Cloud: cloud{p}, Kube: kube{p}, Doctor: doctor{p}, Inspector: p.inspector(), Roller: p.rollerClients(), Restorer: restorer{p}}
	if mode != state.Direct {
		clients.Layout = tfrunner.Layout{Dir: dir, Out: dir}
	}
	if mode == state.Terraform {
		clients.Terraform = &terraform{Process: p, dir: dir}
	}
	return clients
}

// Recommended reads the cluster's channel.
func (p *Process) Recommended(ctx context.Context) ([]model.Version, error) {
	return look(ctx, p, func(w *World) ([]model.Version, error) {
		if w.Knobs.Recommended == nil {
			return nil, errors.New("the channel cannot be read")
		}
		return w.Knobs.Recommended, nil
	})
}

// Effects lists every write so far.
func (w *World) Effects() (effects []Effect) {
	w.Do(func() { effects = slices.Clone(w.effects) })
	return effects
}

// look reads the world through AWS.
func look[T any](ctx context.Context, p *Process, read func(*World) (T, error)) (T, error) {
	return lookAt(ctx, p, AWS, read)
}

func lookAt[T any](ctx context.Context, p *Process, service Service, read func(*World) (T, error)) (result T, err error) {
	p.world.Do(func() {
		if err = cmp.Or(p.usable(ctx), p.reach(service)); err == nil {
			result, err = read(p.world)
		}
	})
	return result, err
}

func (p *Process) usable(ctx context.Context) error {
	if p.dead {
		return errKilled
	}
	return ctx.Err()
}

// write makes one effect, subject to whatever fault the test wants for it.
func (p *Process) write(ctx context.Context, service Service, name string, apply func(*World) error) (err error) {
	w := p.world
	w.Do(func() {
		if err = cmp.Or(p.usable(ctx), p.reach(service)); err != nil {
			return
		}
		w.counts[name]++
		effect := Effect{Name: name, N: w.counts[name]}
		var wanted Fault
		if w.Knobs.Fault != nil {
			wanted = w.Knobs.Fault(effect)
		}
		if wanted == "" || wanted == CrashAfter || wanted == LostReply {
			w.effects = append(w.effects, effect)
			err = apply(w)
			w.watchSkew()
			if w.Knobs.AfterEffect != nil {
				w.Knobs.AfterEffect(effect)
			}
		}
		switch wanted {
		case CrashBefore, CrashAfter:
			p.dead, err = true, errKilled
		case LostReply, Unavailable:
			err = fault.Transient(fmt.Errorf("%s: connection reset", name))
		case Denied:
			err = fault.New(fault.Usage, "%s: access denied", name)
		}
	})
	return err
}

// change is a write to the cluster, which only one process may be making.
func (p *Process) change(ctx context.Context, name string, apply func(*World)) error {
	return p.changeAt(ctx, AWS, name, apply)
}

func (p *Process) changeAt(ctx context.Context, service Service, name string, apply func(*World)) error {
	return p.write(ctx, service, name, func(w *World) error {
		w.actAs(p)
		apply(w)
		return nil
	})
}

// actAs notices two processes taking turns: once a process has been succeeded, it may never act again.
func (w *World) actAs(p *Process) {
	if p.id != w.lastActor && slices.Contains(w.pastActors, p.id) {
		w.breach("two writers: %s acted again after another had", p.Name())
	}
	if p.id != w.lastActor {
		w.pastActors, w.lastActor = append(w.pastActors, w.lastActor), p.id
	}
}

func (p *Process) sleep(ctx context.Context, duration time.Duration) (err error) {
	// Polls come at whole seconds. Ending at the same instant as one would leave their order to chance.
	duration += time.Millisecond
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	p.world.Do(func() { err = p.usable(ctx) })
	return err
}
