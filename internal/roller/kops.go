package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

// goneTimeout allows for EC2, whose reads can lag behind a termination.
const goneTimeout = time.Minute

// kopsRoll is one `kops rolling-update`, of one group. The roll watches it, and begins nothing beside it.
type kopsRoll struct {
	group *group
	stop  context.CancelFunc
	// done is closed once the rest is set.
	done    chan struct{}
	drained bool
	err     error
	endedAt time.Time
}

// leaveToKops waits until the group is complete, since kops terminates without a drain an instance that had no Node
// when it started.
func (d *decision) leaveToKops(g *group) {
	if d.byKopsNext != nil || d.drains > 0 {
		return
	}
	waitsFor := ""
	if !g.shortSince.IsZero() || slices.ContainsFunc(g.stale, func(m *instance) bool { return m.State != model.Warmed && d.mayYetJoin(m) }) {
		waitsFor = d.capacity(g).lack()
	} else if len(g.stale) > 0 {
		d.byKopsNext = g
	}
	g.active = false
	d.watchWait(g, waitsFor, false)
}

func (r *roll) startKops(ctx context.Context, g *group) {
	// kops never compares versions, so a node that is behind although its template is current must be marked.
	var toMark []string
	for _, m := range g.stale {
		if node := r.nodeOf(m); node != nil && !node.NeedsUpdate && !m.isDetached() && (m.Revision == g.Template.Revision || g.Template.Revision == "") {
			toMark = append(toMark, node.Name)
		}
	}
	ctx, stop := context.WithCancel(ctx)
	k, group, stale := &kopsRoll{group: g, stop: stop, done: make(chan struct{})}, g.Group, len(g.stale)
	r.kops, g.active = k, true
	go func() {
		defer close(k.done)
		k.drained, k.err = r.runKops(ctx, group, stale, toMark)
		k.endedAt = time.Now()
	}()
}

func (e *Engine) runKops(ctx context.Context, group model.Group, stale int, toMark []string) (drained bool, err error) {
	if err := e.Run.CheckWriters(ctx); err != nil {
		return false, err
	}
	for _, node := range toMark {
		err := e.Run.Change(ctx, "Marking "+node+" for replacement", terminateTimeout, func(ctx context.Context) error {
			return e.Kube.MarkNeedsUpdate(ctx, node)
		})
		if err != nil {
			return false, err
		}
	}
	options := kopsclient.RollOptions{
		ValidationTimeout: e.readyTimeout(), DrainTimeout: e.Options.DrainTimeout.Duration, Interval: e.Options.NodeInterval.Duration,
		OnProgress: func(message string) {
			e.Run.Log().Info("  " + message)
			e.Run.Doing(group.Name + ": " + message)
		},
	}
	// kops puts no limit on leaving a load balancer, which can itself be set to take an hour.
	perInstance := time.Hour + options.DrainTimeout + 2*(options.ValidationTimeout+options.Interval)
	what := fmt.Sprintf("Replacing %s in %s", model.Count(stale, "instance"), group.Name)
	err = e.Run.Change(ctx, what, time.Duration(stale+1)*perInstance, func(ctx context.Context) (err error) {
		if !group.MayHoldEtcd() {
			return e.Kops.Roll(ctx, group.Name, options)
		}
		// kops would terminate the machine without another look at the other members.
		drained, err = e.Kops.DrainGroup(ctx, group.Name, options)
		return err
	})
	return drained, err
}

// collectKops does not take kops's word: it also exits 0 when it is told not to terminate.
func (r *roll) collectKops() error {
	k := r.kops
	if k == nil {
		return nil
	}
	select {
	case <-k.done:
	default:
		return nil
	}
	g := k.group
	switch {
	case k.err != nil:
		r.readAgain(g)
	case k.drained && len(g.stale) > 0:
		m := g.stale[0]
		m.cordoned, m.drain = true, newDrain(evicting)
		g.sort()
	case len(g.stale) == 0:
		g.active = false
	case r.readAt.Sub(k.endedAt) < goneTimeout:
		g.needsRead = true
		return nil
	default:
		k.err = fault.New(fault.Failed, "kops reported success, but %s is still there", g.stale[0]).
			WithFix("If rollingUpdate.drainAndTerminate is false for %s, replace its instances yourself.", g.Name)
	}
	r.stopKops()
	for _, other := range r.groups {
		other.waitingSince = time.Now()
	}
	return k.err
}

func (r *roll) stopKops() {
	if r.kops != nil {
		r.kops.stop()
		<-r.kops.done
		r.kops = nil
	}
}
