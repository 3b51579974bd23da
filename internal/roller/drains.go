package roller

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// drains drives the state machine of each node that is being drained.
type drains struct {
	*fleet
	user     *user
	recovery *recovery
	services serviceBalancers
}

// nodeDrain is one of them, and its way into the rest of the roll.
type nodeDrain struct {
	// Drain is nil until the user's gates and hook have cleared it. Until then the node is untouched.
	*drain.Drain
	all      *drains
	of       *instance
	admitted time.Time
	hook     *task
	// ofWarm is set for an instance in a warm pool, which has nothing to drain for as long as it stays there.
	ofWarm bool
}

// hasBegun is false for none, and for one that the user has yet to clear.
func (d *nodeDrain) hasBegun() bool { return d != nil && d.Drain != nil }

func (d *nodeDrain) isConfirming() bool { return d.hasBegun() && d.Stage() == drain.Confirming }

func (d *nodeDrain) Node() *model.Node {
	if d.ofWarm {
		return nil
	}
	return d.of.node()
}

func (d *nodeDrain) IsArriving() bool { return d.all.isArriving() }
func (d *nodeDrain) IsHeld() bool     { return d.all.recovery.isSteering() }

// IsBalanced is false for the only API server, which must answer until its drain is over.
func (d *nodeDrain) IsBalanced() bool {
	g := d.of.group
	if g.Role.ServesAPI() && len(d.all.index.Servers) <= 1 {
		return false
	}
	return g.LoadBalancers.Any()
}

func (d *nodeDrain) IsLastTarget() bool {
	if !d.of.isLastTarget() {
		return false
	}
	d.of.group.pollsAWS = true
	return true
}

func (d *nodeDrain) HasServiceConnections() bool { return d.all.services.hold(d.of) }

func (d *nodeDrain) postpone(outage time.Duration) {
	if d.Drain != nil {
		d.Postpone(outage)
	}
}

func (d *nodeDrain) looked(look drain.Look) {
	if d.ofWarm && look.Blocked != "" {
		// It is in service now, and takes its turn like any other.
		d.of.endDrain()
		d.of.group.readAgain()
		return
	}
	d.Looked(look)
}

func (d *nodeDrain) rules() drain.Rules {
	f, g := d.all.fleet, d.of.group
	rules := drain.Rules{
		Timeout: f.drainTimeout(), JobTimeout: f.Options.JobTimeout.Duration, ReadyTimeout: f.readyTimeout(), Consent: f.Consent,
		IsOnlyOne: d.of.isOnlyOne(), IsServer: f.ofServers,
	}
	switch {
	case g.Karpenter:
		rules.Room = drain.OnDemand
	case g.Surge == 0, d.of.lowersCapacity:
		rules.Room = drain.After
	}
	return rules
}

func (all *drains) attach(m *instance) *nodeDrain {
	m.drain = &nodeDrain{all: all, of: m, admitted: time.Now()}
	m.group.draining = append(m.group.draining, m)
	return m.drain
}

// begin admits a drain.
func (all *drains) begin(ctx context.Context, r *round, m *instance) {
	node := m.node()
	r.queue().Add(all.index, node)
	r.draining++
	m.wasDown, m.group.active = !node.IsReady(), true
	m.group.capacity().remove(m)
	all.attach(m)
	all.step(ctx, r, m)
}

// discard ends an instance in a warm pool, after the same last look as any other.
func (all *drains) discard(ctx context.Context, r *round, m *instance) {
	d := all.attach(m)
	d.ofWarm = true
	d.Drain = drain.OfIdle(d.rules(), all.index, d)
	all.step(ctx, r, m)
}

// takeOver ends a machine that kops has drained.
func (all *drains) takeOver(m *instance) {
	d := all.attach(m)
	m.cordoned, d.Drain = true, drain.TakeOver(d.rules(), all.index, d)
	m.group.sort()
}

// resume takes up the nodes that an earlier process, or kops, has left half drained, and begins nothing else.
func (all *drains) resume(ctx context.Context, r *round, groups []*group) {
	for _, g := range groups {
		for _, m := range model.Where(g.stale, (*instance).isHalfDrained) {
			if r.draining >= all.allowance {
				return
			}
			if !g.isDraining() {
				all.begin(ctx, r, m)
			}
		}
	}
}

func (all *drains) advance(ctx context.Context, r *round) {
	for _, g := range all.groups {
		for _, m := range g.draining {
			all.step(ctx, r, m)
		}
	}
	clear(all.index.Changed)
	r.countAllowance()
}

func (all *drains) step(ctx context.Context, r *round, m *instance) {
	d := m.drain
	if d.Drain == nil {
		if !all.user.clears(ctx, m) {
			return
		}
		d.Drain = drain.New(d.rules(), all.index, d)
		m.noteBegun()
	}
	if all.user.pause != nil && d.IsOverdue() {
		all.log.Info("Leaving " + m.String() + " half drained, since " + d.Describe())
		m.endDrain()
		return
	}
	step := d.Next()
	for _, remark := range step.Remarks {
		all.log.Info(remark)
	}
	switch step.Action {
	case drain.Cordon:
		r.cordon = append(r.cordon, m)
	case drain.Deregister:
		m.leavesBalancers, r.deregister = true, append(r.deregister, m)
	case drain.Evict:
		for _, p := range step.Pods {
			r.evictions = append(r.evictions, evicted{m, p})
		}
	case drain.Confirm:
		r.confirm = append(r.confirm, m)
	case drain.Terminate:
		all.terminate(r, m)
	case drain.SetAside:
		all.setNodeAside(m, step.Obstacle)
	}
}

func (all *drains) terminate(r *round, m *instance) {
	g := m.group
	if m.needsRejoining() {
		// A group is made larger for one instance at a time.
		if g.extra != nil && g.extra != m {
			m.drain.Unconfirm()
			m.drain.Looked(drain.Look{Blocked: "its group has no room for it until " + g.extra.ID + " has gone"})
			return
		}
		g.extra = m
	}
	r.terminate = append(r.terminate, m)
}
