package roller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// CanaryKind tells the canaries of the Auto Scaling groups from those of Karpenter's pools.
type CanaryKind string

// Each is proved once a hop. Groups that take turns have a kind each.
const (
	GroupCanaries     CanaryKind = ""
	KarpenterCanaries CanaryKind = "karpenter"
	// controlPlaneKind has a bake, and no canary.
	controlPlaneKind CanaryKind = "control-plane"
)

// proof is what one look at the canaries has found. It is partial if a kind of node cannot be launched at all.
type proof struct {
	nodes, faults []string
	partial       bool
}

// soakGate opens once look has found healthy canaries for the whole of --soak, and the user's hook has passed them.
func (r *roll) soakGate(kind CanaryKind, timeout time.Duration, look func() proof, passed func()) *gate {
	var health streak
	soak, done := r.Options.Soak.Duration, r.Run.CanariesPassed(kind)
	g := &gate{what: "the canaries", timeout: timeout + soak, watchesAWS: true}
	g.ask = func(ctx context.Context) (string, error) {
		if done {
			return "", nil
		}
		found := look()
		healthyFor := health.lasts(len(found.faults) == 0 && len(found.nodes) > 0)
		switch {
		case len(found.faults) > 0:
			return model.Brief(found.faults), nil
		case len(found.nodes) > 0 && healthyFor < soak:
			return fmt.Sprintf("they are healthy, and must stay so for %s", soak), nil
		case len(found.nodes) == 0 && found.partial:
			return "", nil
		}
		if err := r.Run.PassCanaries(ctx, kind, found.nodes, !found.partial); err != nil {
			return "", err
		}
		done, health, g.closedSince = !found.partial, streak{}, time.Time{}
		passed()
		// The hook may have taken hours, so nothing begins before another look at the cluster.
		return "they have passed", nil
	}
	return g
}

// canaryGate makes the first wave one new worker for each machine image, which also fixes the architecture.
func (r *roll) canaryGate() *gate {
	proven := map[string]bool{}
	var looked, lacking [][]*group
	look := func() (found proof) {
		looked, lacking = nil, nil
		for _, kind := range r.groupsByImage() {
			switch {
			// Groups with nothing to drain need no proof.
			case proven[kind[0].Template.Image] || !slices.ContainsFunc(kind, (*group).hasNodesToDrain):
			case !slices.ContainsFunc(kind, (*group).canGiveCanary):
				found.partial = true
			default:
				looked = append(looked, kind)
				if node, fault := r.canaryOf(kind); fault == "" {
					found.nodes = append(found.nodes, node)
				} else {
					found.faults, lacking = append(found.faults, fault), append(lacking, kind)
				}
			}
		}
		return found
	}
	g := r.soakGate(r.canaryKind(), r.readyTimeout(), look, func() {
		for _, kind := range looked {
			proven[kind[0].Template.Image] = true
		}
	})
	g.meanwhile = func(d *decision) {
		for _, kind := range lacking {
			d.launchCanary(kind)
		}
	}
	return g
}

func (r *roll) canaryKind() CanaryKind {
	if len(r.Options.Groups) > 0 {
		return CanaryKind("group/" + r.groups[0].Name)
	}
	return GroupCanaries
}

func (r *roll) groupsByImage() (kinds [][]*group) {
	byImage := map[string][]*group{}
	for _, g := range r.groups {
		byImage[g.Template.Image] = append(byImage[g.Template.Image], g)
	}
	for _, image := range slices.Sorted(maps.Keys(byImage)) {
		kinds = append(kinds, byImage[image])
	}
	return kinds
}

func (g *group) hasNodesToDrain() bool {
	return slices.ContainsFunc(g.stale, func(m *instance) bool { return m.State != model.Warmed })
}

func (g *group) canGiveCanary() bool {
	return g.hasNodesToDrain() && g.RollingUpdate.Replaces() && !g.isSetAside && !g.cannotLaunch()
}

// canaryOf takes any healthy new node of the kind, such as one from a scale-up. Without one, it says what is lacking.
func (r *roll) canaryOf(kind []*group) (name, fault string) {
	for _, g := range kind {
		for _, m := range g.running {
			if m.outdated || m.detached || !m.IsMember() {
				continue
			}
			// The latest launch is the one that we may be waiting for.
			fault = fmt.Sprintf("%s of %s has no Node", m.ID, g.Name)
			if node := r.nodeOf(m); node != nil {
				fault = r.canaryFault(node, g.oldFaults)
			}
			if fault == "" {
				return m.node, ""
			}
		}
	}
	return "", cmp.Or(fault, "a new node with the image of "+kind[0].Name+" has not been launched yet")
}

func (r *roll) canaryFault(node *model.Node, excused oldFaults) string {
	if !node.Ready {
		return "node " + node.Name + " is not Ready"
	}
	return r.startupFault(node, excused)
}

// launchCanary begins one replacement, whatever else is in flight, unless the kind has one on its way.
func (d *decision) launchCanary(kind []*group) {
	hasNew := false
	for _, g := range kind {
		c := d.capacity(g)
		if !g.isSetAside && !g.cannotLaunch() && (c.detached > 0 || g.isDraining() || c.arriving && (g.active || g.shortSince.IsZero())) {
			return
		}
		hasNew = hasNew || slices.ContainsFunc(g.running, func(m *instance) bool { return !m.outdated && m.IsMember() })
	}
	// A group that may not surge loses a node for its canary, which is not done twice.
	groups := model.Where(kind, func(g *group) bool { return g.canGiveCanary() && g.shortSince.IsZero() && (g.Surge > 0 || !hasNew) })
	if len(groups) == 0 || d.onlyDetached {
		return
	}
	g := slices.MinFunc(groups, func(a, b *group) int { return cmp.Compare(d.exposure(a), d.exposure(b)) })
	d.discardWarm(g)
	if g.Surge == 0 {
		d.drainNext(g)
	} else if detachable := g.detachable(); len(detachable) > 0 {
		d.detach = append(d.detach, detachable[d.pick(g, detachable, demand{})])
	}
}

// exposure ranks what a group stands to lose if its canary turns out to be broken.
func (r *roll) exposure(g *group) (rank int) {
	hasState := slices.ContainsFunc(g.stale, func(m *instance) bool { return r.index.hasState(r.nodeOf(m)) })
	for _, risk := range []bool{
		// Detaching an instance takes it out of its load balancers at once.
		g.LoadBalancers.Any() && g.Desired <= 1,
		g.Surge == 0,
		hasState,
		g.LoadBalancers.Any(),
		!slices.ContainsFunc(g.stale, func(m *instance) bool { return !r.goesLast(m) }),
	} {
		rank *= 2
		if risk {
			rank++
		}
	}
	return rank
}
