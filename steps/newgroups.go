package steps

import (
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// proveNewGroups is the canary of each group that the run has created. Until one of its nodes is healthy, no pod is moved.
func (h workers) proveNewGroups(ctx context.Context, s *orchestrator.Session) error {
	created := h.createdBy(s.Run())
	// A run of format 1 has no such record.
	if len(created) == 0 || s.Run().Shown == nil {
		return nil
	}
	return h.await(ctx, s, "a healthy node of each new group", created, func(view model.View) (string, error) {
		agents, err := h.Roller.Kube.Snapshot().Pods(ctx, func(pod *model.Pod) bool { return pod.Controller == model.KindDaemonSet })
		var faults []string
		for _, group := range view.Groups {
			if fault := faultOfNew(view, group, agents); fault != "" {
				faults = append(faults, fault)
			}
		}
		return model.Brief(faults), err
	})
}

// faultOfNew is "" once the group has a healthy node, or if it wants none.
func faultOfNew(view model.View, group model.GroupView, agents []model.Pod) (fault string) {
	if group.Desired == 0 {
		return ""
	}
	fault = group.Name + " has no Ready node"
	for _, instance := range group.Members() {
		if node, _ := view.NodeOf(instance); node.Ready {
			if fault = agentFault(node.Name, agents); fault == "" {
				return ""
			}
		}
	}
	return fault
}

// agentFault names a DaemonSet that fails on a node. One that works on no node says nothing of this one.
func agentFault(node string, agents []model.Pod) string {
	works := map[model.Owner]bool{}
	for pod := range model.Pointers(agents) {
		works[pod.Owner()] = works[pod.Owner()] || pod.Ready
	}
	for pod := range model.Pointers(agents) {
		if pod.Node == node && !pod.Ready && works[pod.Owner()] {
			return fmt.Sprintf("%s has no Ready pod on %s: %s", pod.Owner(), node, pod.Trouble())
		}
	}
	return ""
}

// createdBy returns the groups that were not there before a run, and that its second update creates.
func (u *Upgrade) createdBy(run *state.Run) []model.Group {
	return model.Where(u.Cluster.GroupsOf(model.Worker), func(g model.Group) bool {
		_, wasThere := run.Baseline.Instances[g.Name]
		return ChangedWorkers(run) && !wasThere && !g.Karpenter && !g.Goal.LeftOut && g.Goal.Restore == nil
	})
}

// RemoveGroup says how to be rid of a group that a run has created, which no command of ours deletes.
func RemoveGroup(name string) string {
	return "To remove it, drain its nodes and run `kops delete instancegroup " + model.ShellQuote(name) + "`."
}
