package podsim

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// Watch gathers changes until they are taken.
type Watch struct{ pending snapshot.Delta }

// Watch begins with the whole cluster.
func (c *Cluster) Watch() *Watch {
	w := &Watch{snapshot.NewDelta()}
	for name, n := range c.nodes {
		w.pending.Nodes[name] = new(n.Node)
	}
	for _, a := range slices.Concat(c.apps, c.daemons) {
		a.describe(w.pending)
	}
	for _, p := range c.pods {
		w.pending.Pods[p.state.UID] = p.state
	}
	c.watches = append(c.watches, w)
	return w
}

// Take returns what has changed since it was last called.
func (w *Watch) Take() (delta snapshot.Delta) {
	delta, w.pending = w.pending, snapshot.NewDelta()
	return delta
}

func (c *Cluster) publish(change func(snapshot.Delta)) {
	for _, w := range c.watches {
		change(w.pending)
	}
}

func (c *Cluster) publishPod(p *pod) {
	c.publish(func(d snapshot.Delta) {
		d.Pods[p.state.UID] = p.state
		if p.gone {
			d.Pods[p.state.UID] = nil
		}
		p.replica.describeBudget(d)
	})
}

func (c *Cluster) publishNode(n *node) {
	c.publish(func(d snapshot.Delta) { d.Nodes[n.Name] = new(n.Node) })
}
