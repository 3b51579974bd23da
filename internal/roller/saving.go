package roller

import (
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// kopsPauses is what kops sleeps for each node with its defaults: after the drain, after the termination, and
	// between two validations.
	kopsPauses = 30 * time.Second
	// worthMentioning is the least saving for which a plan suggests the flag.
	worthMentioning = 20 * time.Minute
)

// Saving compares kops's default roll of the workers with a parallel one.
type Saving struct {
	Serial, Parallel time.Duration
}

// EstimateSaving takes the size of each worker group, and the time that one node needs to boot and to drain.
func EstimateSaving(groupSizes []int, parallel model.Parallel, bootAndDrain time.Duration) Saving {
	workers := 0
	for _, size := range groupSizes {
		workers += size
	}
	budget := parallel.Of(workers)
	return Saving{
		Serial:   time.Duration(workers) * (bootAndDrain + kopsPauses),
		Parallel: time.Duration((workers+budget-1)/budget) * bootAndDrain,
	}
}

// Worthwhile reports whether the parallel roll at least halves a long wait.
func (s Saving) Worthwhile() bool {
	return s.Serial-s.Parallel >= worthMentioning && s.Serial >= 2*s.Parallel
}
