package roller

import (
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// isAwaited holds for a pod that is given --job-timeout to end by itself. Critical pods are addons, which never end.
func (e *Engine) isAwaited(p *model.Pod) bool {
	asksToStay := (p.DoNotDisrupt || p.NotSafeToEvict) && !p.Critical
	return (asksToStay || p.Controller == model.KindJob) && p.Evictable() && !p.Terminating() && e.Options.JobTimeout.Duration > 0
}

// goesLast holds for a node with such a pod, which thereby gets the whole of the roll to end in.
func (r *roll) goesLast(m *instance) bool {
	if r.index.mayBeAwaited[m.node] == 0 {
		return false
	}
	for _, p := range r.index.podsOn[m.node] {
		if r.isAwaited(p.Pod) {
			return true
		}
	}
	return false
}

// waitsFor reports whether a drain leaves the pod alone for now.
func (r *roll) waitsFor(drain *drain, p *pod) bool {
	if !r.isAwaited(p.Pod) {
		return false
	}
	timeout := r.Options.JobTimeout.Duration
	inTime := time.Since(drain.since) < timeout
	switch {
	case inTime && !p.awaited:
		r.log.Info(fmt.Sprintf("Waiting up to %s for pod %s to end on %s.", timeout, p, p.Node))
	case !inTime && p.awaited:
		r.log.Warn(fmt.Sprintf("Pod %s has not ended within --job-timeout %s, and is evicted.", p, timeout))
	}
	p.awaited, drain.jobTime = inTime, timeout
	return inTime
}
