package roller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// placeTime is how long a pod with no place is waited for once nothing more is arriving, since an agent may yet label a new node.
const placeTime = 2 * time.Minute

// admission decides which drains begin.
type admission struct {
	*fleet
	places drain.Places
	// halfDrained counts the nodes that an earlier process left cordoned, which have first call on a drain.
	halfDrained int
}

func newAdmission(f *fleet) *admission {
	isStaying := func(node *model.Node) bool {
		if m := f.instanceOf(node); m != nil {
			return m.drain == nil
		}
		return !f.gone[node.InstanceID]
	}
	return &admission{fleet: f, places: drain.Places{Index: f.index, Consent: f.Consent, IsStaying: isStaying, Growable: f.growable}}
}

// admit begins the drains that each group's capacity allows, and watches that no group waits for ever.
func (a *admission) admit(ctx context.Context, r *round, groups []*group) {
	a.halfDrained = 0
	for _, g := range groups {
		if !g.cannotLaunch() {
			a.halfDrained += len(model.Where(g.stale, (*instance).isHalfDrained))
		}
	}
	for _, g := range groups {
		if a.failure != nil {
			return
		}
		if !g.needsRead {
			a.admitIn(ctx, r, g)
		}
	}
}

func (a *admission) admitIn(ctx context.Context, r *round, g *group) {
	var waitsFor string
	before := r.draining
	for _, m := range a.candidates(g) {
		if a.hasRoomFor(r, m) {
			waitsFor = cmp.Or(a.try(ctx, r, m), waitsFor)
		}
	}
	admitted := r.draining > before
	if !admitted && !g.hasReplacementUnderWay() {
		waitsFor = cmp.Or(settleIdle(g), waitsFor)
	}
	a.watchWait(g, waitsFor, admitted)
}

// settleIdle is for a group with nothing in flight. It returns what the group still lacks, or "".
func settleIdle(g *group) string {
	c, hasStale := g.capacity(), len(g.stale) > 0
	switch {
	case !g.isBelowStrength():
		g.active = false
	// A group that has more to detach can wait its turn. Any other must first be back at full strength.
	case g.Surge > 0 && hasStale:
		g.active = false
	}
	switch {
	case g.active:
		return c.lack()
	case !hasStale:
		return ""
	case c.arriving:
		return c.lack()
	}
	return ""
}

// hasRoomFor reports whether one more drain fits into the allowance, and into its group's own limit.
func (a *admission) hasRoomFor(r *round, m *instance) bool {
	if len(m.group.draining) >= m.group.AtOnce() {
		return false
	}
	if m.isHalfDrained() {
		return r.draining < a.allowance
	}
	return r.draining+a.halfDrained < a.allowance
}

// try begins a drain if nothing speaks against it. It gives a reason only for a wait that could last.
func (a *admission) try(ctx context.Context, r *round, m *instance) (reason string) {
	g := m.group
	lowers := g.wouldBeLoweredBy(m)
	if lowers {
		if reason, may := a.mayLower(r, g); !may {
			return reason
		}
	}
	if reason, ready := a.mayDrain(r, m); !ready {
		return reason
	}
	if m.lowersCapacity = lowers; lowers {
		r.inFlight++
	}
	r.drains.begin(ctx, r, m)
	return ""
}

// mayLower reports whether a drain may take the group below its size now.
func (a *admission) mayLower(r *round, g *group) (reason string, may bool) {
	c, isFull := g.capacity(), r.inFlight >= a.allowance
	switch {
	case c.surged == 0:
		// A group that may surge does that first.
		return "", !isFull && g.Surge == 0
	case isFull:
		return c.lack(), false
	}
	return "", true
}

// drainNext begins one drain in a group, whatever else is in flight.
func (a *admission) drainNext(ctx context.Context, r *round, g *group) {
	for _, m := range a.candidates(g) {
		if _, ready := a.mayDrain(r, m); ready {
			r.drains.begin(ctx, r, m)
			return
		}
	}
	if c := g.capacity(); c.stuck {
		a.setGroupAside(g, c.lack(), diagnoseFix)
	}
}

