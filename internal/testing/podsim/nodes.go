package podsim

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

// daemonDelay is how long a Ready node goes without its DaemonSets' pods even existing.
const daemonDelay = 2 * time.Second

var (
	workerLabels = labels.Set{"role": "node"}
	onWorkers    = selecting(workerLabels)
	serverTaints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
)

func selecting(wanted labels.Set) nodeaffinity.RequiredNodeAffinity {
	return nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: wanted}})
}

type node struct {
	model.Node
	zone *zone
	pods []*pod
	// place is its index in the zone's heap, which orders it by preference.
	place      int
	preference preference
}

// preference is the scheduler's: any node that has room, then one without kops's taint, then the emptiest.
type preference struct{ unusable, tainted, pods int }

func (p preference) compare(q preference) int {
	return cmp.Or(cmp.Compare(p.unusable, q.unusable), cmp.Compare(p.tainted, q.tainted), cmp.Compare(p.pods, q.pods))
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
func (c *Cluster) Node(name string) (model.Node, bool) {
	if n := c.nodes[name]; n != nil {
		return n.Node, true
	}
	return model.Node{}, false
}

// SetNode adds or changes a node.
func (c *Cluster) SetNode(state model.Node, zoneName string) {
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
	was := n.Node
	n.Node, n.AttachedVolumes, n.Since = state, was.AttachedVolumes, was.Since
	switch {
	case n.ServesAPI:
		n.Taints = serverTaints
	case was.Labels != nil:
		n.Labels = was.Labels
	default:
		n.Labels = labels.Merge(state.Labels, workerLabels)
		n.Labels[corev1.LabelHostname], n.Labels[corev1.LabelTopologyZone] = n.Name, zoneName
	}
	if was.Ready != n.Ready {
		n.Since = c.now
	}
	c.rank(n)
	c.publishNode(n)
	for _, p := range n.pods {
		if was.Ready != n.Ready && p.works {
			c.setReady(p, n.Ready)
		}
		if operator := p.replica.Operator; n.Cordoned && operator != nil && !operator.Webhook {
			c.move(p)
		}
	}
	c.retryPending()
}

func (c *Cluster) retryPending() {
	c.pending = slices.DeleteFunc(c.pending, func(p *pod) bool { return p.gone || p.state.Terminating() || c.schedule(p) })
}

// SetPinned adds or changes a pod that belongs to its node, and that no App accounts for.
func (c *Cluster) SetPinned(state model.Pod) {
	state.UID = state.Name
	p := c.pods[state.Ref()]
	if p != nil && p.state.Ready == state.Ready {
		return
	}
	if p == nil {
		p = &pod{replica: &replica{app: &app{App: App{Kind: model.KindDaemonSet}}, ordinal: -1}}
		c.pods[state.Ref()], c.nodes[state.Node].pods = p, append(c.nodes[state.Node].pods, p)
	}
	p.state = &state
	c.publishPod(p)
}

// Declare adds a DaemonSet whose pods the caller sets.
func (c *Cluster) Declare(name string) {
	a := &app{App: App{Name: name, Kind: model.KindDaemonSet}}
	c.apps = append(c.apps, a)
	c.publish(a.describe)
}

func (c *Cluster) attach(n *node, volumes int) {
	n.AttachedVolumes += volumes
	if c.nodes[n.Name] == n {
		c.publishNode(n)
	}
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
	c.publish(func(d snapshot.Delta) { d.Nodes[name] = nil })
	for _, p := range n.pods {
		if !p.state.Terminating() {
			c.kill(p)
		}
		c.remove(p)
	}
	c.retryPending()
	for _, a := range c.apps {
		if a.Local && slices.ContainsFunc(a.replicas, func(r *replica) bool { return r.home == name }) {
			c.Destroyed = append(c.Destroyed, a.Name)
		}
	}
}

// NodeOf returns the node that a pod is on, or "".
func (c *Cluster) NodeOf(name model.Ref) string {
	if p := c.pods[name]; p != nil {
		return p.state.Node
	}
	return ""
}

// PodsOn returns a node's pods, less those that belong to it.
func (c *Cluster) PodsOn(name string) (pods []model.Pod) {
	if n := c.nodes[name]; n != nil {
		for _, p := range n.pods {
			if !p.state.Pinned() {
				pods = append(pods, *p.state)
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
	if n.Tainted || n.Repels == corev1.TaintEffectPreferNoSchedule {
		n.preference.tainted = 1
	}
	isFull := n.preference.pods >= c.PodsPerNode || c.HasRoom != nil && !n.ServesAPI && !c.HasRoom(n.Name)
	if !n.Ready || n.Cordoned || n.ServesAPI || n.Repels == corev1.TaintEffectNoSchedule || isFull {
		n.preference.unusable = 1
	}
	heap.Fix(n.zone, n.place)
}

// choices are the nodes among which the best for a replica is.
func (z *zone) choices(r *replica) []*node {
	switch {
	case r.zone != "" && r.zone != z.name:
		return nil
	case r.Spread:
		return r.emptiest(z.nodes)
	case r.Selector == nil && r.home == "":
		return z.nodes[:min(1, len(z.nodes))]
	}
	return model.Where(z.nodes, func(n *node) bool {
		return cmp.Or(r.home, n.Name) == n.Name && r.Selector.AsSelector().Matches(n.Labels)
	})
}

// emptiest has the workers with the fewest of an app's pods.
func (a *app) emptiest(nodes []*node) []*node {
	count := func(n *node) int {
		return len(model.Where(n.pods, func(p *pod) bool { return p.replica.app == a && !p.state.Terminating() }))
	}
	workers := model.Where(nodes, func(n *node) bool { return !n.ServesAPI })
	return model.Where(workers, func(n *node) bool {
		return !slices.ContainsFunc(workers, func(other *node) bool { return count(other) < count(n) })
	})
}

func (c *Cluster) schedule(p *pod) bool {
	var best *node
	for _, z := range c.zones {
		for _, n := range z.choices(p.replica) {
			if best == nil || n.preference.compare(best.preference) < 0 {
				best = n
			}
		}
	}
	if wanted := c.nodes[p.replica.Pod.Node]; wanted != nil && (!wanted.Cordoned || p.state.ToleratesCordon) {
		best = wanted
	} else if best == nil || best.preference.unusable > 0 {
		return false
	}
	c.bind(p.replica, best)
	c.start(p, best)
	c.rank(best)
	return true
}
