package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

func (s *stage) judgeUnplaced(context.Context) error {
	for _, pod := range s.unplaced() {
		excuse := cmp.Or(s.Objects.Unjudged[pod.Owner()], s.waiver(placementCheck))
		if excuse == "" && s.karpenterMayServe(pod) {
			excuse = "Karpenter may launch a node for it"
		}
		s.report(pod.Owner(), s.placementProblem(pod), excuse)
	}
	return nil
}

// karpenterMayServe is false for a pod that asks for an Auto Scaling group, or for a label that only such a group's old nodes have.
func (s *stage) karpenterMayServe(pod *machines.Pod) bool {
	isAskedFor := func(g model.GroupView) bool { return g.Name == pod.Object.Spec.NodeSelector[machines.GroupLabel] }
	isBeyondKarpenter := func(label string) bool {
		key, value, _ := strings.Cut(label, "=")
		// It chooses the instance type and the zone by the pod's own needs.
		return !strings.Contains(key, "kubernetes.io/") &&
			!slices.ContainsFunc(s.View.Nodes, func(node model.Node) bool { return node.Karpenter && node.Labels[key] == value })
	}
	return s.hasAutoscaler(model.Karpenter) && !pod.Pinned() &&
		!slices.ContainsFunc(s.rolledView().Groups, isAskedFor) && !slices.ContainsFunc(s.lostLabels(pod), isBeyondKarpenter)
}

func (s *stage) placementProblem(pod *machines.Pod) Problem {
	// What preemption cannot do only says the same again.
	reason, _, _ := strings.Cut(pod.Unschedulable, " preemption: ")
	problem := Problem{
		Kind: UnschedulablePod, Node: pod.TiedTo(), Message: nameOf(pod.Owner()) + " has a pod that finds no node",
		Reason: cmp.Or(reason, "its template names the node "+pod.Node+", which is replaced"), Fix: s.placementFix(pod),
	}
	if !pod.Pinned() {
		problem.Node = s.pods.Counts()[pod.Owner()].Lost.Node
	}
	return problem
}

// judgeVolumes is for a drain that the engine does not begin, since the node's zone has no other worker for its volumes.
// It moves those pods all the same, to hear what the scheduler says. No operator or autoscaler would have got that far.
func (s *stage) judgeVolumes(ctx context.Context) (found bool, err error) {
	_, activity := s.run.state()
	tied := model.Where(s.pods.All(), func(pod *machines.Pod) bool {
		return pod.Evictable() && len(s.tiedVolumes(pod)) > 0 && strings.Contains(activity, " "+pod.Node+" ") && !s.emptied[pod.Node]
	})
	if len(tied) == 0 {
		return false, nil
	}
	for _, pod := range tied {
		// Without the cordon, the scheduler would put the pod back where it was.
		err = errors.Join(err, s.run.Cordon(ctx, pod.Node), s.kubelets.Delete(ctx, pod))
		s.emptied[pod.Node] = true
	}
	if err := cmp.Or(err, s.settle(ctx)); err != nil {
		return false, err
	}
	unplaced := s.unplaced()
	for _, pod := range tied {
		problem := blockedBy(pod, activity, zonalFix(pod))
		if i := slices.IndexFunc(unplaced, func(other *machines.Pod) bool { return other.Owner() == pod.Owner() }); i >= 0 {
			problem = s.placementProblem(unplaced[i])
		}
		s.report(pod.Owner(), problem, "")
	}
	return true, nil
}

// tiedVolumes are those of a pod that not every node can reach.
func (s *stage) tiedVolumes(pod *machines.Pod) []*corev1.PersistentVolume {
	if len(pod.Claims) == 0 {
		return nil
	}
	return model.Where(s.Objects.Volumes, func(v *corev1.PersistentVolume) bool {
		isTied := v.Spec.NodeAffinity != nil || v.Spec.AWSElasticBlockStore != nil
		return isTied && v.Spec.ClaimRef.Namespace == pod.Namespace && slices.Contains(pod.Claims, v.Spec.ClaimRef.Name)
	})
}

func zonalFix(pod *machines.Pod) string {
	return "The volume of the claim " + model.Brief(pod.Claims) + " is tied to a zone or a node. Give each zone that has volumes an instance group of its own."
}

func (s *stage) placementFix(pod *machines.Pod) string {
	switch lost := s.lostLabels(pod); {
	case len(lost) > 0:
		return fmt.Sprintf("Only old nodes have the label %s. Add it to a group's spec.nodeLabels. If an agent sets it, pass --skip-check %s.", model.Brief(lost), placementCheck)
	case len(pod.Claims) > 0 && strings.Contains(strings.ToLower(pod.Unschedulable), "volume"):
		return zonalFix(pod)
	case pod.Node != "":
		return "Take nodeName out of its template, and choose its nodes by a label."
	}
	return "Give it room in an instance group, or relax its affinity, its tolerations or its spread constraints."
}

// lostLabels are those that the pod asks for, and that a node has today and no node of the hop will have.
func (s *stage) lostLabels(pod *machines.Pod) (lost []string) {
	keys := slices.Collect(maps.Keys(pod.Object.Spec.NodeSelector))
	if affinity := pod.Object.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, expression := range term.MatchExpressions {
				keys = append(keys, expression.Key)
			}
		}
	}
	future := s.fleet.FutureNodes()
	for _, node := range s.Objects.Nodes {
		for _, key := range keys {
			value, has := node.Labels[key]
			wanted, isSelector := pod.Object.Spec.NodeSelector[key]
			stays := slices.ContainsFunc(future, func(next *corev1.Node) bool {
				return metav1.HasLabel(next.ObjectMeta, key) && next.Labels[key] == value
			})
			if has && !stays && (!isSelector || wanted == value) {
				lost = append(lost, key+"="+value)
			}
		}
	}
	slices.Sort(lost)
	return slices.Compact(lost)
}
