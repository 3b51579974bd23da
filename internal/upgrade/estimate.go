package upgrade

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Rough allowances. They are not measurements, and give way to the run's own pace once it has one.
const (
	timePerStep     = 30 * time.Second
	timePerServer   = 8 * time.Minute
	timePerInstance = 4 * time.Minute
	// kopsPauses is what kops sleeps for each node by default, which timePerInstance includes.
	kopsPauses = 30 * time.Second
)

// plannedPaces takes --parallel as the user gave it, or "".
func plannedPaces(groups []GroupPlan, parallel string) []state.Pace {
	var servers, workers, bastions int
	for _, group := range groups {
		switch {
		case group.Role.ServesAPI():
			servers += group.Replacements
		case group.Role == model.Worker:
			workers += group.Replacements
		default:
			bastions += group.Replacements
		}
	}
	perOther := timePerInstance
	if atOnce, err := model.ParseParallel(parallel); err == nil && workers > 0 {
		budget := atOnce.Of(workers)
		rounds := (workers + budget - 1) / budget
		perOther = (time.Duration(rounds)*(timePerInstance-kopsPauses) + time.Duration(bastions)*timePerInstance) / time.Duration(workers+bastions)
	}
	return steps.Paces(servers, workers+bastions, timePerServer, perOther)
}

// estimate is how long the plan's run should take.
func (p *Plan) estimate(parallel string) time.Duration {
	run := &state.Run{Progress: state.Progress{Paces: plannedPaces(p.Groups, parallel)}}
	for _, step := range p.Steps {
		run.Steps = append(run.Steps, state.Step{ID: step.ID})
	}
	return timeLeft(run)
}

func timeLeft(run *state.Run) time.Duration {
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
