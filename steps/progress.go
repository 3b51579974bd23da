package steps

import (
	"time"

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
