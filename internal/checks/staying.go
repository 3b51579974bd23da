package checks

import (
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// stayingNodes has the names of those that the run will not drain. What cannot be looked up spares none.
func stayingNodes(facts Facts) map[string]bool {
	view, _ := facts.View()
	staying := view.LeftOutNodes()
	if !facts.KeepsVersion {
		return staying
	}
	changes, err := facts.Changes(facts.lastHop())
	// An addon may mark every node for replacement.
	marksNodes := slices.ContainsFunc(changes, func(c model.Change) bool {
		return !facts.OnlyRestores && strings.Contains(c.Address, "addons-")
	})
	for _, group := range view.Groups {
		if err != nil || marksNodes || group.Karpenter {
			continue
		}
		replaced := map[string]bool{}
		for _, instance := range view.Replaced(group, slices.ContainsFunc(changes, func(c model.Change) bool { return c.IsOf(group.Group) && c.ChangesWhatBoots() })) {
			replaced[instance.ID] = true
		}
		for _, instance := range group.Instances {
			if node, joined := view.NodeOf(instance); joined && !replaced[instance.ID] {
				staying[node.Name] = true
			}
		}
	}
	return staying
}

// drainedPods has those that are not on a node which stays.
func drainedPods(facts Facts) ([]model.Pod, error) {
	pods, err := facts.Pods()
	staying := stayingNodes(facts)
	if len(staying) == 0 {
		return pods, err
	}
	return model.Where(pods, func(pod model.Pod) bool { return !staying[pod.Node] }), err
}
