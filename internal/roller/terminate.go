package roller

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// ending is the way in which a machine is terminated.
type ending int

const (
	throughEC2 ending = iota
	// throughGroup runs the group's lifecycle hooks, and has it launch another at once. With shrinkGroup it launches none.
	throughGroup
	shrinkGroup
)

// terminate is the only function that ends a machine. If etcd cannot spare it at this very moment, it says why.
// The caller has journalled the change.
func (e *Engine) terminate(ctx context.Context, group model.Group, id string, how ending) (blocked string, err error) {
	return e.Quorum.Guard(ctx, group, id, func() error {
		if how == throughEC2 {
			return e.Cloud.Terminate(ctx, id)
		}
		return e.Cloud.TerminateInGroup(ctx, id, how == shrinkGroup)
	})
}

// mayTerminate comes before the journal's write, and only keeps a wait out of it. The look that counts is terminate's own.
func (e *Engine) mayTerminate(ctx context.Context, group model.Group) (blocked string, err error) {
	if !group.MayHoldEtcd() {
		return "", nil
	}
	blocked, err = e.Quorum.Check(ctx, group)
	if err != nil {
		return "", err
	}
	if blocked != "" {
		return blocked, nil
	}
	return "", e.Run.RecordEtcdBackups(ctx)
}

// look reads live what is on a machine, since the snapshot and our last read of AWS may both lag.
func (m *instance) look(ctx context.Context) (look drain.Look, err error) {
	f := m.fleet
	switch node := m.node(); {
	case m.drain.ofWarm:
		var found map[string]model.ScalingGroup
		found, err = f.Cloud.Instances(ctx, []model.Group{m.group.Group})
		notWarm := model.Where(found[m.group.Name].Instances, func(now model.Instance) bool { return now.State != model.Warmed })
		if slices.ContainsFunc(notWarm, func(now model.Instance) bool { return now.ID == m.ID }) {
			look.Blocked = "it has left its warm pool"
		}
	case m.group.Role == model.Bastion:
	case node != nil:
		look.Pods, err = f.Kube.PodsOn(ctx, node.Name)
	default:
		var nodes []model.Node
		nodes, err = f.Reader.Nodes(ctx)
		if slices.ContainsFunc(nodes, func(node model.Node) bool { return node.InstanceID == m.ID }) {
			look.Blocked = "it has just joined"
		}
	}
	return look, err
}

func confirmRequest(m *instance) request {
	var look drain.Look
	return request{
		send: func(ctx context.Context) (err error) {
			if look, err = m.look(ctx); err != nil {
				return err
			}
			if look.Blocked == "" {
				look.Blocked, err = m.fleet.mayTerminate(ctx, m.group.Group)
			}
			return err
		},
		then: func(err error) error {
			if err != nil {
				return failDrains(err, m)
			}
			m.drain.looked(look)
			return nil
		},
	}
}

// needsRejoining holds for a detached instance, which no lifecycle hook of its group would see.
func (m *instance) needsRejoining() bool { return len(m.group.hooks) > 0 && m.isDetached() }

func (m *instance) ending() ending {
	switch g := m.group; {
	case g.extra == m:
		return shrinkGroup
	case g.Karpenter, m.isDetached(), !m.IsMember():
		return throughEC2
	// Unless the user has a hook of their own, the control plane's machines end at once, as under kops. The hook of the node
	// termination handler would only keep an etcd volume from its next machine.
	case len(g.hooks) > 0, g.InPlace && g.Role == model.Worker:
		return throughGroup
	}
	return throughEC2
}

// terminateRequest looks once more, since the journal's write, or a retry, may have taken long.
func terminateRequest(m *instance) request {
	f, g, how, rejoins := m.fleet, m.group, m.ending(), m.needsRejoining()
	var look drain.Look
	hasEnded := false
	return request{
		send: func(ctx context.Context) (err error) {
			if rejoins {
				if err := f.Sizes.Rejoin(ctx, g.Group, m.ID); err != nil {
					return err
				}
			}
			if look, err = m.look(ctx); err != nil {
				return err
			}
			if m.drain.Objection(look) != "" {
				return nil
			}
			if look.Blocked, err = f.terminate(ctx, g.Group, m.ID, how); err != nil {
				return err
			}
			if look.Blocked != "" {
				return nil
			}
			if hasEnded = true; how == shrinkGroup {
				return f.Sizes.Shrunk(ctx, g.Group, m.ID)
			}
			return nil
		},
		then: func(err error) error {
			// Its size says nothing of what Karpenter has launched meanwhile.
			changesSize := g.Karpenter || how == shrinkGroup
			if err != nil || changesSize {
				g.readAgain()
			}
			switch {
			case hasEnded:
				m.noteGone()
				f.terminatedAt = time.Now()
				g.sort()
				return err
			case err != nil:
				m.drain.Unconfirm()
				return failDrains(err, m)
			}
			m.drain.looked(look)
			return nil
		},
	}
}
