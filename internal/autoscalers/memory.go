package autoscalers

import (
	"cmp"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// kops's addon manager applies a changed manifest again until it has seen it healthy, which takes it a few tries,
// and each control-plane node runs one, once a minute. Something that undoes a pause more often than that will not stop.
const (
	minCorrections, correctionsPerServer = 6, 3
	revertWindow                         = 2 * time.Minute
)

// Memory is what one process knows about the pause, beyond the journal. The zero value is ready to use.
type Memory struct {
	mu sync.Mutex
	// corrected has the recent times at which each correction was made.
	corrected map[string][]time.Time
	// drift is by pool.
	drift map[string]Drift
	// noClusterAutoscaler saves listing every Deployment at each poll of a roll.
	noClusterAutoscaler bool
}

// Drift is how many of a pool's outdated nodes Karpenter may replace at once, as a budget spells it.
type Drift string

// The budgets that a run uses.
const (
	NoNodes      Drift = "0"
	OneNode      Drift = "1"
	TenthOfNodes Drift = "10%"
)

// AllowDrift takes effect at the next HoldScaleDown.
func (m *Memory) AllowDrift(pool string, nodes Drift) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drift == nil {
		m.drift = map[string]Drift{}
	}
	m.drift[pool] = nodes
}

func (m *Memory) driftBudget(pool string) Drift {
	m.mu.Lock()
	defer m.mu.Unlock()
	return cmp.Or(m.drift[pool], NoNodes)
}

func (m *Memory) recordCorrection(fix correction) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.corrected == nil {
		m.corrected = map[string][]time.Time{}
	}
	m.corrected[fix.what] = append(m.corrected[fix.what], time.Now())
}

func (m *Memory) forgetCorrections() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.corrected, m.drift = nil, nil
}

func (m *Memory) checkNotReverted(fix correction, maxCorrections int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	recent := model.Where(m.corrected[fix.what], func(at time.Time) bool { return time.Since(at) <= revertWindow })
	if len(recent) < maxCorrections {
		return nil
	}
	err := fault.New(fault.Failed, "%s keeps undoing the pause of %s", cmp.Or(fix.manager.Name, "something"), fix.object)
	if fix.manager.Suspend != "" {
		return err.WithFix("Suspend it for the run: %s", fix.manager.Suspend)
	}
	return err.WithFix("Stop it for the run, or resume with --pause-autoscalers never.")
}
