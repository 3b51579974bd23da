package roller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const karpenterFix = "`kubectl describe nodeclaims` says why; look for karpenter.sh/do-not-disrupt, a disruption budget, or a pool at its limits."

// karpenterReplacer has Karpenter replace the nodes of its NodePools, which it does because their class has changed. It
// only sets each pool's budget for drift, and sees to it that the workloads have budgets. A pool that is not given one in a round has none.
type karpenterReplacer struct {
	*fleet
	proven map[nodeKind]bool
	// allowed has the budgets of this round, and stoppedAt is since when all have been zero.
	allowed   map[string]autoscalers.Drift
	stoppedAt time.Time
	// leftAlone has the pools with a node that must not be drained.
	leftAlone map[string]bool
	// remaining counts the outdated nodes, and has not fallen since progressAt.
	remaining           int
	progressAt, begunAt time.Time
}

// nodeKind is what one canary of Karpenter's stands for.
type nodeKind struct{ pool, architecture string }

func kindOf(node *model.Node) nodeKind { return nodeKind{node.NodePool, node.Traits.Architecture} }

func newKarpenterReplacer(f *fleet) *karpenterReplacer {
	return &karpenterReplacer{fleet: f, proven: map[nodeKind]bool{}, allowed: map[string]autoscalers.Drift{}, leftAlone: map[string]bool{}}
}

func (s *karpenterReplacer) isBusy() bool     { return false }
func (s *karpenterReplacer) inTurn() []*group { return nil }
func (s *karpenterReplacer) hasMore() bool    { return len(s.outdated()) > 0 }
func (s *karpenterReplacer) isDone() bool     { return !s.hasMore() }

func (s *karpenterReplacer) nodes(selects func(*model.Node) bool) (nodes []*model.Node) {
	for _, name := range slices.Sorted(maps.Keys(s.index.Nodes)) {
		if node := s.index.Nodes[name]; !s.leftAlone[node.NodePool] {
			nodes = append(nodes, node)
		}
	}
	return model.Where(nodes, selects)
}

func (s *karpenterReplacer) outdated() []*model.Node { return s.nodes(s.isOld) }

// follow leaves a pool alone if Karpenter, which chooses its own nodes, could destroy what cannot be made again.
func (s *karpenterReplacer) follow() error {
	for _, node := range s.outdated() {
		if s.leftAlone[node.NodePool] {
			continue
		}
		obstacle := drain.Harm(node, s.index, s.Consent)
		if obstacle == nil {
			continue
		}
		reason := fmt.Sprintf("the drift of %s has stopped: %s", node.NodePool, obstacle.Reason)
		if obstacle.Passes {
			s.leaveUnfinished(reason, obstacle.Fix, 0)
		} else {
			s.noteSetAside(len(byPool(s.outdated())[node.NodePool]), 0, reason, obstacle.Fix)
		}
		s.leftAlone[node.NodePool] = true
	}
	return nil
}

// publish is called at the end of each round, so that whatever has kept a budget from being given also stops the drift.
func (s *karpenterReplacer) publish() {
	isStopped := true
	for pool, budget := range s.allowed {
		s.Run.AllowDrift(pool, budget)
		if budget != autoscalers.NoNodes {
			isStopped = false
		}
		s.allowed[pool] = autoscalers.NoNodes
	}
	if !isStopped {
		s.stoppedAt = time.Time{}
		return
	}
	s.stoppedAt = cmp.Or(s.stoppedAt, time.Now())
}

func (s *karpenterReplacer) underWay() string {
	// A budget reaches its pool within seconds, and Karpenter may begin one more node meanwhile.
	if s.stoppedAt.IsZero() || time.Since(s.stoppedAt) < 3*drain.RetryAfter {
		return "Karpenter is being stopped"
	}
	if going := model.Where(s.outdated(), s.isLeaving); len(going) > 0 {
		return "Karpenter is draining " + going[0].Name
	}
	return ""
}

func (s *karpenterReplacer) begin(_ context.Context, now *round) {
	found, outdated := s.allow(now, autoscalers.TenthOfNodes), s.outdated()
	// The deadline is for each node, and does not count the time for which a gate was closed.
	if len(outdated) != s.remaining || time.Since(s.begunAt) > askGatesEvery {
		s.remaining, s.progressAt = len(outdated), time.Now()
	}
	s.begunAt, s.waitsFor = time.Now(), ""
	if len(outdated) == 0 {
		return
	}
	toGo := fmt.Sprintf("%s to go, such as %s of %s", model.Count(len(outdated), "node"), outdated[0].Name, outdated[0].NodePool)
	reason := model.Brief(slices.Concat(found.faults, []string{toGo}, s.heldOn(outdated[0])))
	s.waitsFor = "Karpenter is replacing its nodes: " + reason
	if time.Since(s.progressAt) > s.timeout() {
		s.fail(gaveUp("Karpenter to replace its nodes", s.timeout(), reason).WithFix(karpenterFix))
	}
}

