package roller

import (
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const describeEvery, reportEvery = 3 * time.Second, time.Minute

// reporter is what a roll has told of its progress.
type reporter struct {
	describedAt, reportedAt time.Time
	reported                string
	// counted is how many had been replaced at the last count. While that stands still, the display's own line has it.
	counted int
}

// announce says what the roll is about to do.
func (r *reporter) announce(f *fleet) {
	r.reportedAt = time.Now()
	groups := model.Where(f.groups, (*group).hasWork)
	switch {
	case len(groups) == 0:
		return
	case f.by == byKarpenter:
		return
	case f.ofServers:
		if len(f.groups) == 1 {
			f.log.Warn("This is the only control-plane node: the API is down until its replacement is up. Workloads keep running.")
		}
	case !f.byKops():
		f.log.Info(fmt.Sprintf("Replacing %s in %s, up to %d at once", model.Count(f.total, "instance"), model.Count(len(groups), "group"), f.allowance))
	}
	if f.workersAhead {
		f.log.Info("Some workers are newer than an API server, so kops's validation fails. Between replacements, only the control plane is checked.")
	}
}

func (r *reporter) report(f *fleet, gates *gates, recovery *recovery) {
	if time.Since(r.describedAt) < describeEvery {
		return
	}
	waiting := waitingFor(f, gates.closed, recovery)
	if waiting == "" {
		return
	}
	r.describedAt = time.Now()
	f.Run.Doing(waiting)
	switch {
	case waiting != r.reported && waitsForOneThing(f, gates):
		f.log.Info(waiting)
	case time.Since(r.reportedAt) < reportEvery:
		return
	case f.replaced > r.counted && !waitsForOneThing(f, gates):
		f.log.Info(fmt.Sprintf("Replaced %d of %s. %s", f.replaced, model.Count(f.total, "instance"), waiting))
		r.counted = f.replaced
	case waiting == r.reported:
		return
	default:
		f.log.Info(waiting)
	}
	r.reportedAt, r.reported = time.Now(), waiting
}

// waitsForOneThing is false among many drains, where something else is waited for at every look.
func waitsForOneThing(f *fleet, gates *gates) bool {
	switch f.by {
	case byControlPlane, byKarpenter:
		return true
	}
	return gates.closed != nil
}

func waitingFor(f *fleet, closed *gate, recovery *recovery) string {
	if recovery.isActive() {
		return "Waiting: " + recovery.waitsFor()
	}
	if closed != nil && !f.isDraining() {
		return fmt.Sprintf("Waiting for %s: %s", closed.what, closed.reason)
	}
	var waits []string
	for _, g := range f.groups {
		for _, m := range g.draining {
			if d := m.drain; g.MayHoldEtcd() && d.isConfirming() {
				return fmt.Sprintf("Waiting for the other etcd members before terminating %s: %s", m.ID, d.Describe())
			}
			// The rest are only counted, and describing a drain means sorting its pods.
			if waits = append(waits, m.ID); len(waits) <= model.BriefItems {
				waits[len(waits)-1] = describeDrain(m)
			}
		}
		if g.waitsFor != "" {
			waits = append(waits, g.waitsFor)
		}
	}
	if f.waitsFor != "" {
		waits = append(waits, f.waitsFor)
	}
	if len(waits) == 0 {
		waits = []string{recovery.waitsFor()}
	}
	if waits[0] == "" {
		return ""
	}
	return "Waiting: " + model.Brief(waits)
}

func describeDrain(m *instance) string {
	switch d := m.drain; {
	case d.Drain != nil:
		return fmt.Sprintf("node %s: %s", m, d.Describe())
	case d.hook != nil:
		return "your before-drain hook is running for " + m.String()
	}
	return "your gates are being checked for " + m.String()
}
