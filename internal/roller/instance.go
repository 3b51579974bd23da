package roller

import (
	"cmp"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// downTime is how long a node must have been NotReady to count as down, and not as having missed a heartbeat.
const downTime = 2 * time.Minute

// instance is a roll's working state for one EC2 instance.
type instance struct {
	model.Instance
	group *group
	fleet *fleet
	// nodeName is set from when it first has a Node.
	nodeName string
	// stale instances are to be replaced. Those that are not also outdated run what their group launches.
	stale, outdated bool
	// started is set once a new node has been seen with all that it must run, and registered once its load balancers use it.
	started, registered bool
	// These remember our own writes, which reads may not show at once. leavesBalancers is set as soon as that is decided.
	tainted, detached, cordoned, leavesBalancers, gone bool
	begun                                              bool
	drain                                              *nodeDrain
	// launchSeenAt is set from when a new instance is first listed until it serves.
	launchSeenAt time.Time
	// noPlaceSince is set while it has a pod that no other node would take.
	noPlaceSince time.Time
	// wasDown is set if it carried no pods anyway when its drain began.
	wasDown bool
	// lowersCapacity is set if its drain takes its group below its size, since its replacement comes only afterwards.
	lowersCapacity bool
	// isEarly is set if it was detached before its turn, for a canary or by an earlier process. isParked then lets the others
	// go first, as if it were set aside.
	isEarly, isParked bool
	// isGivenBack is set for one that is set aside, and takes pods again.
	isSetAside, isGivenBack bool
	// keptBecause is why it is not terminated although it can never join.
	keptBecause string
}

func (m *instance) String() string { return cmp.Or(m.nodeName, m.ID) + " of " + m.group.Name }

func (m *instance) reference() state.Instance {
	return state.Instance{ID: m.ID, Node: m.nodeName, Group: m.group.Name}
}

// node is nil for an instance that has not joined.
func (m *instance) node() *model.Node { return m.fleet.index.ByInstance[m.ID] }

func (m *instance) update(read model.Instance) {
	f, isFirst := m.fleet, m.ID == ""
	m.Instance, f.instances[read.ID] = read, m
	isAtStart := f.readAt.IsZero()
	switch node := m.node(); {
	case node != nil:
		f.noteNode(node, node)
	case isAtStart:
	case isFirst && m.IsMember():
		m.launchSeenAt = time.Now()
		m.group.booting++
	}
	if !m.isDetached() {
		return
	}
	if isAtStart {
		m.isEarly = true
	}
	m.noteBegun()
}

// bootedLike is false if either is unknown.
func (m *instance) bootedLike(other *instance) bool {
	switch {
	case m == nil || other == nil:
		return false
	case m.group != other.group:
		return false
	}
	return m.Revision == other.Revision
}

func (m *instance) isDetached() bool { return m.detached || m.State == model.Detached }

// isSurged holds once its group has been told to launch its replacement.
func (m *instance) isSurged() bool { return m.isDetached() || m.group.extra == m }

func (m *instance) countsAsMember() bool { return m.IsMember() && !m.isSurged() }

func (m *instance) isWarm() bool { return m.State == model.Warmed }

// isHalfDrained holds for an old node that an earlier process, or kops, was draining.
func (m *instance) isHalfDrained() bool {
	switch {
	case !m.stale:
		return false
	case m.drain != nil:
		return false
	}
	return m.node().IsDraining()
}

// isBeingDrained also holds if the drain is an earlier process's.
func (m *instance) isBeingDrained() bool { return m.drain != nil || m.isHalfDrained() }

// mayYetJoin holds for an instance that may be about to get a Node, and then pods.
func (m *instance) mayYetJoin() bool {
	switch {
	case m.group.Role == model.Bastion:
		return false
	case m.nodeName != "":
		return false
	}
	return time.Since(m.LaunchedAt) < m.fleet.readyTimeout()
}

// mayBeBack holds for a node that has only just turned NotReady. Its pods may well be serving.
func (m *instance) mayBeBack() bool {
	node := m.node()
	return node.IsNotReady() && time.Since(node.Since) < downTime
}

// goesLast holds for a node with a pod that may end by itself, which thereby gets the whole of the roll to end in.
func (m *instance) goesLast() bool {
	f := m.fleet
	if f.Consent.EndsJobs && f.Options.JobTimeout.Duration == 0 {
		return false
	}
	return f.index.HasPodThatMayEnd(m.nodeName)
}

// isOnlyOne holds for a node that has no peer and may not surge, such as a lone control-plane node.
func (m *instance) isOnlyOne() bool {
	g := m.group
	// A pod that needs the control plane does not tolerate an APIServer node.
	isPeer := func(other *group) bool { return other != g && other.Role == g.Role }
	switch {
	case m.fleet.ofServers && slices.ContainsFunc(m.fleet.groups, isPeer):
		return false
	case g.Karpenter:
		return false
	case g.Surge > 0:
		return false
	default:
		return g.Desired <= 1
	}
}

func (m *instance) hasPod(matches func(*workloads.Pod) bool) bool {
	return m.fleet.index.AnyOn(m.node(), matches)
}

// endDrain leaves the node as it is, for this roll or a later one to take up.
func (m *instance) endDrain() {
	if m.drain.hasBegun() {
		m.drain.End()
	}
	m.drain = nil
	m.group.sort()
}

// setAside leaves it running for the rest of the roll.
func (m *instance) setAside() {
	m.isSetAside = true
	m.endDrain()
}
