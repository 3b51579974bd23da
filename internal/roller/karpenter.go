package roller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// paceKarpenter has Karpenter replace the nodes of its NodePools, which it does because their class has changed.
// The engine only sets each pool's budget for drift.
func (e *Engine) paceKarpenter(ctx context.Context) error {
	r, err := e.newRoll(ctx, e.Cluster.KarpenterGroups(), model.View.Stale, 0)
	if err != nil {
		return err
	}
	for _, g := range r.groups {
		g.strategy = byKarpenter
	}
	d, timeout := drift{roll: r, proven: map[nodeKind]bool{}}, e.readyTimeout()+e.Options.DrainTimeout.Duration
	r.drift = &d
	canaries := r.soakGate(KarpenterCanaries, timeout, func() proof {
		// Until the soak and the hook are over, no canary stays proven.
		clear(d.proven)
		found, _ := d.setBudgets(autoscalers.NoNodes)
		return found
	}, func() {})

	rest, remaining := &gate{what: "Karpenter to replace its nodes", timeout: timeout}, 0
	rest.ask = func(context.Context) (string, error) {
		found, outdated := d.setBudgets(autoscalers.TenthOfNodes)
		// The deadline is for each node, not for all of them.
		if len(outdated) < remaining {
			rest.closedSince = time.Time{}
		}
		remaining = len(outdated)
		if remaining == 0 {
			return "", nil
		}
		toGo := fmt.Sprintf("%s to go, such as %s of %s", model.Count(remaining, "node"), outdated[0].Name, outdated[0].NodePool)
		return model.Brief(append(found.faults, toGo)), nil
	}
	const fix = "`kubectl describe nodeclaims` says why; look for karpenter.sh/do-not-disrupt, a disruption budget, or a pool at its limits."
	canaries.fix, rest.fix = fix, fix
	r.gates = []*gate{r.pauseGate(), r.otherWritersGate(), r.userGate(), canaries, r.bakeGate(KarpenterCanaries), rest}
	r.endsWithOpenGates = true
	return r.run(ctx)
}

// nodeKind is what one canary of Karpenter's stands for.
type nodeKind struct{ pool, architecture string }

func kindOf(node *model.Node) nodeKind { return nodeKind{node.NodePool, node.Traits.Architecture} }

type drift struct {
	*roll
	proven map[nodeKind]bool
}

// nodes lists those of the pools that have their new kubelet, or those that do not.
func (d drift) nodes(fresh bool) (nodes []*model.Node) {
	wanted := d.Cluster.KarpenterGoal().VersionIn(d.Version)
	for _, name := range slices.Sorted(maps.Keys(d.index.nodes)) {
		if node := d.index.nodes[name]; node.NodePool != "" && (node.Kubelet == wanted) == fresh {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (d drift) outdated() []*model.Node { return d.nodes(false) }

// stop lets Karpenter begin no other node.
func (d drift) stop() {
	for pool := range byPool(d.outdated()) {
		d.Run.AllowDrift(pool, autoscalers.NoNodes)
	}
}

func byPool(nodes []*model.Node) map[string][]*model.Node {
	pools := map[string][]*model.Node{}
	for _, node := range nodes {
		pools[node.NodePool] = append(pools[node.NodePool], node)
	}
	return pools
}

// setBudgets serves each pool that has outdated nodes, and returns those.
func (d drift) setBudgets(whenProven autoscalers.Drift) (found proof, outdated []*model.Node) {
	outdated = d.outdated()
	old, fresh := byPool(outdated), byPool(d.nodes(true))
	for _, pool := range slices.Sorted(maps.Keys(old)) {
		canaries, faults := d.prove(fresh[pool], old[pool])
		poolBudget := whenProven
		switch {
		case len(fresh[pool]) == 0:
			poolBudget, faults = autoscalers.OneNode, []string{"Karpenter has launched no new node in " + pool}
		case len(faults) > 0:
			poolBudget = autoscalers.NoNodes
		// We cannot choose what Karpenter launches, so an architecture that has no new node keeps its pool to one at a time.
		case poolBudget != autoscalers.NoNodes && slices.ContainsFunc(old[pool], func(node *model.Node) bool { return !d.proven[kindOf(node)] }):
			poolBudget = autoscalers.OneNode
		}
		d.Run.AllowDrift(pool, poolBudget)
		found.nodes, found.faults = append(found.nodes, canaries...), append(found.faults, faults...)
	}
	return found, outdated
}

// prove looks for a healthy new node of each kind that has had none. The old nodes show what was broken already.
func (d drift) prove(fresh, old []*model.Node) (canaries, faults []string) {
	unhealthy, excused := map[nodeKind]string{}, map[nodeKind]oldFaults{}
	for _, node := range fresh {
		kind := kindOf(node)
		if d.proven[kind] {
			continue
		}
		if _, known := excused[kind]; !known {
			excused[kind] = d.index.faultsSharedBy(model.Where(old, func(other *model.Node) bool { return kindOf(other) == kind }))
		}
		unhealthy[kind] = d.canaryFault(node, excused[kind])
		if unhealthy[kind] == "" {
			delete(unhealthy, kind)
			d.proven[kind], canaries = true, append(canaries, node.Name)
		}
	}
	return canaries, slices.Sorted(maps.Values(unhealthy))
}
