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

func (m *instance) emit(kind EventKind, took time.Duration) {
	m.fleet.Run.Emit(Event{Kind: kind, Group: m.group.Name, Instance: m.ID, Node: m.nodeName, Took: took, OfServer: m.fleet.ofServers})
}

func (m *instance) noteBegun() {
	if m.stale && !m.begun {
		m.begun = true
		m.emit(Began, 0)
	}
}

// noteGone drops an instance that has ended, whatever AWS still lists.
func (m *instance) noteGone() {
	f := m.fleet
	if m.stale && !m.gone {
		f.replaced++
		m.emit(Replaced, 0)
		if m.drain != nil {
			m.emit(Drained, time.Since(m.drain.admitted))
		}
		f.ended = append(f.ended, m)
	}
	m.gone, f.gone[m.ID], m.drain = true, true, nil
	// Its Node is about to go, which is then no news.
	delete(f.instances, m.ID)
}

// noteServing times a boot, if the roll has seen it from the start.
func (m *instance) noteServing() {
	if !m.launchSeenAt.IsZero() {
		m.emit(Booted, time.Since(m.launchSeenAt))
		m.launchSeenAt = time.Time{}
		m.group.booting--
	}
}