// heldOn names the workloads that cannot spare their replica on a node.
func (s *karpenterReplacer) heldOn(node *model.Node) (reasons []string) {
	for _, p := range s.index.PodsOn(node) {
		if guard := s.index.GuardOf(p); guard != nil && p.Workload != nil && guard.Room() <= 0 {
			reasons = append(reasons, p.Workload.Owner.String()+" cannot spare a replica")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reasons)))
}

func byPool(nodes []*model.Node) map[string][]*model.Node {
	pools := map[string][]*model.Node{}
	for _, node := range nodes {
		pools[node.NodePool] = append(pools[node.NodePool], node)
	}
	return pools
}

// allow gives each pool that has outdated nodes its budget, once their workloads have theirs.
func (s *karpenterReplacer) allow(now *round, whenProven autoscalers.Drift) proof {
	found, budgets := s.judgePools(whenProven)
	if lent := s.index.BudgetsToLend(s.outdated(), slices.Contains(s.Options.SkipChecks, eviction.KarpenterCheck)); len(lent) > 0 {
		now.last = func(ctx context.Context) error { return s.Run.LendBudgets(ctx, lent) }
		return found
	}
	maps.Copy(s.allowed, budgets)
	return found
}

func (s *karpenterReplacer) judgePools(whenProven autoscalers.Drift) (found proof, budgets map[string]autoscalers.Drift) {
	old, fresh := byPool(s.outdated()), byPool(s.nodes(s.isNew))
	budgets = map[string]autoscalers.Drift{}
	isUnproven := func(node *model.Node) bool { return !s.proven[kindOf(node)] }
	for _, pool := range slices.Sorted(maps.Keys(old)) {
		canaries, faults := s.prove(fresh[pool], old[pool])
		budget := whenProven
		switch {
		case len(fresh[pool]) == 0:
			budget, faults = autoscalers.OneNode, []string{"Karpenter has launched no new node in " + pool}
		case len(faults) > 0:
			budget = autoscalers.NoNodes
		case budget == autoscalers.NoNodes:
		// We cannot choose what Karpenter launches, so an architecture that has no new node keeps its pool to one at a time.
		case slices.ContainsFunc(old[pool], isUnproven):
			budget = autoscalers.OneNode
		}
		budgets[pool] = budget
		found.nodes, found.faults = append(found.nodes, canaries...), append(found.faults, faults...)
	}
	return found, budgets
}

// prove looks for a healthy new node of each kind that has had none. The old nodes show what was broken already.
func (s *karpenterReplacer) prove(fresh, old []*model.Node) (canaries, faults []string) {
	unhealthy, excused := map[nodeKind]string{}, map[nodeKind]oldFaults{}
	for _, node := range fresh {
		kind := kindOf(node)
		if s.proven[kind] {
			continue
		}
		if _, known := excused[kind]; !known {
			excused[kind] = faultsSharedBy(s.index, model.Where(old, func(other *model.Node) bool { return kindOf(other) == kind }))
		}
		unhealthy[kind] = canaryFault(s.index, node, excused[kind])
		if unhealthy[kind] == "" {
			delete(unhealthy, kind)
			s.proven[kind], canaries = true, append(canaries, node.Name)
		}
	}
	return canaries, slices.Sorted(maps.Values(unhealthy))
}

func (*karpenterReplacer) kind() CanaryKind                  { return KarpenterCanaries }
func (s *karpenterReplacer) canaries() canaries              { return s }
func (*karpenterReplacer) bakeState(Bakes) bakeState         { return waveDone }
func (*karpenterReplacer) beginBake(context.Context, *round) {}

func (s *karpenterReplacer) timeout() time.Duration               { return s.readyTimeout() + s.drainTimeout() }
func (s *karpenterReplacer) launch(_ context.Context, now *round) { s.allow(now, autoscalers.NoNodes) }
func (*karpenterReplacer) passed()                                {}

func (s *karpenterReplacer) look() proof {
	// Until the soak and the hook are over, no canary stays proven.
	clear(s.proven)
	found, _ := s.judgePools(autoscalers.NoNodes)
	return found
}
