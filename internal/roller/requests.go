package roller

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func idsOf(instances []*instance) []string {
	return each(instances, func(m *instance) string { return m.ID })
}

// isLasting holds for an error that another try would meet again.
func isLasting(err error) bool { return err != nil && !fault.IsTransient(err) }

// failDrains gives up on the instances if an error will not pass, and returns it if it may.
func failDrains(err error, instances ...*instance) error {
	if fault.IsTransient(err) {
		return err
	}
	for _, m := range instances {
		m.setAside()
	}
	return fault.Permanent(err)
}

func taintRequest(m *instance) request {
	return request{
		send: func(ctx context.Context) error { return m.fleet.Kube.Taint(ctx, m.nodeName) },
		then: func(err error) error {
			m.tainted = err == nil
			return err
		},
	}
}

func detachRequest(g *group, instances []*instance) request {
	return request{
		send: func(ctx context.Context) error { return g.fleet.Cloud.Detach(ctx, g.Group, idsOf(instances)) },
		then: func(err error) error {
			g.active = true
			if err != nil {
				g.readAgain()
				return err
			}
			for _, m := range instances {
				m.detached = true
				m.noteBegun()
			}
			g.sort()
			return nil
		},
	}
}

// growRequest is the surge for an instance that must stay in its load balancers, which a detached one leaves at once.
func growRequest(m *instance) request {
	g := m.group
	return request{
		send: func(ctx context.Context) error { return m.fleet.Sizes.Grow(ctx, g.Group, m.ID) },
		then: func(err error) error {
			g.active = true
			g.readAgain()
			if err == nil {
				g.extra = m
				m.noteBegun()
			}
			return err
		},
	}
}

func cordonRequest(m *instance) request {
	node, drain := m.node(), m.drain
	return request{
		send: func(ctx context.Context) error {
			if node == nil {
				return nil
			}
			return m.fleet.Kube.Cordon(ctx, node.Name)
		},
		then: func(err error) error {
			// A call that fails may have landed.
			m.cordoned = node != nil
			if err != nil {
				return failDrains(err, m)
			}
			drain.Cordoned(node != nil)
			return nil
		},
	}
}

func deregisterRequest(g *group, instances []*instance) request {
	var draining []string
	return request{
		send: func(ctx context.Context) (err error) {
			draining, err = g.fleet.Cloud.Deregister(ctx, g.LoadBalancers, idsOf(instances))
			return err
		},
		then: func(err error) error {
			if err != nil {
				return failDrains(err, instances...)
			}
			for _, m := range model.Where(instances, func(m *instance) bool { return m.drain != nil }) {
				m.drain.Deregistered(!slices.Contains(draining, m.ID))
			}
			return nil
		},
	}
}
