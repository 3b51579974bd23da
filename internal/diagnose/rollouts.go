package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// rolloutThreshold is how long a Deployment gets to remove an old pod by itself, which it does at once if it may.
const rolloutThreshold = 30 * time.Second

// findBlockedRollouts finds a Deployment whose new pod waits for a host port that its own old pod holds, and that may
// not remove the old pod first. kops's node termination handler does this at each change if there is one control-plane node.
func (e *exam) findBlockedRollouts(ctx context.Context) {
	waiting := model.Where(e.pods, func(pod model.Pod) bool {
		return pod.Critical && pod.Controller == "ReplicaSet" && strings.Contains(pod.Unschedulable, "free ports") && e.lasted(pod.Since, rolloutThreshold)
	})
	if len(waiting) == 0 {
		return
	}
	blocks := func(old model.Pod) func(model.Pod) bool {
		return func(pod model.Pod) bool {
			return pod.Namespace == old.Namespace && pod.Workload == old.Workload && pod.Labels[model.RevisionLabel] != old.Labels[model.RevisionLabel]
		}
	}
	holders, err := e.objects.Pods(ctx, func(old *model.Pod) bool {
		return old.Ready && old.DeleteBy.IsZero() && old.Controller == "ReplicaSet" && slices.ContainsFunc(waiting, blocks(*old))
	})
	e.noteReadError(err)
	for _, old := range holders {
		i := slices.IndexFunc(waiting, blocks(old))
		if i < 0 {
			continue
		}
		e.add(old.UID, model.Finding{
			ID: "rollout-blocked", Nodes: []string{old.Node},
			Message:  fmt.Sprintf("The new pod of %s/%s cannot start, because the old one holds its host port.", old.Namespace, old.Workload),
			Evidence: []string{fmt.Sprintf("pod %s: %s", waiting[i], waiting[i].Unschedulable), fmt.Sprintf("pod %s belongs to the previous revision", old)},
			Fix:      fmt.Sprintf("Remove the old pod: `kubectl delete pod -n %s %s`.", model.ShellQuote(old.Namespace), model.ShellQuote(old.Name)),
			Cure:     &model.Cure{RestartPod: &model.PodToRestart{Namespace: old.Namespace, Name: old.Name, UID: old.UID}},
		})
		// One old pod of a workload at a time.
		waiting = slices.DeleteFunc(waiting, blocks(old))
	}
}
