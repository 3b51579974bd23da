package steps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// undrifted returns the NodePools' nodes that are behind. From 1.34 kops calls them all up to date, so the kubelet decides.
func (h hop) undrifted(nodes []model.Node) []model.Node {
	return model.Where(nodes, func(node model.Node) bool { return node.NodePool != "" && node.Kubelet != h.Version })
}

// awaitDrift has Karpenter replace those nodes, which it does because their class has changed.
func (h hop) awaitDrift(ctx context.Context, s *orchestrator.Session) error {
	nodes, err := h.Kube.Nodes(ctx)
	if err != nil || len(h.undrifted(nodes)) == 0 {
		return err
	}
	d := drift{hop: h, proven: map[nodeKind]bool{}}
	patience := h.timeout() + h.Options.DrainTimeout.Duration
	err = h.awaitCanaries(ctx, s, h.id()+"/karpenter", patience, func(ctx context.Context) ([]string, string, error) {
		// Until the soak and the hook are over, no canary stays proven.
		clear(d.proven)
		seen, err := d.look(ctx, s, autoscalers.NoNodes)
		return seen.canaries, model.Brief(seen.faults), err
	})
	// The deadline is for each node, not for all of them.
	for remaining := -1; remaining != 0 && err == nil; {
		before := remaining
		err = s.Wait(ctx, "Karpenter to replace its nodes", patience, func(ctx context.Context) (string, error) {
			seen, err := d.look(ctx, s, autoscalers.TenthOfNodes)
			if err != nil {
				return "", err
			}
			if remaining = len(seen.behind); remaining == 0 || remaining < before || before < 0 {
				return "", nil
			}
			toGo := fmt.Sprintf("%s to go, such as %s of %s", model.Count(remaining, "node"), seen.behind[0].Name, seen.behind[0].NodePool)
			return model.Brief(append(seen.faults, toGo)), nil
		})
	}
	if _, timedOut := errors.AsType[*orchestrator.TimeoutError](err); timedOut {
		return fault.New(fault.Failed, "%w", err).
			WithFix("`kubectl describe nodeclaims` says why; look for karpenter.sh/do-not-disrupt, a disruption budget, or a pool at its limits.")
	}
	return err
}

// nodeKind is what one canary of Karpenter's stands for.
type nodeKind struct{ pool, architecture string }

func kindOf(node model.Node) nodeKind { return nodeKind{node.NodePool, node.Architecture} }

type drift struct {
	hop
	proven map[nodeKind]bool
}

type driftLook struct {
	behind           []model.Node
	canaries, faults []string
}

// look sets the budget of each pool that has nodes behind.
func (d drift) look(ctx context.Context, s *orchestrator.Session, whenProven autoscalers.Drift) (seen driftLook, err error) {
	view, err := d.observe(ctx, d.Cluster.KarpenterGroups())
	if err != nil {
		return seen, err
	}
	if _, err := d.replaceStranded(ctx, s, view); err != nil {
		return seen, err
	}
	seen.behind = d.undrifted(view.Nodes)
	behind := map[string][]model.Node{}
	for _, node := range seen.behind {
		behind[node.NodePool] = append(behind[node.NodePool], node)
	}
	for _, pool := range slices.Sorted(maps.Keys(behind)) {
		fresh := model.Where(view.Nodes, func(node model.Node) bool { return node.NodePool == pool && node.Kubelet == d.Version })
		canaries, faults, err := d.prove(ctx, fresh, behind[pool])
		if err != nil {
			return seen, err
		}
		budget := whenProven
		switch {
		case len(fresh) == 0:
			budget, faults = autoscalers.OneNode, []string{"Karpenter has launched no new node in " + pool}
		case len(faults) > 0:
			budget = autoscalers.NoNodes
		// We cannot choose what Karpenter launches, so an architecture that has no new node keeps its pool to one at a time.
		case budget != autoscalers.NoNodes && slices.ContainsFunc(behind[pool], func(node model.Node) bool { return !d.proven[kindOf(node)] }):
			budget = autoscalers.OneNode
		}
		d.autoscalers.AllowDrift(pool, budget)
		seen.canaries, seen.faults = append(seen.canaries, canaries...), append(seen.faults, faults...)
	}
	return seen, nil
}

// prove looks for a healthy new node of each kind that has had none. The old nodes show what was broken already.
func (d drift) prove(ctx context.Context, fresh, old []model.Node) (canaries, faults []string, err error) {
	witnesses, unwell := map[nodeKind]string{}, map[nodeKind]string{}
	for _, node := range old {
		witnesses[kindOf(node)] = node.Name
	}
	for _, node := range fresh {
		kind := kindOf(node)
		if d.proven[kind] {
			continue
		}
		if unwell[kind], err = d.canaryFault(ctx, node, witnesses[kind]); err != nil {
			return nil, nil, err
		}
		if unwell[kind] == "" {
			delete(unwell, kind)
			d.proven[kind], canaries = true, append(canaries, node.Name)
		}
	}
	return canaries, slices.Sorted(maps.Values(unwell)), nil
}
