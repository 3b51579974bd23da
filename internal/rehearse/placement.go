package rehearse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// groupLabel is the one by which kops's own templates name a group in its nodeLabels.
const groupLabel = "kops.k8s.io/instancegroup"

func (s *stage) judgeUnplaced(context.Context) error {
	for _, pod := range s.unplaced() {
		excuse := cmp.Or(s.Objects.Unjudged[pod.Owner()], s.waiver(placement.Check))
		if excuse == "" && s.karpenterMayServe(pod) {
			excuse = "Karpenter may launch a node for it"
		}
		s.report(pod.Owner(), s.placementProblem(pod), excuse)
	}
	return nil
}

// karpenterMayServe is false for a pod that asks for an Auto Scaling group, or for a label that only such a group's old nodes have.
func (s *stage) karpenterMayServe(pod *machines.Pod) bool {
	isAskedFor := func(g model.GroupView) bool { return g.Name == pod.Object.Spec.NodeSelector[groupLabel] }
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
		Kind: UnschedulablePod, Node: pod.TiedTo(), Message: pod.Owner().String() + " has a pod that finds no node",
		Reason: cmp.Or(reason, "its template names the node "+pod.Node+", which is replaced"), Fix: s.placementFix(pod),
	}
	if !pod.Pinned() {
		problem.Node = s.pods.Counts()[pod.Owner()].Lost.Node
	}
	return problem
}

func (s *stage) placementFix(pod *machines.Pod) string {
	switch lost := s.lostLabels(pod); {
	case len(lost) > 0:
		return fmt.Sprintf("Only old nodes have the label %s. Add it to a group's spec.nodeLabels. If an agent sets it, pass --skip-check %s.", model.Brief(lost), placement.Check)
	case len(pod.Claims) > 0 && strings.Contains(strings.ToLower(pod.Unschedulable), "volume"):
		return placement.Fix(pod.Pod, s.volumes)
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
