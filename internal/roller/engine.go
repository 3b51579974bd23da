// Package roller is the engine that replaces nodes, and the only part of the program that ends a machine.
//
// A roll is a loop over small parts. In each round it takes in what has changed, advances the drains, gives their nodes back
// to the workloads that have failed, asks its gates, lets each replacer begin what it may, journals once, and acts.
package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// goneTimeout allows for EC2, whose reads can lag behind a termination.
const goneTimeout = time.Minute

// Policy is what a program asks of the engine. The zero value is an upgrade's.
type Policy struct {
	// GroupsDiffer is set if each group has a change of its own, so that a new node of one proves nothing for another.
	GroupsDiffer bool
	// OutdatedAreBad is set if the nodes to be replaced are the suspects, beside good ones that kops would take for outdated.
	OutdatedAreBad bool
	// ServersAreSuspect is set if outdated control-plane nodes are among those, and so need not be healthy.
	ServersAreSuspect bool
}

// Engine replaces the nodes of one cluster, for one hop.
type Engine struct {
	Cloud Cloud
	Sizes Sizes
	Kube  Kube
	Kops  Kops
	// Reader reads live.
	Reader   snapshot.Reader
	Quorum   *quorum.Gate
	Run      Run
	Operator Operator

	Policy
	Cluster model.Cluster
	Version model.Version
	Options state.Options
	Consent eviction.Consent
	// Waived names the owners of critical pods that were not ready before the run, and that the user has let it pass.
	Waived []string
	// Rejected has the digests of launch templates that were taken back or corrected. A server that booted one need not be healthy.
	Rejected []string
	// Hold is how long a workload's first pod on a new node must stay ready.
	Hold time.Duration
	// BeforeServer, if it is set, is called before each control-plane machine is drained. An error from it ends the roll.
	BeforeServer func(context.Context) error
	// Autoscaled is set if cluster-autoscaler adds nodes for pods that have none.
	Autoscaled bool

	// gone has the IDs of the instances that its rolls have seen end.
	gone map[string]bool
	// moved has the workloads whose pods they have evicted.
	moved map[model.Owner]bool
}

// RollControlPlane replaces what selects finds in the groups that run API servers, an instance at a time. The whole
// control plane must be healthy before each, and at the end.
func (e *Engine) RollControlPlane(ctx context.Context, selects model.Selector) error {
	left := &outcome{}
	return left.report(e.roll(ctx, job{groups: e.Cluster.APIGroups(), selects: selects, allowance: 1, by: byControlPlane}, left))
}

// View reads all groups live, once EC2 no longer lists the instances that this engine has seen go.
func (e *Engine) View(ctx context.Context) (model.View, error) {
	isGone := func(instance model.Instance) bool { return e.gone[instance.ID] }
	lags := func(g model.GroupView) bool { return slices.ContainsFunc(g.Instances, isGone) }
	for began := time.Now(); ; {
		view, err := e.Reader.View(ctx, e.Cluster.Groups)
		if err != nil {
			return view, err
		}
		if !slices.ContainsFunc(view.Groups, lags) || time.Since(began) > goneTimeout {
			return view, nil
		}
		if err := sleep(ctx, refreshSoon); err != nil {
			return view, err
		}
	}
}

// RollNodes replaces what is stale in a view of all groups, once. A node that cannot be replaced holds up no other,
// and is named in the error at the end.
func (e *Engine) RollNodes(ctx context.Context, view model.View) error {
	parallel, err := e.parallel()
	if err != nil {
		return err
	}
	stale := map[string]bool{}
	for _, group := range view.Groups {
		instances := view.Stale(group)
		e.emitCount(group.Name, instances)
		stale[group.Name] = len(instances) > 0
	}
	isStale := func(group model.Group) bool { return stale[group.Name] }
	if slices.ContainsFunc(e.Cluster.APIGroups(), isStale) {
		e.Run.Log().Info("The control plane is outdated again, so it is replaced first.")
		if err := e.RollControlPlane(ctx, model.View.Stale); err != nil {
			return err
		}
	}
	left := &outcome{}
	for _, turn := range e.turns(view, isStale) {
		turn.selects, turn.allowance = model.View.Stale, parallel.Of(sizeOf(view, model.Worker))
		turn.servers, turn.growable = sizeOf(view, model.ControlPlane, model.APIServer), e.growableIn(view)
		if err := e.roll(ctx, turn, left); err != nil {
			return left.report(err)
		}
	}
	return left.report(nil)
}

