package roller

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

// EventKind is what has happened.
type EventKind int

// The kinds of event. They come whoever replaces the instance: the engine, kops or Karpenter.
const (
	// Counted gives the instances that a group has yet to replace, in Left.
	Counted EventKind = iota
	// Began is for an instance that has been detached or cordoned, and Replaced for one that is gone.
	Began
	Replaced
)

// Event is a step of a roll.
type Event struct {
	Kind                  EventKind
	Group, Instance, Node string
	Left                  []string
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
	}
	m.gone, r.gone[m.ID] = true, true
	// Its Node is about to go, which is then no news.
	delete(r.instances, m.ID)
}
