// Package autoscalers pauses cluster-autoscaler and Karpenter, and restores them.
// Each change is recorded in the journal before it is made, so any later process can undo it.
package autoscalers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	changeTimeout  = 2 * time.Minute
	removalTimeout = 5 * time.Minute
)

// Kube is what pausing needs of the Kubernetes API.
type Kube interface {
	Autoscalers(ctx context.Context) ([]model.Autoscaler, error)
	Scale(ctx context.Context, namespace, name string, replicas int32) error
	Pools(ctx context.Context) ([]model.Pool, error)
	SetPoolField(ctx context.Context, kind model.PoolKind, name, field, value string) error
	Nodes(ctx context.Context) ([]model.Node, error)
	HoldScaleDown(ctx context.Context, node string) error
	ReleaseScaleDown(ctx context.Context, node string) error
	LendBudget(ctx context.Context, budget model.LentBudget) error
	DeleteLentBudgets(ctx context.Context) error
}

// Control pauses and restores the autoscalers of one cluster.
type Control struct {
	Kube    Kube
	Session *orchestrator.Session
	Memory  *Memory
	// WatchedNodes is for what is asked again and again.
	WatchedNodes nodeLister
	// Servers counts the control-plane nodes, each of which applies kops's addons.
	Servers int
	// Insists keeps putting a pause back, however often something undoes it.
	Insists bool
	// Timeout bounds each wait.
	Timeout time.Duration
}

// correction is one change that the wanted state needs.
type correction struct {
	object  string
	manager model.Manager
	what    string
	undo    state.Undo
	apply   func(context.Context) error
}

// correct makes the corrections, each after its undo record.
func (c Control) correct(ctx context.Context, corrections []correction) error {
	for _, fix := range corrections {
		if err := c.Memory.checkNotReverted(fix, max(minCorrections, correctionsPerServer*c.Servers+1)); err != nil && !c.Insists {
			return err
		}
		if err := c.recordUndo(fix.undo); err != nil {
			return err
		}
		if err := c.Session.Change(ctx, fix.what, changeTimeout, fix.apply); err != nil {
			return err
		}
		c.Memory.recordCorrection(fix)
	}
	return nil
}

// pauseCorrections lists what is not paused, and says which autoscaler's pods are still running.
func pauseCorrections(ctx context.Context, kube Kube) (corrections []correction, stopping string, err error) {
	deployments, err := clusterAutoscalers(ctx, kube)
	if err != nil {
		return nil, "", err
	}
	for _, d := range deployments {
		if d.Pods > 0 {
			stopping = fmt.Sprintf("%s still has %s", d, model.Count(int(d.Pods), "pod"))
		}
		if d.Replicas > 0 {
			corrections = append(corrections, correction{
				object: d.String(), manager: d.Manager, what: "Scaling " + d.String() + " to 0",
				undo:  state.Undo{Kind: state.UndoReplicas, Namespace: d.Namespace, Name: d.Name, Replicas: d.Replicas},
				apply: func(ctx context.Context) error { return kube.Scale(ctx, d.Namespace, d.Name, 0) },
			})
		}
	}
	pools, err := kube.Pools(ctx)
	for _, pool := range pools {
		// Disruption stops first: with limits at zero, a node that Karpenter removed would get no replacement.
		corrections = append(corrections, poolCorrections(kube, pool, append(noDisruption(pool), noLaunches(pool)))...)
	}
	return corrections, stopping, err
}

func clusterAutoscalers(ctx context.Context, kube Kube) ([]model.Autoscaler, error) {
	found, err := kube.Autoscalers(ctx)
	return slices.DeleteFunc(found, func(a model.Autoscaler) bool { return a.Kind != model.ClusterAutoscaler }), err
}

// IsPaused reports whether no autoscaler can add or remove a node.
func IsPaused(ctx context.Context, kube Kube) (bool, error) {
	corrections, stopping, err := pauseCorrections(ctx, kube)
	return len(corrections) == 0 && stopping == "", err
}

// Pause stops all scaling. It returns once it has seen the pause hold, and cluster-autoscaler's pods gone.
// Karpenter's own Deployment keeps running, since nodes that are being deleted wait for it.
func (c Control) Pause(ctx context.Context) error {
	if err := c.awaitRemovals(ctx); err != nil {
		return err
	}
	return c.Session.Wait(ctx, "the autoscalers to stop", c.Timeout, func(ctx context.Context) (string, error) {
		corrections, stopping, err := pauseCorrections(ctx, c.Kube)
		if err != nil || len(corrections) == 0 {
			return stopping, err
		}
		return "checking that they stay paused", c.correct(ctx, corrections)
	})
}

// KeepPaused pauses again whatever something has started, and fails when that keeps happening.
func (c Control) KeepPaused(ctx context.Context) error {
	corrections, _, err := pauseCorrections(ctx, c.Kube)
	if err != nil {
		return err
	}
	return c.correct(ctx, corrections)
}

// awaitRemovals lets cluster-autoscaler finish with a node, which it could otherwise leave cordoned.
func (c Control) awaitRemovals(ctx context.Context) error {
	err := c.Session.Wait(ctx, "cluster-autoscaler to finish removing nodes", removalTimeout, func(ctx context.Context) (string, error) {
		nodes, err := c.WatchedNodes(ctx)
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
