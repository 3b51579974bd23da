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
			rest.shutSince = time.Time{}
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
	r.gates, r.endsWithOpenGates = []*gate{r.otherWritersGate(), canaries, rest}, true
	return r.run(ctx)
}

// nodeKind is what one canary of Karpenter's stands for.
type nodeKind struct{ pool, architecture string }

func kindOf(node *model.Node) nodeKind { return nodeKind{node.NodePool, node.Traits.Architecture} }

type drift struct {
	*roll
	proven map[nodeKind]bool
}

// setBudgets serves each pool that has outdated nodes, and returns those.
func (d drift) setBudgets(whenProven autoscalers.Drift) (found proof, outdated []*model.Node) {
	old, fresh := map[string][]*model.Node{}, map[string][]*model.Node{}
	for _, name := range slices.Sorted(maps.Keys(d.index.nodes)) {
		switch node := d.index.nodes[name]; {
		case node.NodePool == "":
		case node.Kubelet == d.Cluster.KarpenterGoal().VersionIn(d.Version):
			fresh[node.NodePool] = append(fresh[node.NodePool], node)
		default:
			old[node.NodePool], outdated = append(old[node.NodePool], node), append(outdated, node)
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(old)) {
		canaries, faults := d.prove(fresh[pool], old[pool])
		budget := whenProven
		switch {
		case len(fresh[pool]) == 0:
			budget, faults = autoscalers.OneNode, []string{"Karpenter has launched no new node in " + pool}
		case len(faults) > 0:
			budget = autoscalers.NoNodes
		// We cannot choose what Karpenter launches, so an architecture that has no new node keeps its pool to one at a time.
		case budget != autoscalers.NoNodes && slices.ContainsFunc(old[pool], func(node *model.Node) bool { return !d.proven[kindOf(node)] }):
			budget = autoscalers.OneNode
		}
		d.Run.AllowDrift(pool, budget)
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
