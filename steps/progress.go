package steps

import (
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Paces returns the first guess at a run's speed, from the plan's counts and allowances.
func Paces(servers, others int, perServer, perOther time.Duration) []state.Pace {
	return []state.Pace{
		{Step: idRollControlPlane, Planned: servers, Allowance: state.Duration{Duration: perServer}},
		{Step: idRollNodes, Planned: others, Allowance: state.Duration{Duration: perOther}},
	}
}

// TimeLeft estimates how long a run has yet to go.
func TimeLeft(run *state.Run) time.Duration { return progress.TimeLeft(run) }

// Fit counts the replacements that a run has left, and those of them that should be over by the deadline.
func (u *Upgrade) Fit(run *state.Run) (fitting, left int) {
	window := time.Until(u.Until)
	for _, step := range run.Steps {
		if step.State == state.StepDone {
			continue
		}
		window -= progress.StepAllowance
		if step.ID != idRollControlPlane && step.ID != idRollNodes {
			continue
		}
		// Each hop has an equal share of what is left.
		instances, each := progress.Remaining(run, step.ID)
		hops := len(model.Where(run.Steps, func(other state.Step) bool { return other.ID == step.ID && other.State != state.StepDone }))
		instances = (instances + hops - 1) / hops
		// However many nodes go at once, the first takes its whole time.
		pace := progress.PaceOf(run.Progress, step.ID == idRollControlPlane)
		first := pace.Boot + pace.Drain
		isAllOrNothing := step.ID == idRollControlPlane && u.StopsScaleUpEarly()
		switch {
		case fitting < left:
		case isAllOrNothing && (pauses{u}.mustGoOnToScaleUp(run) || window >= pauses{u}.wholeControlPlane(instances, pace)):
			fitting += instances
		case !isAllOrNothing && window >= first:
			fitting += min(instances, 1+int((window-first)/max(each, time.Second)))
		}
		left, window = left+instances, window-time.Duration(instances)*each
	}
	return fitting, left
}
