package roller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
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

// firstWave is what a replacer offers the gates that let its first nodes go ahead of the rest: the canaries and the bake.
type firstWave interface {
	kind() CanaryKind
	// canaries returns nil for a replacer that has none.
	canaries() canaries
	// bakeState says how far the nodes are that a bake is to watch, and beginBake brings them nearer.
	bakeState(bakes Bakes) bakeState
	beginBake(ctx context.Context, r *round)
}

type canaries interface {
	look() proof
	// launch begins those that the last look has found lacking, and passed keeps those that it has found healthy from being asked for again.
	launch(ctx context.Context, r *round)
	passed()
	timeout() time.Duration
}

// proof is what one look at the canaries has found. It is partial if a kind of node cannot be launched at all.
type proof struct {
	nodes, faults []string
	partial       bool
}

func (s *groupReplacer) kind() CanaryKind {
	if len(s.Options.Groups) > 0 {
		return CanaryKind("group/" + s.groups[0].Name)
	}
	return GroupCanaries
}

func (s *groupReplacer) hasFirstWave() bool {
	switch {
	case len(s.groups) == 0:
		return false
	case s.groups[0].Karpenter:
		return false
	}
	return s.groups[0].Role == model.Worker
}

func (s *groupReplacer) canaries() canaries {
	if !s.hasFirstWave() {
		return nil
	}
	return &groupCanaries{groupReplacer: s, proven: map[string]bool{}}
}

// groupCanaries are one new worker for each machine image, which also fixes the architecture, and for each new machine type.
type groupCanaries struct {
	*groupReplacer
	proven          map[string]bool
	looked, lacking [][]*group
}

func (c *groupCanaries) timeout() time.Duration { return c.readyTimeout() }

func (c *groupCanaries) look() (found proof) {
	c.looked, c.lacking = nil, nil
	for _, kind := range byKind(c.groups) {
		switch {
		case c.proven[kind[0].kind]:
		// Groups with nothing to drain need no proof.
		case !slices.ContainsFunc(kind, (*group).hasNodesToDrain):
		case !slices.ContainsFunc(kind, (*group).canGiveCanary):
			found.partial = true
		default:
			c.looked = append(c.looked, kind)
			if node, fault := canaryOf(kind); fault == "" {
				found.nodes = append(found.nodes, node)
			} else {
				found.faults, c.lacking = append(found.faults, fault), append(c.lacking, kind)
			}
		}
	}
	return found
}

func (c *groupCanaries) passed() {
	for _, kind := range c.looked {
		c.proven[kind[0].kind] = true
	}
}

// launch begins one replacement of each kind, whatever else is in flight, unless the kind has one on its way.
func (c *groupCanaries) launch(ctx context.Context, r *round) {
	if c.onlySurged {
		return
	}
	for _, kind := range c.lacking {
		if slices.ContainsFunc(kind, hasCanaryOnItsWay) {
			continue
		}
		groups := slices.DeleteFunc(model.Where(kind, (*group).canGiveCanary), (*group).isShort)
		// A group that may not surge loses a node for its canary, which is not done twice.
		if slices.ContainsFunc(kind, func(g *group) bool { return slices.ContainsFunc(g.running, isNewMember) }) {
			groups = model.Where(groups, func(g *group) bool { return g.Surge > 0 })
		}
		if len(groups) == 0 {
			continue
		}
		g := slices.MinFunc(groups, func(a, b *group) int { return cmp.Compare(exposure(a), exposure(b)) })
		discardWarm(ctx, r, g)
		if g.Surge == 0 {
			c.admission.drainNext(ctx, r, g)
		} else {
			surgeOne(r, g)
		}
	}
}

func isNewMember(m *instance) bool { return !m.outdated && m.countsAsMember() }

// kindOfNew says what a group's canary proves: its image, and its machine types if those are new to it.
func kindOfNew(group model.GroupView) string {
	types := group.Overrides
	if len(types) == 0 {
		types = []string{group.Template.InstanceType}
	}
	known := model.Where(group.Instances, func(i model.Instance) bool { return i.Type != "" })
	if slices.ContainsFunc(known, func(i model.Instance) bool { return !slices.Contains(types, i.Type) }) {
		return group.Template.Image + " " + strings.Join(types, " ")
	}
	return group.Template.Image
}

func byKind(groups []*group) (kinds [][]*group) {
	filed := map[string][]*group{}
	for _, g := range groups {
		filed[g.kind] = append(filed[g.kind], g)
	}
	for _, kind := range slices.Sorted(maps.Keys(filed)) {
		kinds = append(kinds, filed[kind])
	}
	return kinds
}

func (g *group) hasNodesToDrain() bool {
	return slices.ContainsFunc(g.stale, func(m *instance) bool { return !m.isWarm() })
}

func (g *group) canGiveCanary() bool {
	switch {
	case g.cannotGoOn():
		return false
	case !g.RollingUpdate.Replaces():
		return false
	}
	return g.hasNodesToDrain()
}

func hasCanaryOnItsWay(g *group) bool {
	switch {
	case g.cannotGoOn():
		return false
	case g.isDraining():
		return true
	// An instance that an earlier run has detached may have a replacement that is outdated itself.
	case g.capacity().surged > 0 && slices.ContainsFunc(g.running, isNewMember):
		return true
	case slices.ContainsFunc(g.running, hasFailedToStart):
		return false
	case g.wasShortBefore():
		return false
	}
	return g.capacity().arriving
}

func hasFailedToStart(m *instance) bool {
	switch {
	case m.stale:
		return false
	case m.started:
		return false
	}
	return m.node().IsReady() && hasHadTimeToStart(m.node())
}

// canaryOf takes any healthy new node of the kind, such as one from a scale-up. Without one, it says what is lacking.
func canaryOf(kind []*group) (name, fault string) {
	for _, g := range kind {
		for _, m := range model.Where(g.running, isNewMember) {
			// The latest launch is the one that we may be waiting for.
			fault = fmt.Sprintf("%s of %s has no Node", m.ID, g.Name)
			if node := m.node(); node != nil {
				fault = canaryFault(g.fleet.index, node, g.oldFaults)
			}
			if fault == "" {
				return m.nodeName, ""
			}
		}
	}
	return "", cmp.Or(fault, "a new node with the image of "+kind[0].Name+" has not been launched yet")
}

// exposure ranks what a group stands to lose if its canary turns out to be broken.
func exposure(g *group) (rank int) {
	isStateful := func(p *workloads.Pod) bool { return p.Controller == model.KindStatefulSet || len(p.Claims) > 0 }
	for _, risk := range []bool{
		g.LoadBalancers.Any() && g.Desired <= 1,
		g.Surge == 0,
		slices.ContainsFunc(g.stale, func(m *instance) bool { return m.hasPod(isStateful) }),
		g.LoadBalancers.Any(),
		!slices.ContainsFunc(g.stale, goesEarly),
	} {
		rank *= 2
		if risk {
			rank++
		}
	}
	return rank
}
