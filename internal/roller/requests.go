package roller

import "context"

func (r *roll) taintRequest(m *instance) request {
	return request{
		send: func(ctx context.Context) error { return r.Kube.Taint(ctx, m.node) },
		then: func(err error) error {
			m.tainted = err == nil
			return err
		},
	}
}

func (r *roll) detachRequest(g *group, instances []*instance) request {
	return request{
		send: func(ctx context.Context) error { return r.Cloud.Detach(ctx, g.Group, idsOf(instances)) },
		then: func(err error) error {
			g.active = true
			if err != nil {
				r.readAgain(g)
				return err
			}
			for _, m := range instances {
				m.detached = true
				r.noteBegun(m)
			}
			g.sort()
			return nil
		},
	}
}

// readAgain has a group read before the next decision, after a write that may or may not have landed.
func (r *roll) readAgain(g *group) {
	g.needsRead, g.counted, r.readAt = true, nil, r.readAt.Add(-refreshAtMost)
}

func (r *roll) cordonRequest(m *instance) request {
	node := r.nodeOf(m)
	return request{
		send: func(ctx context.Context) error {
			if node == nil {
				return nil
			}
			return r.Kube.Cordon(ctx, node.Name)
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, m)
			}
			m.cordoned = node != nil
			m.drain.enter(deregistering)
			return nil
		},
	}
}