func (a *admission) mayDrain(r *round, m *instance) (reason string, ready bool) {
	g, node := m.group, m.node()
	switch {
	case m.mayYetJoin():
		return g.capacity().lack(), false
	case m.mayBeBack():
		return g.capacity().lack(), false
	case !g.canSpare(m):
		return g.capacity().lack(), false
	case node == nil:
		return "", true
	case g.mayRefillZone(m) && m.hasPod(func(p *workloads.Pod) bool { return placement.IsZonal(p.Pod, a.index.Volumes) }):
		return "the volumes on " + node.Name + " need another worker in " + m.Zone, false
	case r.queue().WouldQueue(a.index, node):
		return "", false
	}
	if obstacle := drain.Irreplaceable(node, a.index, a.Consent); obstacle != nil {
		a.setNodeAside(m, *obstacle)
		return "", false
	}
	return a.hasPlaces(m)
}

// hasPlaces sets the node aside if one of its pods would have nowhere to go, and nothing is going to change that.
func (a *admission) hasPlaces(m *instance) (reason string, ready bool) {
	g, node := m.group, m.node()
	switch {
	case !node.Ready:
		// Its pods are not running anyway.
		return "", true
	case g.Karpenter:
		// It launches what the pods ask for.
		return "", true
	}
	var replacement *placement.Machine
	if g.Surge == 0 {
		replacement = &placement.Machine{Registration: g.Config.Registration}
	}
	obstacle := a.places.Lacking(node, replacement)
	switch {
	case obstacle == nil:
		m.noPlaceSince = time.Time{}
		return "", true
	case m.noPlaceSince.IsZero() || a.isArriving():
		m.noPlaceSince = time.Now()
	case time.Since(m.noPlaceSince) > placeTime:
		a.setNodeAside(m, *obstacle)
		return "", false
	}
	return node.Name + " stays in service, since " + obstacle.Reason, false
}

// candidates are the instances that may be drained next, in the order in which they should be.
func (a *admission) candidates(g *group) []*instance {
	var begun, down, surged, members, last []*instance
	serving, candidates := g.capacity().serving, model.Where(g.stale, a.isCandidate)
	for _, m := range candidates {
		switch {
		case m.isHalfDrained():
			begun = append(begun, m)
		// That includes an instance in Standby, which AWS warns against detaching.
		case !serving[m] && m.State != model.Pending:
			down = append(down, m)
		case m.isSurged():
			surged = append(surged, m)
		case !g.InPlace:
		case m.goesLast():
			last = append(last, m)
		default:
			members = append(members, m)
		}
	}
	isMember := func(m *instance) bool { return !m.isSurged() }
	if g.surgesInPlace() && slices.ContainsFunc(candidates, isMember) {
		// The surged are the spare capacity on which the members are replaced, so they go last.
		surged = nil
	}
	return slices.Concat(begun, down, surged, members, last)
}

func (a *admission) isCandidate(m *instance) bool {
	switch {
	case m.drain != nil:
		return false
	case m.isWarm():
		return false
	case m.isParked:
		return false
	case a.onlySurged:
		return m.isSurged() && !m.group.InPlace
	}
	return true
}

func (f *fleet) watchWait(g *group, waitsFor string, progressed bool) {
	if progressed || g.waitsFor == "" {
		g.waitingSince = time.Now()
	}
	g.waitsFor = waitsFor
	switch c := g.capacity(); {
	case g.isDraining():
		g.waitingSince = time.Now()
	case waitsFor == "":
	case c.stuck && !c.arriving:
		f.setGroupAside(g, waitsFor, diagnoseFix)
	case time.Since(g.waitingSince) > f.readyTimeout():
		f.setGroupAside(g, gaveUp("replacements in "+g.Name, f.readyTimeout(), waitsFor).Error(), diagnoseFix)
	}
}
