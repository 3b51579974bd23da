package diagnose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// rolloutThreshold is how long a Deployment gets to remove an old pod by itself, which it does at once if it may.
	rolloutThreshold = 30 * time.Second
	// scaleUpThreshold takes its place among the workers, where an autoscaler may add a node and so spare the old pod.
	scaleUpThreshold = 4 * time.Minute
	// maxContests bounds the nodes that are read for one Deployment at each look.
	maxContests = 10
)

// findBlockedRollouts finds a critical Deployment whose new pod could start only in the place of an old one, and that
// may not remove the old pod first. With one control-plane node, cilium-operator and kops's node termination handler
// do this at each change.
func (e *exam) findBlockedRollouts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	replicas := map[model.Owner][]model.Pod{}
	for _, pod := range model.Where(e.pods, e.waitsForAPlace) {
		replicas[pod.Owner()] = nil
	}
	if len(replicas) == 0 {
		return
	}
	pods, err := e.objects.Pods(ctx, func(pod *model.Pod) bool {
		_, waits := replicas[pod.Owner()]
		return waits
	})
	e.noteReadError(err)
	for _, pod := range pods {
		replicas[pod.Owner()] = append(replicas[pod.Owner()], pod)
	}
	byName := func(a, b model.Owner) int { return strings.Compare(a.String(), b.String()) }
	for _, deployment := range slices.SortedFunc(maps.Keys(replicas), byName) {
		e.noteReadError(e.examineRollout(ctx, deployment.Ref, replicas[deployment]))
	}
}

func (e *exam) waitsForAPlace(pod model.Pod) bool {
	isRefused := pod.Node == "" && pod.Unschedulable != "" && !pod.Terminating()
	return isRefused && pod.Critical && pod.Owner().Kind == model.KindDeployment && e.lasted(pod.Since, rolloutThreshold)
}

// examineRollout names at most one old pod, so that a Deployment loses one replica at a time.
func (e *exam) examineRollout(ctx context.Context, deployment model.Ref, replicas []model.Pod) error {
	if !slices.ContainsFunc(replicas, func(pod model.Pod) bool { return revisionOf(pod) != revisionOf(replicas[0]) }) {
		return nil
	}
	// The pod that waits may be the old one: a ReplicaSet replaces what is evicted from it.
	newest, err := e.kube.NewestRevision(ctx, deployment)
	if err != nil {
		return err
	}
	updated := model.Where(replicas, func(pod model.Pod) bool { return revisionOf(pod) == newest })
	i := slices.IndexFunc(updated, e.waitsForAPlace)
	if i < 0 {
		return nil
	}
	waiting, spare := updated[i], e.dispensable(replicas, newest)
	for _, old := range spare[:min(len(spare), maxContests)] {
		if !e.node[old.Node].ServesAPI && !e.lasted(waiting.Since, scaleUpThreshold) {
			continue
		}
		obstacle, err := e.obstacleOf(ctx, old, waiting)
		if err != nil {
			return err
		}
		if obstacle != "" {
			// Each replica that gets through makes the next a finding of its own.
			through := model.Where(updated, func(pod model.Pod) bool { return pod.Ready })
			e.add(fmt.Sprintf("%s:%s:%d", deployment, newest, len(through)), blockedRollout(old, waiting, obstacle))
			return nil
		}
	}
	return nil
}

func revisionOf(pod model.Pod) string { return pod.Labels[model.RevisionLabel] }

// dispensable returns the old pods that could go now. None can while a place is being freed or a new pod has yet to
// prove itself, and one that serves cannot while another does not.
func (e *exam) dispensable(replicas []model.Pod, newest string) []model.Pod {
	var serving, unready []model.Pod
	for _, pod := range replicas {
		isNew := revisionOf(pod) == newest
		switch {
		case !e.isLive(pod.Node):
		case pod.Terminating(), isNew && !pod.Ready:
			return nil
		case isNew:
		case pod.Ready:
			serving = append(serving, pod)
		default:
			unready = append(unready, pod)
		}
	}
	if len(unready) > 0 {
		return unready
	}
	return serving
}

func blockedRollout(old, waiting model.Pod, obstacle obstacle) model.Finding {
	return model.Finding{
		ID: model.FindingRolloutBlocked, Nodes: []string{old.Node},
		Message:  fmt.Sprintf("The new pod of %s/%s cannot start, because the old one %s.", old.Namespace, old.Workload, obstacle),
		Evidence: []string{fmt.Sprintf("pod %s: %s", waiting, clean(waiting.Unschedulable)), fmt.Sprintf("pod %s belongs to an earlier revision", old)},
		Fix:      fmt.Sprintf("Remove the old pod: `kubectl delete pod -n %s %s`.", model.ShellQuote(old.Namespace), model.ShellQuote(old.Name)),
		Cure:     &model.Cure{RestartPod: &model.PodToRestart{Namespace: old.Namespace, Name: old.Name, UID: old.UID}},
	}
}
