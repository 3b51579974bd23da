package podsim

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (c *Cluster) newPod(r *replica) *pod {
	c.serial++
	state := r.Pod
	state.Namespace, state.Name, state.UID = Namespace, fmt.Sprintf("%s-%06d", r.Name, c.serial), fmt.Sprint(c.serial)
	state.Node, state.Controller, state.Workload, state.Labels = "", r.Kind, r.Name, r.labels
	switch r.Kind {
	case model.KindStatefulSet:
		state.Name = fmt.Sprintf("%s-%d", r.Name, r.ordinal)
	case model.KindDeployment:
		state.Controller = model.KindReplicaSet
	case Bare:
		state.Controller, state.Name = "", r.Name
	}
	if r.Zonal || r.Local {
		state.Claims = []string{r.claim()}
	}
	state.Pending, state.Since = true, c.now
	p := &pod{replica: r, state: &state}
	c.pods[state.Ref()], r.pod = p, p
	return p
}

func (c *Cluster) change(p *pod, edit func(*model.Pod)) {
	p.state = new(*p.state)
	edit(p.state)
	c.publishPod(p)
}

func (c *Cluster) create(r *replica) {
	isDown := func(earlier *replica) bool { return earlier.pod == nil || earlier.pod.gone || !earlier.pod.state.Ready }
	if r.Ordered && r.pod != nil && slices.ContainsFunc(r.replicas[:r.ordinal], isDown) {
		c.after(10*time.Second, func() { c.create(r) })
		return
	}
	if p := c.newPod(r); !c.schedule(p) {
		c.pending = append(c.pending, p)
		c.change(p, func(state *model.Pod) { state.Unschedulable = r.complaint() })
	}
}

func (r *replica) complaint() string {
	if r.Spread {
		return "2 node(s) didn't match pod topology spread constraints"
	}
	return "no node has room"
}

// Delete removes a ready pod of a workload, as a restart or a preemption does.
func (c *Cluster) Delete(name string) {
	replicas := c.app(name).replicas
	c.delete(replicas[slices.IndexFunc(replicas, func(r *replica) bool { return r.pod.state.Ready })].pod)
}

// ScaleUp adds a replica.
func (c *Cluster) ScaleUp(name string) {
	a := c.app(name)
	a.replicas = append(a.replicas, &replica{app: a, ordinal: a.Replicas})
	a.Replicas++
	c.publish(a.describe)
	c.create(a.replicas[len(a.replicas)-1])
}

func (c *Cluster) start(p *pod, n *node) {
	n.pods = append(n.pods, p)
	c.change(p, func(state *model.Pod) { state.Node, state.Unschedulable, state.Since = n.Name, "", c.now })
	r := p.replica
	if r.Zonal {
		c.attach(n, 1)
	}
	c.after(r.Startup, func() { c.run(p) })
	if r.Runs > 0 {
		c.after(r.Runs, func() { c.remove(p) })
	}
}

// run starts a pod's container, for the first time or again.
func (c *Cluster) run(p *pod) {
	r := p.replica
	if p.gone || p.state.Terminating() {
		return
	}
	c.change(p, func(state *model.Pod) { state.Pending, state.Failing = false, model.Container{} })
	switch {
	case r.ordinal < r.Broken:
	case c.FailsOn != nil && c.FailsOn(p.state):
		c.setReady(p, r.CrashesAfter > 0)
		c.after(r.CrashesAfter, func() { c.crash(p) })
	default:
		if r.owed {
			r.owed, r.lost = false, r.lost-1
		}
		p.works = true
		c.setReady(p, true)
	}
}

// crash backs off as the kubelet does.
func (c *Cluster) crash(p *pod) {
	if p.gone {
		return
	}
	c.setReady(p, false)
	c.change(p, func(state *model.Pod) {
		state.Restarts++
		state.Failing = model.Container{Name: "app", Crashed: true, ExitCode: 1, Reason: "CrashLoopBackOff", Restarts: state.Restarts}
	})
	c.after(min(5*time.Second<<min(p.state.Restarts, 6), 5*time.Minute), func() { c.run(p) })
}

