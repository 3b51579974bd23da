package podsim

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// daemonDelay is how long a Ready node goes without its DaemonSets' pods even existing.
const daemonDelay = 2 * time.Second

type node struct {
	live.Node
	zone *zone
	pods []*pod
	// place is its index in the zone's heap, which orders it by preference.
	place      int
	preference preference
}

// preference is the scheduler's: any node that has room, then one without kops's taint, then the emptiest.
type preference struct{ unusable, marked, pods int }

func (p preference) compare(q preference) int {
	return cmp.Or(cmp.Compare(p.unusable, q.unusable), cmp.Compare(p.marked, q.marked), cmp.Compare(p.pods, q.pods))
}

type zone struct {
	name  string
	nodes []*node
}

func (z *zone) Len() int           { return len(z.nodes) }
func (z *zone) Less(i, j int) bool { return z.nodes[i].preference.compare(z.nodes[j].preference) < 0 }
func (z *zone) Swap(i, j int) {
	z.nodes[i], z.nodes[j] = z.nodes[j], z.nodes[i]
	z.nodes[i].place, z.nodes[j].place = i, j
}

func (z *zone) Push(item any) {
	n := item.(*node)
	n.place, z.nodes = len(z.nodes), append(z.nodes, n)
}

func (z *zone) Pop() any {
	last := z.nodes[len(z.nodes)-1]
	z.nodes = z.nodes[:len(z.nodes)-1]
	return last
}

// Node returns a node as last set.
func (c *Cluster) Node(name string) (live.Node, bool) {
	if n := c.nodes[name]; n != nil {
		return n.Node, true
	}
	return live.Node{}, false
}

// SetNode adds or changes a node.
func (c *Cluster) SetNode(state live.Node, zoneName string) {
	n := c.nodes[state.Name]
	if n == nil {
		i := slices.IndexFunc(c.zones, func(z *zone) bool { return z.name == zoneName })
		if i < 0 {
			i, c.zones = len(c.zones), append(c.zones, &zone{name: zoneName})
		}
		n = &node{zone: c.zones[i]}
		c.nodes[state.Name] = n
		heap.Push(n.zone, n)
		for _, daemon := range c.daemons {
			c.after(daemonDelay, func() { c.startDaemon(daemon, n) })
		}
	}
	n.Node = state
	c.rank(n)
	c.publish(func(d live.Delta) { d.Nodes[state.Name] = &state })
	c.pending = slices.DeleteFunc(c.pending, c.schedule)
}

func (c *Cluster) startDaemon(daemon *app, n *node) {
	if c.nodes[n.Name] == n && !n.ServesAPI {
		c.start(c.newPod(&replica{app: daemon}), n)
	}
}

// RemoveNode deletes a node and its pods, which their controllers create anew.
func (c *Cluster) RemoveNode(name string) {
	n := c.nodes[name]
	if n == nil {
		return
	}
	delete(c.nodes, name)
	heap.Remove(n.zone, n.place)
	c.publish(func(d live.Delta) { d.Nodes[name] = nil })
	for _, p := range n.pods {
		c.remove(p)
	}
}

// PodsOn names a node's pods, DaemonSets aside.
func (c *Cluster) PodsOn(name string) (pods []live.Name) {
	if n := c.nodes[name]; n != nil {
		for _, p := range n.pods {
			if !p.state.Pinned() {
				pods = append(pods, p.state.Name)
			}
		}
	}
	return pods
}

// Serves reports whether a node takes pods, and has each of the DaemonSets that work at all ready.
func (c *Cluster) Serves(name string) bool {
	n := c.nodes[name]
	return n != nil && n.Ready && !n.Cordoned && !slices.ContainsFunc(c.daemons, func(daemon *app) bool {
		return daemon.Broken == 0 && !slices.ContainsFunc(n.pods, func(p *pod) bool { return p.replica.app == daemon && p.state.Ready })
	})
}

func (c *Cluster) rank(n *node) {
	n.preference = preference{}
	for _, p := range n.pods {
		if !p.state.Pinned() {
			n.preference.pods++
		}
	}
	if n.Marked {
		n.preference.marked = 1
	}
	if !n.Ready || n.Cordoned || n.ServesAPI || n.preference.pods >= c.PodsPerNode {
		n.preference.unusable = 1
	}
	heap.Fix(n.zone, n.place)
}

func (c *Cluster) schedule(p *pod) bool {
	var best *node
	for _, z := range c.zones {
		if len(z.nodes) == 0 || p.replica.zone != "" && p.replica.zone != z.name {
			continue
		}
		if best == nil || z.nodes[0].preference.compare(best.preference) < 0 {
			best = z.nodes[0]
		}
	}
	if best == nil || best.preference.unusable > 0 {
		return false
	}
	if p.replica.Zonal {
		p.replica.zone = best.zone.name
	}
	c.start(p, best)
	c.rank(best)
	return true
}

// Watch gathers changes until they are taken.
type Watch struct{ pending live.Delta }

// Watch begins with the whole cluster.
func (c *Cluster) Watch() *Watch {
	w := &Watch{live.NewDelta()}
	for name, n := range c.nodes {
		w.pending.Nodes[name] = new(n.Node)
	}
	for _, a := range slices.Concat(c.apps, c.daemons) {
		a.describe(w.pending)
	}
	for _, p := range c.pods {
		w.pending.Pods[p.state.UID] = new(p.state)
	}
	c.watches = append(c.watches, w)
	return w
}

// Unwatch ends a watch.
func (c *Cluster) Unwatch(w *Watch) {
	c.watches = slices.DeleteFunc(c.watches, func(other *Watch) bool { return other == w })
}

// Take returns what has changed since it was last called.
func (w *Watch) Take() (delta live.Delta) {
	delta, w.pending = w.pending, live.NewDelta()
	return delta
}

func (c *Cluster) publish(change func(live.Delta)) {
	for _, w := range c.watches {
		change(w.pending)
	}
}

func (c *Cluster) publishPod(p *pod) {
	c.publish(func(d live.Delta) {
		if d.Pods[p.state.UID] = nil; !p.gone {
			d.Pods[p.state.UID] = new(p.state)
		}
		p.replica.describeBudget(d)
	})
}

// NodeOf returns the node that a pod is on, or "".
func (c *Cluster) NodeOf(name live.Name) string {
	if p := c.pods[name]; p != nil {
		return p.state.Node
	}
	return ""
}
