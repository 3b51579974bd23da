package roller

import (
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// EventKind is what has happened.
type EventKind int

// The kinds of event. They come whoever replaces the instance: the engine, kops or Karpenter.
const (
	// Counted gives the instances that a group has yet to replace, in Left.
	Counted EventKind = iota
	// Began is for an instance that has been detached or cordoned, and Replaced for one that is gone.
	Began
	Replaced
	// Booted is for a new instance that has begun to serve, and Drained for an old one that the engine has ended. Both have Took.
	Booted
	Drained
)

// Event is a step of a roll.
type Event struct {
	Kind                  EventKind
	Group, Instance, Node string
	Left                  []string
	Took                  time.Duration
	OfServer              bool
}

func (e *Engine) emitCount(group string, stale []model.Instance) {
	event := Event{Kind: Counted, Group: group}
	for _, instance := range stale {
		event.Left = append(event.Left, instance.ID)
	}
	e.Run.Emit(event)
}

func (r *roll) noteBegun(m *instance) {
	if m.stale && !m.begun {
		m.begun = true
		r.Run.Emit(Event{Kind: Began, Group: m.group.Name, Instance: m.ID, Node: m.node})
	}
}

// noteGone drops an instance that has ended, whatever AWS still lists.
func (r *roll) noteGone(m *instance) {
	if m.stale && !m.gone {
		r.replaced++
		r.Run.Emit(Event{Kind: Replaced, Group: m.group.Name, Instance: m.ID, Node: m.node})
		if m.drain != nil {
			r.emitTime(Drained, m, m.drain.began)
		}
		if r.Operator.AfterTerminate != nil {
			r.ended = append(r.ended, m.reference())
		}
	}
	m.gone, r.gone[m.ID] = true, true
	// Its Node is about to go, which is then no news.
	delete(r.instances, m.ID)
}

// noteServing times a boot, if the roll has seen it from the start.
func (r *roll) noteServing(m *instance) {
	if !m.launchSeenAt.IsZero() {
		r.emitTime(Booted, m, m.launchSeenAt)
		m.launchSeenAt = time.Time{}
		m.group.booting--
	}
}

func (r *roll) emitTime(kind EventKind, m *instance, since time.Time) {
	r.Run.Emit(Event{Kind: kind, Group: m.group.Name, Instance: m.ID, Node: m.node, Took: time.Since(since), OfServer: r.ofServers})
}
