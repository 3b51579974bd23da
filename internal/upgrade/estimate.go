package upgrade

import (
	"cmp"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

var (
	timePerServer   = progress.ServerAllowance.Boot + progress.ServerAllowance.Drain
	timePerInstance = progress.WorkerAllowance.Boot + progress.WorkerAllowance.Drain
)

// kopsPauses is what kops sleeps for each node by default, which timePerInstance includes.
const kopsPauses = 30 * time.Second

// atOnce is how many of a group's instances can be replaced together. It passes over settings that cannot be read, since
// the checks and the roll report those.
func (g GroupPlan) atOnce(parallel model.Parallel) int {
	limits, _ := roller.LimitsFor(g.view, g.hasHooks, parallel)
	return max(1, limits.AtOnce())
}

// plannedPaces takes --parallel as the user gave it, or "".
func plannedPaces(groups []GroupPlan, parallel string) []state.Pace {
	timePerRound := timePerInstance - kopsPauses
	inFlight, err := model.ParseParallel(parallel)
	byKops := err != nil
	var servers, others, workers, inParallel, longestGroup int
	var total, leaving time.Duration
	for _, group := range groups {
		leaving = max(leaving, group.leavesServicesIn)
		if group.Role.ServesAPI() {
			servers += group.Replacements
			continue
		}
		others += group.Replacements
		if group.Role == model.Worker {
			workers += cmp.Or(group.view.Desired, len(group.view.Instances))
		}
		// Auto has kops's own limits for each group.
		rounds := roundsFor(group.Replacements, group.atOnce(inFlight))
		if byKops {
			total += time.Duration(rounds)*timePerRound + time.Duration(group.Replacements)*kopsPauses
		} else {
			inParallel, longestGroup = inParallel+group.Replacements, max(longestGroup, rounds)
		}
	}
	if inParallel > 0 {
		total += time.Duration(max(longestGroup, roundsFor(inParallel, inFlight.Of(workers)))) * (timePerRound + leaving)
	}
	perOther := timePerInstance
	if others > 0 {
		perOther = total / time.Duration(others)
	}
	return steps.Paces(servers, others, timePerServer, perOther)
}

func roundsFor(instances, atOnce int) int { return (instances + atOnce - 1) / atOnce }

// estimate is how long the plan's run should take.
func (p *Plan) estimate(parallel string) time.Duration { return steps.TimeLeft(p.draftRun(parallel)) }

// draftRun has what an estimate needs.
func (p *Plan) draftRun(parallel string) *state.Run {
	run := &state.Run{Progress: state.Progress{Paces: plannedPaces(p.Groups, parallel)}}
	for _, step := range p.Steps {
		run.Steps = append(run.Steps, state.Step{ID: step.ID})
	}
	return run
}
