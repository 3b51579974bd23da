// Package progress turns the engine's events into the journal's counts, and those into an estimate.
package progress

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Counter counts the instances that one step of one hop replaces.
type Counter struct {
	hop, step  string
	measuredAt time.Time
}

// NewCounter starts the clock for the step's pace.
func NewCounter(hop, step string) *Counter {
	return &Counter{hop: hop, step: step, measuredAt: time.Now()}
}

// Count takes in one event.
func (c *Counter) Count(progress *state.Progress, event roller.Event) {
	switch event.Kind {
	case roller.Counted:
		c.recount(progress, event)
	case roller.Began:
		c.begin(progress, event)
	case roller.Booted, roller.Drained:
		addTime(progress, event)
	case roller.Replaced:
		c.begin(progress, event).EndedAt = time.Now().UTC()
		roll := c.roll(progress, event.Group)
		roll.Replaced = min(roll.Replaced+1, roll.Total)
		if i := slices.IndexFunc(progress.Paces, func(p state.Pace) bool { return p.Step == c.step }); i >= 0 {
			spent := time.Since(c.measuredAt).Round(time.Second)
			progress.Paces[i].Measured++
			progress.Paces[i].Spent.Duration += spent
			c.measuredAt = c.measuredAt.Add(spent)
		}
	}
}

// recount never lowers a total, since instances may have gone while no process was looking.
func (c *Counter) recount(progress *state.Progress, event roller.Event) {
	for i, replacement := range progress.Replacements {
		if replacement.Group == event.Group && replacement.EndedAt.IsZero() && !slices.Contains(event.Left, replacement.Instance) {
			progress.Replacements[i].EndedAt = time.Now().UTC()
		}
	}
	if len(event.Left) > 0 || c.find(progress, event.Group) >= 0 {
		roll := c.roll(progress, event.Group)
		roll.Total = max(roll.Total, roll.Replaced+len(event.Left))
		roll.Replaced = roll.Total - len(event.Left)
	}
}

func (c *Counter) begin(progress *state.Progress, event roller.Event) *state.Replacement {
	i := slices.IndexFunc(progress.Replacements, func(r state.Replacement) bool { return r.Instance == event.Instance })
	if i < 0 {
		progress.AddReplacement(state.Replacement{Hop: c.hop, Group: event.Group, Instance: event.Instance, Node: event.Node, BeganAt: time.Now().UTC()})
		i = len(progress.Replacements) - 1
	}
	return &progress.Replacements[i]
}

func (c *Counter) find(progress *state.Progress, group string) int {
	return slices.IndexFunc(progress.Rolls, func(r state.Roll) bool { return r.Hop == c.hop && r.Step == c.step && r.Group == group })
}

func (c *Counter) roll(progress *state.Progress, group string) *state.Roll {
	if c.find(progress, group) < 0 {
		progress.Rolls = append(progress.Rolls, state.Roll{Hop: c.hop, Step: c.step, Group: group})
	}
	return &progress.Rolls[c.find(progress, group)]
}

// StepAllowance is a rough time for a step, apart from its nodes. It is no measurement.
const StepAllowance = 30 * time.Second

// TimeLeft estimates how long a run has yet to go.
func TimeLeft(run *state.Run) time.Duration {
	unfinished := model.Where(run.Steps, func(step state.Step) bool { return step.State != state.StepDone })
	left := time.Duration(len(unfinished)) * StepAllowance
	for _, pace := range run.Progress.Paces {
		instances, each := Remaining(run, pace.Step)
		left += time.Duration(instances) * each
	}
	return left
}

// Remaining counts the instances that a step has yet to replace, over all hops, and gives the time that each adds.
func Remaining(run *state.Run, stepID string) (instances int, each time.Duration) {
	i := slices.IndexFunc(run.Progress.Paces, func(pace state.Pace) bool { return pace.Step == stepID })
	if i < 0 || !slices.ContainsFunc(run.Steps, func(step state.Step) bool { return step.ID == stepID && step.State != state.StepDone }) {
		return 0, 0
	}
	pace, total, replaced := run.Progress.Paces[i], 0, 0
	for _, roll := range run.Progress.Rolls {
		if roll.Step == stepID {
			total, replaced = total+roll.Total, replaced+roll.Replaced
		}
	}
	each = pace.Allowance.Duration
	if pace.Measured > 0 {
		each = pace.Spent.Duration / time.Duration(pace.Measured)
	}
	return max(total, pace.Planned) - replaced, each
}
