package steps

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const lastLookTimeout = 5 * time.Second

// Paces returns the first guess at a run's speed, from the plan's counts and allowances.
func Paces(servers, others int, perServer, perOther time.Duration) []state.Pace {
	return []state.Pace{
		{Step: idRollControlPlane, Planned: servers, Allowance: state.Duration{Duration: perServer}},
		{Step: idRollNodes, Planned: others, Allowance: state.Duration{Duration: perOther}},
	}
}

// whileCounting watches the instances of groups go, whoever replaces them: kops, our roller or Karpenter.
func (h hop) whileCounting(step string, groups []model.Group, selects selector, run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		t := tally{hop: h.id(), step: step, selects: selects, lookedAt: time.Now().UTC(), measuredAt: time.Now()}
		look := func(ctx context.Context) {
			// A count that cannot be made is no reason to stop an upgrade.
			if view, err := h.observe(ctx, groups); err == nil {
				s.Observe(func(progress *state.Progress) { t.count(progress, view) })
			}
		}
		var pace pacer
		pace.ifDue(func() { look(ctx) })
		err := s.Alongside(ctx, func(ctx context.Context) error {
			pace.ifDue(func() { look(ctx) })
			return nil
		}, func(ctx context.Context) error { return run(ctx, s) })
		// The count that an interrupted run leaves behind should be true too.
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLookTimeout)
		defer cancel()
		look(last)
		return err
	}
}

// tally turns successive views into progress.
type tally struct {
	hop, step string
	selects   selector
	// waiting has the stale instances that nothing had touched at the last look.
	waiting              []state.Replacement
	lookedAt, measuredAt time.Time
}

func (t *tally) count(progress *state.Progress, view model.View) {
	now := time.Now().UTC()
	present, watched := map[string]bool{}, map[string]bool{}
	for _, group := range view.Groups {
		watched[group.Name] = true
		for _, instance := range group.Instances {
			present[instance.ID] = true
		}
	}
	for _, replacement := range t.waiting {
		if !present[replacement.Instance] {
			replacement.BeganAt = t.lookedAt
			progress.AddReplacement(replacement)
		}
	}
	gone, underWay := map[string]int{}, map[string]bool{}
	for i, replacement := range progress.Replacements {
		switch {
		case !replacement.EndedAt.IsZero() || !watched[replacement.Group]:
		case present[replacement.Instance]:
			underWay[replacement.Instance] = true
		default:
			progress.Replacements[i].EndedAt = now
			gone[replacement.Group]++
		}
	}

	t.waiting, t.lookedAt = nil, now
	replaced := 0
	for _, group := range view.Groups {
		stale := t.selects(view, group)
		for _, instance := range stale {
			node, _ := view.NodeOf(instance)
			replacement := state.Replacement{Hop: t.hop, Group: group.Name, Instance: instance.ID, Node: node.Name, BeganAt: now}
			switch {
			case underWay[instance.ID]:
			case instance.Detached || node.Cordoned:
				progress.AddReplacement(replacement)
			default:
				t.waiting = append(t.waiting, replacement)
			}
		}
		t.updateRoll(progress, group.Name, gone[group.Name], len(stale))
		replaced += gone[group.Name]
	}
	t.measure(progress, replaced)
}

// updateRoll never lowers a total, since instances may have gone while no process was looking.
func (t *tally) updateRoll(progress *state.Progress, group string, gone, left int) {
	i := slices.IndexFunc(progress.Rolls, func(r state.Roll) bool { return r.Hop == t.hop && r.Step == t.step && r.Group == group })
	if i < 0 && left == 0 {
		return
	}
	if i < 0 {
		i, progress.Rolls = len(progress.Rolls), append(progress.Rolls, state.Roll{Hop: t.hop, Step: t.step, Group: group})
	}
	roll := &progress.Rolls[i]
	roll.Total = max(roll.Total, roll.Replaced+gone+left)
	roll.Replaced = roll.Total - left
}

func (t *tally) measure(progress *state.Progress, replaced int) {
	if i := slices.IndexFunc(progress.Paces, func(p state.Pace) bool { return p.Step == t.step }); i >= 0 && replaced > 0 {
		progress.Paces[i].Measured += replaced
		progress.Paces[i].Spent.Duration += time.Since(t.measuredAt).Round(time.Second)
		t.measuredAt = time.Now()
	}
}

// timePerStep is a rough allowance, and no measurement.
const timePerStep = 30 * time.Second

// TimeLeft estimates how long a run has yet to go.
func TimeLeft(run *state.Run) time.Duration {
	unfinished := model.Where(run.Steps, func(step state.Step) bool { return step.State != state.StepDone })
	left := time.Duration(len(unfinished)) * timePerStep
	for _, pace := range run.Progress.Paces {
		if !slices.ContainsFunc(unfinished, func(step state.Step) bool { return step.ID == pace.Step }) {
			continue
		}
		total, replaced := 0, 0
		for _, roll := range run.Progress.Rolls {
			if roll.Step == pace.Step {
				total, replaced = total+roll.Total, replaced+roll.Replaced
			}
		}
		each := pace.Allowance.Duration
		if pace.Measured > 0 {
			each = pace.Spent.Duration / time.Duration(pace.Measured)
		}
		left += time.Duration(max(total, pace.Planned)-replaced) * each
	}
	return left
}
