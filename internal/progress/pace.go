package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Rough allowances for one node. They are not measurements, and give way to the run's own.
var (
	ServerAllowance = roller.Pace{Boot: 6 * time.Minute, Drain: 2 * time.Minute}
	WorkerAllowance = roller.Pace{Boot: 2 * time.Minute, Drain: 2 * time.Minute}
)

func addTime(progress *state.Progress, event roller.Event) {
	const kept = 8
	times := &progress.WorkerTimes
	if event.OfServer {
		times = &progress.ServerTimes
	}
	list := &times.Drains
	if event.Kind == roller.Booted {
		list = &times.Boots
	}
	*list = append(*list, state.Duration{Duration: event.Took.Round(time.Second)})
	*list = (*list)[max(0, len(*list)-kept):]
}

// PaceOf is how long one more node is expected to take.
func PaceOf(progress state.Progress, ofServer bool) roller.Pace {
	times, allowance := progress.WorkerTimes, WorkerAllowance
	if ofServer {
		times, allowance = progress.ServerTimes, ServerAllowance
	}
	return roller.Pace{Boot: upperQuartile(times.Boots, allowance.Boot), Drain: upperQuartile(times.Drains, allowance.Drain)}
}

// upperQuartile errs on the slow side, yet one slow node among many does not close every later window.
func upperQuartile(times []state.Duration, allowance time.Duration) time.Duration {
	if len(times) == 0 {
		return allowance
	}
	sorted := slices.SortedFunc(slices.Values(times), func(a, b state.Duration) int { return cmp.Compare(a.Duration, b.Duration) })
	return sorted[len(sorted)*3/4].Duration
}
