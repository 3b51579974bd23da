// Package autoscalers pauses node autoscalers and restores them.
// Each change is recorded in the journal before it is made, so any later process can undo it.
package autoscalers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	changeTimeout  = 2 * time.Minute
	removalTimeout = 5 * time.Minute
	// maxReverts leaves room for kops's addon manager, which resets the replicas once for each change of the manifest.
	maxReverts = 4
)

// Kube is what pausing needs of the Kubernetes API.
type Kube interface {
	Autoscalers(ctx context.Context) ([]model.Autoscaler, error)
	Scale(ctx context.Context, namespace, name string, replicas int32) error
	Nodes(ctx context.Context) ([]model.Node, error)
	HoldScaleDown(ctx context.Context, node string) error
	ReleaseScaleDown(ctx context.Context, node string) error
}

// Control pauses and restores the autoscalers of one cluster.
type Control struct {
	Kube    Kube
	Session *orchestrator.Session
	// Timeout bounds each wait.
	Timeout time.Duration
}

func (c Control) clusterAutoscalers(ctx context.Context) ([]model.Autoscaler, error) {
	found, err := c.Kube.Autoscalers(ctx)
	return slices.DeleteFunc(found, func(a model.Autoscaler) bool { return a.Kind != model.ClusterAutoscaler }), err
}

// Freeze stops cluster-autoscaler and waits until its pods are gone.
func (c Control) Freeze(ctx context.Context) error {
	found, err := c.clusterAutoscalers(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(found, func(a model.Autoscaler) bool { return a.Replicas > 0 }) {
		if err := c.awaitScaleDowns(ctx); err != nil {
			return err
		}
	}
	keepFrozen := c.KeepFrozen()
	return c.Session.Wait(ctx, "cluster-autoscaler to stop", c.Timeout, func(ctx context.Context) (string, error) {
		if err := keepFrozen(ctx); err != nil {
			return "", err
		}
		found, err := c.clusterAutoscalers(ctx)
		for _, autoscaler := range found {
			if autoscaler.Pods > 0 {
				return fmt.Sprintf("%s still has %s", autoscaler, model.Count(int(autoscaler.Pods), "pod")), nil
			}
		}
		return "", err
	})
}

// awaitScaleDowns lets removals under way finish, since stopping in the middle of one can leave its node cordoned.
func (c Control) awaitScaleDowns(ctx context.Context) error {
	err := c.Session.Wait(ctx, "cluster-autoscaler to finish removing nodes", removalTimeout, func(ctx context.Context) (string, error) {
		nodes, err := c.Kube.Nodes(ctx)
		if i := slices.IndexFunc(nodes, func(n model.Node) bool { return n.ScalingDown }); i >= 0 {
			return nodes[i].Name, nil
		}
		return "", err
	})
	if timeout, ok := errors.AsType[*orchestrator.TimeoutError](err); ok {
		return c.Session.Note("Pausing although cluster-autoscaler has not finished with " + timeout.Missing)
	}
	return err
}

// KeepFrozen returns a function that scales to zero whatever runs again, and fails when something keeps undoing that.
func (c Control) KeepFrozen() func(context.Context) error {
	paused := map[string]int{}
	return func(ctx context.Context) error {
		found, err := c.clusterAutoscalers(ctx)
		if err != nil {
			return err
		}
		for _, autoscaler := range found {
			if autoscaler.Replicas == 0 {
				continue
			}
			if paused[autoscaler.String()] > maxReverts {
				return fault.New(fault.Failed, "something keeps scaling %s up again while it must be paused", autoscaler).
					WithFix("Suspend whatever manages that Deployment, or resume with --pause-autoscalers never.")
			}
			if err := c.pause(ctx, autoscaler); err != nil {
				return err
			}
			paused[autoscaler.String()]++
		}
		return nil
	}
}

func (c Control) pause(ctx context.Context, autoscaler model.Autoscaler) error {
	err := c.remember(state.Undo{Kind: state.UndoReplicas, Namespace: autoscaler.Namespace, Name: autoscaler.Name, Replicas: autoscaler.Replicas})
	if err != nil {
		return err
	}
	return c.Session.Change(ctx, "Scaling "+autoscaler.String()+" to 0", changeTimeout, func(ctx context.Context) error {
		return c.Kube.Scale(ctx, autoscaler.Namespace, autoscaler.Name, 0)
	})
}

// Thaw gives each paused autoscaler its replicas back.
func (c Control) Thaw(ctx context.Context) error {
	for _, undo := range c.Session.Run().Undo {
		if undo.Kind != state.UndoReplicas {
			continue
		}
		what := fmt.Sprintf("Scaling %s/%s back to %d", undo.Namespace, undo.Name, undo.Replicas)
		err := c.Session.Change(ctx, what, changeTimeout, func(ctx context.Context) error {
			return c.Kube.Scale(ctx, undo.Namespace, undo.Name, undo.Replicas)
		})
		if err == nil {
			err = c.forget(undo)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Restore undoes everything that this package has done.
func (c Control) Restore(ctx context.Context) error {
	if err := c.Thaw(ctx); err != nil {
		return err
	}
	return c.releaseScaleDown(ctx)
}

// remember keeps the first record of an object: a later one would describe our own change, or a revert of it.
func (c Control) remember(undo state.Undo) error {
	if slices.ContainsFunc(c.Session.Run().Undo, sameObject(undo)) {
		return nil
	}
	return c.Session.Record(func(run *state.Run) { run.Undo = append(run.Undo, undo) })
}

func (c Control) forget(undo state.Undo) error {
	return c.Session.Record(func(run *state.Run) { run.Undo = slices.DeleteFunc(run.Undo, sameObject(undo)) })
}

func sameObject(a state.Undo) func(state.Undo) bool {
	return func(b state.Undo) bool { return a.Kind == b.Kind && a.Namespace == b.Namespace && a.Name == b.Name }
}