// Recover sees to the workloads whose pods a roll had evicted when it was cut short. It replaces nothing: a successor that
// works is left where it is, and a workload whose successors fail gets its node back, of those that isOld selects.
func (e *Engine) Recover(ctx context.Context, isOld model.Selector) error {
	if !slices.ContainsFunc(e.Run.Losses(), isOwn) {
		return nil
	}
	left := &outcome{}
	return left.report(e.roll(ctx, job{groups: e.Cluster.GroupsOf(model.Worker), selects: isOld, by: byNobody}, left))
}

func isOwn(loss state.Loss) bool { return !loss.Inherited }

// Verify waits until each workload in the journal's losses has its replicas back, and names those that have not. Only with
// inherited set does it answer for what an earlier run has left short.
func (e *Engine) Verify(ctx context.Context, inherited bool) error {
	losses := slices.Clone(e.Run.Losses())
	if !inherited {
		losses = model.Where(losses, isOwn)
	}
	if len(losses) == 0 {
		return nil
	}
	for i := range losses {
		losses[i].Inherited = false
	}
	left := &outcome{}
	return left.report(e.roll(ctx, job{groups: e.Cluster.GroupsOf(model.Worker), selects: model.View.Stale, by: byNobody, insistsOn: losses}, left))
}

// turns lists the rolls that a view calls for, in order.
func (e *Engine) turns(view model.View, isStale func(model.Group) bool) (turns []job) {
	add := func(groups []model.Group) {
		if !slices.ContainsFunc(groups, isStale) {
			return
		}
		if e.GroupsDiffer {
			groups = model.Where(groups, isStale)
		}
		turns = append(turns, job{groups: groups, by: byGroups})
	}
	scaled := model.Where(e.Cluster.GroupsOf(model.Worker), func(g model.Group) bool { return !g.Karpenter })
	scaled = slices.DeleteFunc(scaled, func(g model.Group) bool { return g.Goal.LeftOut })
	if len(e.Options.Groups) == 0 {
		add(scaled)
	}
	for _, name := range e.Options.Groups {
		add(model.Where(scaled, func(g model.Group) bool { return g.Name == name }))
	}
	if len(view.Drifted(e.Version)) > 0 {
		turns = append(turns, job{groups: e.Cluster.KarpenterGroups(), by: byKarpenter})
	}
	// What drift does not replace: the nodes of Karpenter 0.31, and any that an addon has marked.
	add(e.Cluster.KarpenterGroups())
	// Bastions go last, since the user may be reaching the cluster through one.
	add(e.Cluster.GroupsOf(model.Bastion))
	return turns
}

func sizeOf(view model.View, roles ...model.Role) (size int) {
	for _, group := range view.Groups {
		if slices.Contains(roles, group.Role) {
			size += group.Desired
		}
	}
	return size
}

func (e *Engine) growableIn(view model.View) (machines []placement.Machine) {
	if !e.Autoscaled {
		return nil
	}
	for _, group := range view.Groups {
		if group.Role != model.Worker {
			continue
		}
		if group.Desired < group.MaxSize {
			machines = append(machines, placement.Machine{Registration: group.Config.Registration})
		}
	}
	return machines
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

func (e *Engine) drainTimeout() time.Duration { return e.Options.DrainTimeout.Duration }
