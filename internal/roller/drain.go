package roller

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// deregisterTimeout is above the hour that a load balancer can be set to drain connections for.
	deregisterTimeout = 65 * time.Minute
	// detachTimeout bounds the wait for volumes. Termination detaches them too, but their pods then start minutes later.
	detachTimeout = 5 * time.Minute
	// retryAfter is kubectl's pause after an eviction is refused.
	retryAfter = 5 * time.Second
)

// stage is how far a drain has come. From cordoning to evicting, the order is kops's.
type stage int

const (
	// The first two are the user's, and leave the node untouched.
	askingGates stage = iota
	runningHook
	cordoning
	deregistering
	evicting
	// releasing waits for volumes to detach, and for the load balancers of Services.
	releasing
	// confirming has the API server agree that the node is empty, and the quorum gate that it may go.
	confirming
	emptied
)

type drain struct {
	stage        stage
	began, since time.Time
	// askAt is when AWS or the API server may next be asked whether the stage is over.
	askAt time.Time
	// waitsFor is what holds up a stage after evicting.
	waitsFor string
	hook     *task
	evictions
}

func newDrain(first stage) *drain { return &drain{stage: first, began: time.Now(), since: time.Now()} }

func (d *drain) enter(next stage) {
	d.stage, d.since, d.askAt, d.waitsFor = next, time.Now(), time.Time{}, ""
}

// advance decides the next step for an instance that is draining.
func (d *decision) advance(m *instance) {
	node := d.nodeOf(m)
	switch {
	case m.drain.stage < cordoning:
		return
	// It may have joined after its drain began.
	case node != nil && !m.cordoned:
		m.drain.stage = cordoning
	case m.drain.stage == deregistering && !d.leavesLoadBalancers(m.group):
		m.drain.enter(evicting)
	}
	if m.drain.stage == evicting && d.evictFrom(m, node) {
		m.drain.enter(releasing)
	}
	if m.drain != nil && m.drain.stage == releasing {
		m.drain.waitsFor = cmp.Or(d.volumesLeft(m, node), d.successorsLeft(m), d.serviceConnectionsLeft(m))
		if m.drain.waitsFor == "" {
			m.drain.enter(confirming)
		}
	}
	if m.drain != nil {
		d.askAbout(m)
	}
}

func (d *decision) askAbout(m *instance) {
	age, due := time.Since(m.drain.since), !time.Now().Before(m.drain.askAt)
	switch stage := m.drain.stage; {
	case stage == cordoning:
		d.cordon = append(d.cordon, m)
	case stage == deregistering && age > deregisterTimeout:
		d.setNodeAside(m, fmt.Sprintf("it has not left its load balancers in %s", deregisterTimeout), "Deregister it yourself.")
	case stage == deregistering && due:
		d.deregister = append(d.deregister, m)
	case stage == confirming && age > d.readyTimeout() && m.group.MayHoldEtcd():
		reason := m.drain.waitsFor
		m.abandonDrain()
		d.fail(gaveUp("the other etcd members before terminating "+m.ID, d.readyTimeout(), reason).WithFix(quorumFix))
	case stage == confirming && age > d.readyTimeout():
		d.setNodeAside(m, m.drain.waitsFor, drainFix)
	case stage == confirming && due:
		d.confirm = append(d.confirm, m)
	case stage == emptied:
		d.terminate = append(d.terminate, m)
	}
}

// abandonDrain leaves a node as it is, cordoned and running, for a resume to take up.
func (m *instance) abandonDrain() {
	m.drain, m.isSetAside = nil, true
	m.group.sort()
}

// volumesLeft counts those that are attached, beyond what the pods that stay can account for.
func (r *roll) volumesLeft(m *instance, node *model.Node) string {
	// A kubelet that is gone never says that it has unmounted them.
	if node == nil || node.Silent || node.AttachedVolumes == 0 {
		return ""
	}
	left := node.AttachedVolumes
	for _, p := range r.index.podsOn[node.Name] {
		left -= len(p.Claims)
	}
	if left <= 0 || time.Since(m.drain.since) > detachTimeout {
		return ""
	}
	return fmt.Sprintf("node %s still has %s attached", node.Name, model.Count(left, "volume"))
}

// successorsLeft keeps to Karpenter's pace, since it launches only for pods that have no room. At its limits it needs the
// old node gone first.
func (r *roll) successorsLeft(m *instance) string {
	if !m.group.Karpenter || time.Since(m.drain.since) > noRoomTime {
		return ""
	}
	for owner := range m.drain.returns {
		if w := r.index.workloads[owner]; w != nil && w.owed > 0 {
			return fmt.Sprintf("the pods of %s have not started on another node yet", m)
		}
	}
	return ""
}
