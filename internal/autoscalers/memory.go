package autoscalers

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// kops's addon manager undoes a pause once for each change of a manifest. Something that does so this often will not stop.
const (
	maxCorrections = 3
	revertWindow   = 2 * time.Minute
)

// Memory is what one process knows about the pause, beyond the journal. The zero value is ready to use.
type Memory struct {
	mu sync.Mutex
	// corrected has the recent times at which each correction was made.
	corrected map[string][]time.Time
	// drift has the number or share of nodes that each pool may replace at once.
	drift map[string]string
	// noClusterAutoscaler saves listing every Deployment at each poll of a roll.
	noClusterAutoscaler bool
}

// AllowDrift lets Karpenter replace a pool's outdated nodes: one alone until a new one has proved to work, then a
// tenth at a time. It takes effect at the next HoldScaleDown.
func (m *Memory) AllowDrift(pool string, proven bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drift == nil {
		m.drift = map[string]string{}
	}
	if proven {
		m.drift[pool] = "10%"
	} else if m.drift[pool] == "" {
		m.drift[pool] = "1"
	}
}

func (m *Memory) driftBudget(pool string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.drift[pool]
}

func (m *Memory) made(fix correction) {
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

func (m *Memory) checkNotReverted(fix correction) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	recent := slices.DeleteFunc(slices.Clone(m.corrected[fix.what]), func(at time.Time) bool { return time.Since(at) > revertWindow })
	if len(recent) < maxCorrections {
		return nil
	}
	err := fault.New(fault.Failed, "%s keeps undoing the pause of %s", cmp.Or(fix.manager.Name, "something"), fix.object)
	if fix.manager.Suspend != "" {
		return err.WithFix("Suspend it for the upgrade: %s", fix.manager.Suspend)
	}
	return err.WithFix("Stop it for the upgrade, or resume with --pause-autoscalers never.")
}
