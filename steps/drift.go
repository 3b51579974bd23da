package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// undrifted returns the NodePools' nodes that are behind. From 1.34 kops calls them all up to date, so the kubelet decides.
func (h hop) undrifted(nodes []model.Node) []model.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node model.Node) bool { return node.NodePool == "" || node.Kubelet == h.Version })
}

// awaitDrift has Karpenter replace those nodes, which it does because their class has changed.
// The deadline is for each node, not for all of them.
func (h hop) awaitDrift(ctx context.Context, s *orchestrator.Session) error {
	for remaining := -1; remaining != 0; {
		before := remaining
		err := s.Wait(ctx, "Karpenter to replace its nodes", h.timeout()+h.Options.DrainTimeout.Duration, func(ctx context.Context) (string, error) {
			behind, err := h.encourageDrift(ctx, s)
			if err != nil {
				return "", err
			}
			if remaining = len(behind); remaining == 0 || remaining < before || before < 0 {
				return "", nil
			}
			return fmt.Sprintf("%s to go, such as %s of %s", model.Count(remaining, "node"), behind[0].Name, behind[0].NodePool), nil
		})
		if _, timedOut := errors.AsType[*orchestrator.TimeoutError](err); timedOut {
			return fault.New(fault.Failed, "%w", err).
				WithFix("`kubectl describe nodeclaims` says why; look for karpenter.sh/do-not-disrupt, a disruption budget, or a pool at its limits.")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// encourageDrift opens the budget of each pool that has nodes behind, and returns those nodes.
func (h hop) encourageDrift(ctx context.Context, s *orchestrator.Session) ([]model.Node, error) {
	view, err := h.observe(ctx, h.Cluster.KarpenterGroups())
	if err != nil {
		return nil, err
	}
	if _, err := h.replaceStranded(ctx, s, view); err != nil {
		return nil, err
	}
	proven := map[string]bool{}
	for _, node := range view.Nodes {
		proven[node.NodePool] = proven[node.NodePool] || node.Ready && node.Kubelet == h.Version
	}
	behind := h.undrifted(view.Nodes)
	for _, node := range behind {
		h.autoscalers.AllowDrift(node.NodePool, proven[node.NodePool])
	}
	return behind, nil
}
