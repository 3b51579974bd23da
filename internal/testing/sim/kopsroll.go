package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

// roll is one `kops rolling-update` of one group. Like kops, it lists instances and Nodes only once, at its start.
type roll struct {
	*Process
	options kopsclient.RollOptions
	group   *group
	stale   []*instance
	hadNode map[*instance]bool
	// surges is set if an instance is to be detached first, and knobs are as they were at the start.
	surges bool
	knobs  Knobs
	// drainOnly ends it at the first drained node, and drained is set then.
	drainOnly, drained bool
}

func (k kops) Roll(ctx context.Context, name string, options kopsclient.RollOptions) error {
	_, err := k.roll(ctx, name, options, false)
	return err
}

func (k kops) DrainGroup(ctx context.Context, name string, options kopsclient.RollOptions) (bool, error) {
	return k.roll(ctx, name, options, true)
}

func (w *World) instance(id string) *instance {
	return w.instances[slices.IndexFunc(w.instances, func(i *instance) bool { return i.id == id })]
}

func (k kops) roll(ctx context.Context, name string, options kopsclient.RollOptions, drainOnly bool) (drained bool, err error) {
	r, err := ask(ctx, k.Process, func(w *World) *roll {
		w.watchBootable()
		r := &roll{Process: k.Process, options: options, group: w.group(name), hadNode: map[*instance]bool{}, knobs: w.Knobs, drainOnly: drainOnly}
		var detached []*instance
		for _, i := range w.live(r.group) {
			if i.seemsUntagged(max(w.Knobs.TagLag, w.Knobs.KopsTagLag)) {
				continue
			}
			r.hadNode[i] = i.node != nil
			if i.detached {
				detached = append(detached, i)
			} else if i.template != r.group.launches && !w.hasScript(r.group) || i.node != nil && i.node.NeedsUpdate {
				r.stale = append(r.stale, i)
			}
		}
		r.stale, r.surges = slices.Concat(r.stale, detached), len(detached) == 0 && r.group.Role != model.ControlPlane && !r.group.Karpenter
		return r
	})
	if err != nil || len(r.stale) == 0 {
		return false, err
	}
	err = r.run(ctx)
	return r.drained, err
}

func (r *roll) run(ctx context.Context) error {
	if err := r.validate(ctx); err != nil {
		return err
	}
	for _, i := range r.stale {
		if r.hadNode[i] {
			if err := r.tell(ctx, "taint", func(*World) { i.node.Tainted = i.node.Tainted || !i.node.Cordoned }); err != nil {
				return err
			}
		}
	}
	if r.knobs.NeverTerminate {
		return nil
	}
	if r.surges {
		last := r.stale[len(r.stale)-1]
		if err := r.options.OnDetach(last.id); err != nil {
			return err
		}
		if err := r.change(ctx, "detach", func(*World) { last.detached, last.tagged = true, time.Now() }); err != nil {
			return err
		}
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	for _, i := range r.stale {
		if r.hadNode[i] {
			if err := r.drain(ctx, i); err != nil {
				return err
			}
			if r.drainOnly {
				r.drained = true
				return nil
			}
		}
		if err := r.change(ctx, "terminate", func(w *World) { w.terminate(i) }); err != nil {
			return err
		}
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *roll) drain(ctx context.Context, i *instance) error {
	if err := r.tell(ctx, "cordon", func(*World) { i.node.Cordoned, i.node.Draining = true, true }); err != nil {
		return err
	}
	if r.knobs.BlockedDrain && r.group.Role == model.Worker {
		return errors.Join(r.sleep(ctx, r.options.DrainTimeout), errors.New("failed to drain node: global timeout reached"))
	}
	if err := r.sleep(ctx, 2*time.Second); err != nil {
		return err
	}
	return r.tell(ctx, "evict", func(*World) { i.drained = true })
}

func (r *roll) settle(ctx context.Context) error {
	if err := r.sleep(ctx, r.options.Interval); err != nil {
		return err
	}
	return r.validate(ctx)
}

func (r *roll) validate(ctx context.Context) error {
	var outage error
	for deadline := time.Now().Add(r.options.ValidationTimeout); time.Now().Before(deadline); {
		failures, err := ask(ctx, r.Process, func(w *World) []model.Failure { return w.failures(r.group) })
		if !fault.IsTransient(err) && len(failures) == 0 {
			return err
		}
		outage = err
		if err := r.sleep(ctx, 30*time.Second); err != nil {
			return err
		}
	}
	return cmp.Or(outage, errors.New("cluster did not validate"))
}
