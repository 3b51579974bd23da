package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// timeline places a run's parts along one axis, in percent of its width.
type timeline struct {
	Ticks, Breaks []mark
	Lanes         []lane
}

type lane struct {
	Label, Class string
	Marks        []mark
}

type mark struct {
	Left, Width  float64
	Class, Title string
}

// axis leaves out most of each long pause between processes, such as a code review, which would dwarf the work.
type axis struct {
	start, end time.Time
	pauses     []pause
}

type pause struct{ from, to time.Time }

const (
	longPause = 10 * time.Minute
	// pauseShown is how much of a pause stays on the axis.
	pauseShown = time.Minute
)

func newAxis(r upgrade.Report) axis {
	a := axis{start: r.StartedAt, end: lastHeard(r)}
	all := slices.SortedFunc(slices.Values(moments(r)), time.Time.Compare)
	for _, event := range r.Events {
		i, _ := slices.BinarySearchFunc(all, event.Time, time.Time.Compare)
		if event.Kind == state.EventStart && i > 0 && !all[i-1].Before(a.start) && event.Time.Sub(all[i-1]) > longPause {
			a.pauses = append(a.pauses, pause{all[i-1], event.Time})
		}
	}
	return a
}

func (a axis) offset(t time.Time) time.Duration {
	offset := t.Sub(a.start)
	for _, p := range a.pauses {
		if !t.Before(p.to) {
			offset -= p.to.Sub(p.from) - pauseShown
		}
	}
	return offset
}

func (a axis) percent(t time.Time) float64 {
	return min(100, max(0, 100*a.offset(t).Seconds()/max(1, a.offset(a.end).Seconds())))
}

// span runs to the end of the axis if to is zero.
func (a axis) span(from, to time.Time, class, title string) mark {
	left := a.percent(from)
	return mark{Left: left, Width: max(0, a.percent(cmp.Or(to, a.end))-left), Class: class, Title: output.Plain(title)}
}

func (a axis) ticks(c clock) (ticks []mark) {
	const count = 4
	for i := range count + 1 {
		t := a.start.Add(a.offset(a.end) * time.Duration(i) / count)
		for _, p := range a.pauses {
			if t.After(p.from) {
				t = t.Add(p.to.Sub(p.from) - pauseShown)
			}
		}
		ticks = append(ticks, mark{Left: 100 * float64(i) / count, Title: c.at(t)})
	}
	return ticks
}

func newTimeline(r upgrade.Report) timeline {
	a, c := newAxis(r), newClock(r)
	t := timeline{Ticks: a.ticks(c)}
	for _, p := range a.pauses {
		t.Breaks = append(t.Breaks, a.span(p.from, p.to, "", "No process ran for "+took(p.from, p.to)))
	}
	if events := eventLane(r, a, c); len(events.Marks) > 0 {
		t.Lanes = append(t.Lanes, events)
	}
	for _, step := range r.Steps {
		if step.StartedAt.IsZero() {
			continue
		}
		label := step.ID
		if len(r.Hops) > 1 {
			label += " " + step.Hop
		}
		title := fmt.Sprintf("%s: %s, from %s %s", step.ID, step.State, c.at(step.StartedAt), took(step.StartedAt, step.EndedAt))
		t.Lanes = append(t.Lanes, lane{Label: output.Plain(label), Marks: []mark{a.span(step.StartedAt, step.EndedAt, string(step.State), title)}})
		for _, gone := range r.Replacements {
			if gone.BeganAt.Before(step.StartedAt) || gone.BeganAt.After(cmp.Or(step.EndedAt, a.end)) || !rolls(r, step, gone) {
				continue
			}
			name := cmp.Or(gone.Node, gone.Instance)
			title := fmt.Sprintf("%s of %s, from %s %s", name, gone.Group, c.at(gone.BeganAt), took(gone.BeganAt, gone.EndedAt))
			t.Lanes = append(t.Lanes, lane{Label: output.Plain(gone.Group + " " + name), Class: "node", Marks: []mark{a.span(gone.BeganAt, gone.EndedAt, "node", title)}})
		}
	}
	return t
}

func rolls(r upgrade.Report, step state.Step, gone state.Replacement) bool {
	return gone.Hop == step.Hop && slices.ContainsFunc(r.Rolls, func(roll state.Roll) bool {
		return roll.Hop == step.Hop && roll.Step == step.ID && roll.Group == gone.Group
	})
}

func eventLane(r upgrade.Report, a axis, c clock) lane {
	events := lane{Label: "findings, cures, stops"}
	point := func(t time.Time, class, title string) {
		events.Marks = append(events.Marks, a.span(t, t, "point "+class, c.at(t)+" "+title))
	}
	for _, finding := range r.Findings {
		point(finding.Time, string(finding.Kind), finding.ID+": "+finding.Message)
	}
	for _, cure := range r.Cures {
		point(cure.Time, "cure", cure.Action)
	}
	for _, event := range r.Events {
		if event.Kind == state.EventStop {
			point(event.Time, "stop", event.Message)
		}
	}
	return events
}
