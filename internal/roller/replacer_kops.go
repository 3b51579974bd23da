package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

// kopsReplacer has `kops rolling-update` replace the groups that are left to it, one at a time. It watches each, and stops it
// where the engine would not have gone on.
type kopsReplacer struct {
	// groupReplacer replaces the other groups.
	*groupReplacer
	user     *user
	drains   *drains
	recovery *recovery

	running *kopsRoll
	// stoppedAt is set once kops has been stopped for a pause.
	stoppedAt time.Time
}

// kopsRoll is one process of kops, for one group.
type kopsRoll struct {
	*task
	group *group
	stop  context.CancelFunc
	// These are set once the task is done.
	drained bool
	endedAt time.Time
}

func (s *kopsReplacer) isBusy() bool { return s.running != nil }

func (s *kopsReplacer) underWay() string {
	if s.stoppedAt.IsZero() {
		return s.groupReplacer.underWay()
	}
	// Its last cordon may not have reached the watch yet.
	if time.Since(s.stoppedAt) < drain.RetryAfter || slices.ContainsFunc(s.groups, mayBeHalfDone) {
		return "kops has been stopped"
	}
	return s.groupReplacer.underWay()
}

func mayBeHalfDone(g *group) bool {
	switch {
	case g.needsRead:
		return true
	case g.isSetAside:
		return false
	}
	return slices.ContainsFunc(g.stale, (*instance).isHalfDrained)
}

func (s *kopsReplacer) begin(ctx context.Context, r *round) {
	s.groupReplacer.begin(ctx, r)
	groups := model.Where(s.inTurn(), (*group).isLeftToKops)
	s.beginIn(ctx, r, append(model.Where(groups, isBegun), slices.DeleteFunc(groups, isBegun)...))
}

func (s *kopsReplacer) beginIn(ctx context.Context, r *round, groups []*group) {
	if r.draining > 0 {
		return
	}
	for _, g := range groups {
		if s.isBusy() {
			return
		}
		if g.needsRead {
			continue
		}
		if s.leaveIfHarmed(g) {
			continue
		}
		g.active = false
		waitsFor := g.whatKopsWouldMiss()
		if waitsFor == "" && len(g.stale) > 0 {
			s.start(ctx, g)
		}
		s.watchWait(g, waitsFor, false)
	}
}

// whatKopsWouldMiss says why kops, which lists a group's instances and Nodes only at its start, must not start yet, or returns "".
func (g *group) whatKopsWouldMiss() string {
	// It terminates without a drain an instance that had no Node.
	isJoining := func(m *instance) bool { return !m.isWarm() && m.mayYetJoin() }
	if g.isShort() || slices.ContainsFunc(g.stale, isJoining) {
		return g.capacity().lack()
	}
	// It knows a detached instance by its tag alone.
	if i := slices.IndexFunc(g.stale, func(m *instance) bool { return g.LacksTag(m.ID) }); i >= 0 {
		g.pollsAWS = true
		return "EC2 does not yet show that " + g.stale[i].ID + " is detached"
	}
	return ""
}

// leaveIfHarmed sets a group aside if kops, which cannot skip a node, would destroy what cannot be made again.
func (s *kopsReplacer) leaveIfHarmed(g *group) bool {
	for _, m := range g.stale {
		obstacle := drain.Harm(m.node(), s.index, s.Consent)
		switch {
		case obstacle == nil:
			continue
		case obstacle.Passes:
			g.isSetAside, g.active = true, false
			s.leaveUnfinished(fmt.Sprintf("the roll of %s waits for a pod to end: %s", g.Name, obstacle.Reason), obstacle.Fix, 0)
		default:
			s.setGroupAside(g, obstacle.Reason, obstacle.Fix)
		}
		return true
	}
	return false
}

func (s *kopsReplacer) start(ctx context.Context, g *group) {
	toMark := each(model.Where(g.stale, looksCurrentToKops), func(m *instance) string { return m.nodeName })
	ctx, stop := context.WithCancel(ctx)
	k, group, stale := &kopsRoll{group: g, stop: stop}, g.Group, len(g.stale)
	s.running, g.active = k, true
	k.task = s.startTask(ctx, func(ctx context.Context) (err error) {
		k.drained, err = s.runKops(ctx, group, stale, toMark)
		k.endedAt = time.Now()
		return err
	})
}

// looksCurrentToKops holds for a node that must be marked, since kops never compares versions.
func looksCurrentToKops(m *instance) bool {
	switch node := m.node(); {
	case m.isDetached():
		return false
	case node == nil:
		return false
	case node.NeedsUpdate:
		return false
	}
	return cmp.Or(m.group.Template.Revision, m.Revision) == m.Revision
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
		ValidationTimeout: e.readyTimeout(), DrainTimeout: e.drainTimeout(), Interval: e.Options.NodeInterval.Duration,
		OnDetach: func(id string) error { return e.Run.RecordDetaching([]string{id}) },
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

func (s *kopsReplacer) follow() error {
	switch k := s.running; {
	case k == nil:
	case k.isDone():
		return s.collect()
	// It ends at the drain of its one machine anyway.
	case k.group.MayHoldEtcd():
	// kops would go on to the end of the group. The engine finishes the nodes that it has cordoned.
	case s.user.pause != nil && s.hasMore():
		s.interrupt()
		s.stoppedAt, s.user.finishesDrains = time.Now(), true
	case s.recovery.suspect != "":
		s.interrupt()
	case s.recovery.isActive():
		s.interrupt()
	// It would drain the next node although the pods of the last have no successors.
	case s.hasMore() && s.recovery.holdsFor() != "":
		s.interrupt()
	case s.leaveIfHarmed(k.group):
		s.interrupt()
	}
	return nil
}

func (s *kopsReplacer) interrupt() {
	k := s.running
	k.stop()
	<-k.done
	k.group.readAgain()
	s.running = nil
}

// collect does not take kops's word: it also exits 0 when it is told not to terminate.
func (s *kopsReplacer) collect() error {
	k, g := s.running, s.running.group
	switch {
	case k.err != nil:
		g.readAgain()
	case len(g.stale) == 0:
		g.active = false
	case k.drained:
		s.drains.takeOver(g.stale[0])
	case s.readAt.Sub(k.endedAt) < goneTimeout:
		g.needsRead = true
		return nil
	// Its read of EC2 may have been older than ours.
	case !g.hasKopsMissedOne:
		g.hasKopsMissedOne = true
		s.Run.Log().Warn(fmt.Sprintf("kops has left %s, so it is run once more.", g.stale[0]))
	default:
		k.err = fault.New(fault.Failed, "kops reported success, but %s is still there", g.stale[0]).
			WithFix("If rollingUpdate.drainAndTerminate is false for %s, replace its instances yourself.", g.Name)
	}
	k.stop()
	s.running = nil
	for _, other := range s.groups {
		other.waitingSince = time.Now()
	}
	// The workloads that it has moved are still seen to.
	if isLasting(k.err) {
		s.fail(k.err)
		return nil
	}
	return k.err
}
