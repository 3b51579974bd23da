package upgrade

import (
	"cmp"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Rough allowances. They are not measurements, and give way to the run's own pace once it has one.
const (
	timePerServer   = 8 * time.Minute
	timePerInstance = 4 * time.Minute
	// kopsPauses is what kops sleeps for each node by default, which timePerInstance includes.
	kopsPauses = 30 * time.Second
)

// groupCaps say how many of a group's instances can be replaced at once.
type groupCaps struct {
	size, byKops int
	// byRoller is zero for a group that kops rolls even with --parallel.
	byRoller int
}

// capsOf passes over settings that cannot be read, since the checks and the roll report those.
func capsOf(group model.GroupView, attached live.Attachments) groupCaps {
	size := cmp.Or(group.Desired, len(group.Instances))
	surge, _ := group.RollingUpdate.Surge(size)
	unavailable, _ := group.RollingUpdate.Unavailable(size)
	caps := groupCaps{size: size, byKops: max(1, surge+unavailable)}
	if limits, _ := roller.LimitsFor(size, group.RollingUpdate, attached); group.Role == model.Worker && limits.LeftToKops == "" {
		caps.byRoller = limits.Surge + limits.Unavailable
	}
	return caps
}

// plannedPaces takes --parallel as the user gave it, or "".
func plannedPaces(groups []GroupPlan, parallel string) []state.Pace {
	const timePerRound = timePerInstance - kopsPauses
	budget, err := model.ParseParallel(parallel)
	usesRoller := err == nil
	var servers, others, workers, inParallel, longestGroup int
	var total time.Duration
	for _, group := range groups {
		if group.Role.ServesAPI() {
			servers += group.Replacements
			continue
		}
		others += group.Replacements
		if group.Role == model.Worker {
			workers += group.caps.size
		}
		if usesRoller && group.caps.byRoller > 0 {
			inParallel += group.Replacements
			longestGroup = max(longestGroup, roundsFor(group.Replacements, group.caps.byRoller))
		} else {
			total += time.Duration(roundsFor(group.Replacements, group.caps.byKops))*timePerRound + time.Duration(group.Replacements)*kopsPauses
		}
	}
	if inParallel > 0 {
		total += time.Duration(max(longestGroup, roundsFor(inParallel, budget.Of(workers)))) * timePerRound
	}
	perOther := timePerInstance
	if others > 0 {
		perOther = total / time.Duration(others)
	}
	return steps.Paces(servers, others, timePerServer, perOther)
}

func roundsFor(instances, atOnce int) int { return (instances + atOnce - 1) / atOnce }

// estimate is how long the plan's run should take.
func (p *Plan) estimate(parallel string) time.Duration {
	run := &state.Run{Progress: state.Progress{Paces: plannedPaces(p.Groups, parallel)}}
	for _, step := range p.Steps {
		run.Steps = append(run.Steps, state.Step{ID: step.ID})
	}
	return steps.TimeLeft(run)
}
