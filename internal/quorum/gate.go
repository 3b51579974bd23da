package quorum

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// shutdownTime is how long a terminated machine may still be listed by EC2, and still answer.
const shutdownTime = 2 * time.Minute

// Observer reads groups and Nodes live.
type Observer func(ctx context.Context, groups []model.Group) (model.View, error)

// Gate stands before every termination of a machine that may hold an etcd member. It is safe for concurrent use.
type Gate struct {
	kube    Kube
	observe Observer
	members []model.Group

	// lock makes a look and the termination that it allows one act, and guards terminated.
	lock       chan struct{}
	terminated map[string]time.Time
}

// NewGate takes the members from the cluster's spec, and not from what happens to be running.
func NewGate(cluster model.Cluster, kube Kube, observe Observer) *Gate {
	return &Gate{
		kube: kube, observe: observe, members: model.Where(cluster.Groups, func(g model.Group) bool { return len(g.Etcd) > 0 }),
		lock: make(chan struct{}, 1), terminated: map[string]time.Time{},
	}
}

// Inspect judges every member.
func (g *Gate) Inspect(ctx context.Context) (Report, error) {
	g.lock <- struct{}{}
	defer func() { <-g.lock }()
	return g.inspect(ctx, "")
}

// Check says why a machine of the group must not be terminated now, or returns "".
func (g *Gate) Check(ctx context.Context, group model.Group) (blocked string, err error) {
	if !group.MayHoldEtcd() {
		return "", nil
	}
	g.lock <- struct{}{}
	defer func() { <-g.lock }()
	return g.check(ctx, group)
}

// Guard calls terminate only if every member outside the group is healthy at this moment. Otherwise it says why not.
func (g *Gate) Guard(ctx context.Context, group model.Group, id string, terminate func() error) (blocked string, err error) {
	if !group.MayHoldEtcd() {
		return "", terminate()
	}
	g.lock <- struct{}{}
	defer func() { <-g.lock }()
	if blocked, err := g.check(ctx, group); err != nil || blocked != "" {
		return blocked, err
	}
	// A call that fails may have landed.
	g.terminated[id] = time.Now()
	return "", terminate()
}

func (g *Gate) check(ctx context.Context, group model.Group) (string, error) {
	// With no other member there is nothing to ask, which matters: the API may be down for want of this very machine.
	if !slices.ContainsFunc(g.members, func(other model.Group) bool { return other.Name != group.Name }) {
		return "", nil
	}
	report, err := g.inspect(ctx, group.Name)
	return model.Brief(report.Faults()), err
}

func (g *Gate) inspect(ctx context.Context, except string) (Report, error) {
	view, err := g.observe(ctx, g.members)
	if err != nil {
		return Report{}, err
	}
	for i := range view.Groups {
		view.Groups[i].Instances = model.Where(view.Groups[i].Instances, func(instance model.Instance) bool {
			return time.Since(g.terminated[instance.ID]) > shutdownTime
		})
	}
	return Inspect(ctx, g.kube, view, except)
}