// Flap has one ready pod of a workload fail its probe for a while.
func (c *Cluster) Flap(name string, lasts time.Duration) {
	for _, r := range c.app(name).replicas {
		if p := r.pod; !p.gone && p.works && p.state.Ready && !p.state.Terminating() {
			c.setReady(p, false)
			c.after(lasts, func() { c.setReady(p, true) })
			return
		}
	}
}

func (c *Cluster) setReady(p *pod, ready bool) {
	if p.gone || p.state.Ready == ready || p.state.Terminating() {
		return
	}
	if ready {
		p.replica.ready++
	} else {
		p.replica.ready--
	}
	c.change(p, func(state *model.Pod) { state.Ready, state.Since = ready, c.now })
}

// Evict answers as the API server does. A pod that is gone is no error.
func (c *Cluster) Evict(name model.Ref) error {
	p := c.pods[name]
	if p == nil || p.state.Terminating() {
		return nil
	}
	r := p.replica
	if r.Operator != nil && r.Operator.Webhook {
		c.move(p)
		return model.ErrEvictionDenied
	}
	// A pod that runs and is not ready may go only while its budget is met.
	if r.MinAvailable > 0 && (p.state.Ready && r.ready <= r.MinAvailable || !p.state.Pending && r.ready < r.MinAvailable) {
		c.Refusals++
		return model.ErrEvictionRefused
	}
	c.Evictions++
	c.kill(p)
	if r.isRecreated() && p.state.Ready && p.works {
		r.owed, r.lost, r.fewest = true, r.lost+1, min(r.fewest, r.ready-1)
		// A workload that had no room for all of its replicas may lose what it has gained meanwhile.
		if r.MinAvailable == 0 && r.lost > r.MaxUnavailable && len(c.pending) < r.lost {
			c.Breaches = append(c.Breaches, fmt.Sprintf("availability: %s %s lost %d ready replicas to evictions", r.Kind, r.Name, r.lost))
		}
	}
	c.delete(p)
	return nil
}

// Restart deletes a pod that is not ready, unless its budget needs it.
func (c *Cluster) Restart(name model.Ref) error {
	if p := c.pods[name]; p != nil && p.state.Pinned() {
		return nil
	}
	return c.Evict(name)
}

func (r *replica) isRecreated() bool { return r.Kind != model.KindJob && r.Kind != Bare }

// kill counts what the end of a pod costs, if nothing creates it again.
func (c *Cluster) kill(p *pod) {
	r := p.replica
	if r.Kind == model.KindJob {
		c.JobsKilled++
	}
	if r.Kind == Bare || r.NoRetry {
		c.Destroyed = append(c.Destroyed, r.Name)
	}
}

func (c *Cluster) move(p *pod) {
	if !p.moving {
		p.moving = true
		c.after(p.replica.Operator.After, func() { c.delete(p) })
	}
}

func (c *Cluster) delete(p *pod) {
	r := p.replica
	if p.gone {
		return
	}
	if p.state.Ready {
		r.ready--
	}
	c.change(p, func(state *model.Pod) { state.DeleteBy = c.now.Add(r.Grace) })
	if r.CreatesAfter > 0 {
		c.after(r.CreatesAfter, func() { c.create(r) })
	} else if r.Kind != model.KindStatefulSet && r.isRecreated() {
		c.create(r)
	}
	c.after(r.Grace, func() {
		if n := c.nodes[p.state.Node]; n == nil || n.Ready {
			c.remove(p)
		}
	})
}

func (c *Cluster) remove(p *pod) {
	if p.gone {
		return
	}
	r, wasDeleted := p.replica, p.state.Terminating()
	c.setReady(p, false)
	p.gone = true
	delete(c.pods, p.state.Ref())
	if n := c.nodes[p.state.Node]; n != nil {
		n.pods = slices.DeleteFunc(n.pods, func(other *pod) bool { return other == p })
		c.rank(n)
		if r.Zonal {
			c.after(c.VolumeDetach, func() { c.attach(n, -1) })
		}
	}
	c.publishPod(p)
	c.retryPending()
	if r.Kind == model.KindStatefulSet || !p.state.Pinned() && r.isRecreated() && !wasDeleted {
		c.create(r)
	}
}

// Pending counts the pods that fit on no node.
func (c *Cluster) Pending() int { return len(c.pending) }
