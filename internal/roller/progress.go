package roller

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const describeEvery, reportEvery = 3 * time.Second, time.Minute

func (r *roll) report() {
	if time.Since(r.describedAt) < describeEvery {
		return
	}
	r.describedAt = time.Now()
	var waits []string
	for _, g := range r.groups {
		for _, m := range g.draining {
			// The rest are only counted, and describing a drain means sorting its pods.
			if waits = append(waits, m.ID); len(waits) <= model.BriefItems {
				waits[len(waits)-1] = r.drainFault(g, m)
			}
		}
		if g.waitsFor != "" {
			waits = append(waits, g.waitsFor)
		}
	}
	if len(waits) == 0 {
		return
	}
	waiting := "Waiting: " + model.Brief(waits)
	if r.Doing(waiting); time.Since(r.reportedAt) >= reportEvery {
		r.reportedAt = time.Now()
		r.Log.Info(fmt.Sprintf("Replaced %d of %s. %s", r.replaced, model.Count(r.total, "worker"), waiting))
	}
}

// drainFault says what a drain is waiting for.
func (r *roll) drainFault(g *group, m *machine) string {
	node := r.index.byInstance[m.ID]
	switch {
	case m.drain.stage == deregistering && (len(g.TargetGroups) > 0 || g.ClassicBalancers):
		return m.ID + " is still leaving its load balancers"
	case m.drain.stage != evicting || node == nil:
		return m.ID + " is being taken out of service"
	}
	var held, slow []string
	for _, p := range slices.SortedFunc(maps.Values(r.index.podsOn[node.Name]), byName) {
		switch guard := r.index.heldBy(p); {
		case p.Pinned():
		case p.evicted || p.Terminating:
			slow = append(slow, fmt.Sprintf("%s (terminating)", p.Name))
		case guard != nil:
			held = append(held, fmt.Sprintf("%s (%s)", p.Name, guard.explain()))
		case p.refusal != nil:
			held = append(held, fmt.Sprintf("%s (%v)", p.Name, p.refusal))
		default:
			slow = append(slow, p.String())
		}
	}
	if len(held)+len(slow) == 0 {
		for _, name := range m.drain.left {
			slow = append(slow, name.String())
		}
	}
	return fmt.Sprintf("node %s still runs %s", node.Name, model.Brief(slices.Concat(held, slow)))
}
