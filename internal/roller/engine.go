// Package roller is the engine that replaces nodes, and the only part of the program that ends a machine.
//
// A roll works in rounds. It takes in what has changed, asks its gates whether anything may begin, lets each group's
// strategy decide, journals once, and acts. All that it needs in order to resume is the tags, taints and cordons that
// kops would leave too.
package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Engine replaces the nodes of one cluster, for one hop.
type Engine struct {
	Cloud Cloud
	Kube  Kube
	Kops  Kops
	// Reader reads live.
	Reader   snapshot.Reader
	Quorum   *quorum.Gate
	Run      Run
	Operator Operator

	Kind    state.RunKind
	Cluster model.Cluster
	Version model.Version
	Options state.Options
	// Waived names the owners of critical pods that were not ready before the run, and that the user has let it pass.
	Waived []string

	// gone has the IDs of the instances that its rolls have seen end.
	gone map[string]bool
}

// RollControlPlane replaces what selects finds in the groups that run API servers, an instance at a time. The whole
// control plane must be healthy before each, and at the end.
func (e *Engine) RollControlPlane(ctx context.Context, selects model.Selector) error {
	r, err := e.newRoll(ctx, e.Cluster.APIGroups(), selects, 1)
	if err != nil {
		return err
	}
	r.ofServers, r.endsWithOpenGates = true, true
	// A pause comes after the control plane's health, so that it is left whole.
	r.gates = []*gate{
		r.otherWritersGate(), r.intervalGate(e.Options.ControlPlaneInterval.Duration), r.controlPlaneGate(), r.pauseGate(),
		r.criticalPodsGate(), r.afterHooksGate(), r.userGate(), r.bakeGate(controlPlaneKind),
	}
	return r.run(ctx)
}

// View reads all groups live, once EC2 no longer lists the instances that this engine has seen go.
func (e *Engine) View(ctx context.Context) (model.View, error) {
	isGone := func(instance model.Instance) bool { return e.gone[instance.ID] }
	for began := time.Now(); ; {
		view, err := e.Reader.View(ctx, e.Cluster.Groups)
		lags := slices.ContainsFunc(view.Groups, func(g model.GroupView) bool { return slices.ContainsFunc(g.Instances, isGone) })
		if err != nil || !lags || time.Since(began) > goneTimeout {
			return view, err
		}
		if err := sleep(ctx, refreshSoon); err != nil {
			return view, err
		}
	}
}

// RollNodes replaces what is stale in a view of all groups, once. A node that cannot be replaced holds up no other,
// and is named in the error at the end.
func (e *Engine) RollNodes(ctx context.Context, view model.View) error {
	servers, workers := 0, 0
	for _, group := range view.Groups {
		e.emitCount(group.Name, view.Stale(group))
		if group.Role.ServesAPI() {
			servers += group.Desired
		} else if group.Role == model.Worker {
			workers += group.Desired
		}
	}
	isStale := func(groups []model.Group) bool {
		return slices.ContainsFunc(view.GroupsWith(model.View.Stale), func(stale model.GroupView) bool {
			return slices.ContainsFunc(groups, func(group model.Group) bool { return group.Name == stale.Name })
		})
	}
	if isStale(e.Cluster.APIGroups()) {
		e.Run.Log().Info("The control plane is outdated again, so it is replaced first.")
		if err := e.RollControlPlane(ctx, model.View.Stale); err != nil {
			return err
		}
	}

	var left setAside
	rollStale := func(groups []model.Group) error {
		if !isStale(groups) {
			return nil
		}
		// The nodes of a group that a roll does not change prove nothing for one that it does.
		if e.Kind == state.KindRoll {
			groups = model.Where(groups, func(group model.Group) bool { return isStale([]model.Group{group}) })
		}
		return e.rollGroups(ctx, groups, servers, workers, &left)
	}
	var err error
	for _, turn := range e.workerTurns() {
		if err == nil {
			err = rollStale(turn)
		}
	}
	if err == nil && len(view.Drifted(e.Version)) > 0 {
		err = e.paceKarpenter(ctx)
	}
	// What drift does not replace: the nodes of Karpenter 0.31, and any that an addon has marked.
	if err == nil {
		err = rollStale(e.Cluster.KarpenterGroups())
	}
	// Bastions go last, since the user may be reaching the cluster through one.
	if err == nil {
		err = rollStale(e.Cluster.GroupsOf(model.Bastion))
	}
	return left.report(err)
}

// workerTurns has the Auto Scaling groups all in one turn, unless the user has named them in an order.
func (e *Engine) workerTurns() (turns [][]model.Group) {
	groups := model.Where(e.Cluster.GroupsOf(model.Worker), func(group model.Group) bool { return !group.Karpenter && !group.Goal.LeftOut })
	if len(e.Options.Groups) == 0 {
		return [][]model.Group{groups}
	}
	for _, name := range e.Options.Groups {
		turns = append(turns, model.Where(groups, func(group model.Group) bool { return group.Name == name }))
	}
	return turns
}

func (e *Engine) rollGroups(ctx context.Context, groups []model.Group, servers, workers int, left *setAside) error {
	parallel, err := e.parallel()
	if err != nil {
		return err
	}
	r, err := e.newRoll(ctx, groups, model.View.Stale, parallel.Of(workers))
	if err != nil {
		return err
	}
	r.left = left
	r.gates = []*gate{
		r.pauseGate(), r.otherWritersGate(), r.intervalGate(e.Options.NodeInterval.Duration), r.serversGate(servers),
		r.criticalPodsGate(), r.afterHooksGate(), r.userGate(),
	}
	if groups[0].Role == model.Worker && !groups[0].Karpenter {
		r.gates = append(r.gates, r.canaryGate(), r.bakeGate(r.canaryKind()))
	}
	return r.run(ctx)
}

// byKops reports whether the user has left the rolls to `kops rolling-update`.
func (e *Engine) byKops() bool { return e.Options.Parallel == "" }

// parallel is auto where kops rolls, for the canaries and rescues that the engine still makes.
func (e *Engine) parallel() (model.Parallel, error) {
	parallel, err := model.ParseParallel(cmp.Or(e.Options.Parallel, model.AutoParallel))
	if err != nil {
		return parallel, fmt.Errorf("--parallel: %w", err)
	}
	return parallel, nil
}

// readyTimeout bounds each wait for nodes, or for the cluster's health.
func (e *Engine) readyTimeout() time.Duration { return e.Options.ValidationTimeout.Duration }
