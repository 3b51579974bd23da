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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// The checks of plan that stand for the same problems, and whose waivers therefore hold here too.
const placementCheck, budgetsCheck = "pod-placement", "disruption-budgets"

// judge records why the copy has stalled. It looks for causes before effects, since a pod with no node also holds up drains.
func (s *stage) judge(ctx context.Context) (found bool, err error) {
	known := len(s.helped)
	for _, look := range []func(context.Context) error{s.judgeHomeless, s.judgeRejected, s.judgeHeld} {
		if err := look(ctx); err != nil || len(s.helped) > known {
			return err == nil, err
		}
	}
	return false, nil
}

// report records a workload's problem, unless there is an excuse for it. From then on the workload is helped along.
func (s *stage) report(owner model.Owner, problem Problem, excuse string) {
	s.helped[owner] = true
	if excuse != "" {
		s.result.note(fmt.Sprintf("%s in the copy, which is not counted as a problem: %s.", problem.Message, excuse))
		return
	}
	problem.Hop, problem.Workload = s.hop.Version, nameOf(owner)
	s.result.add(problem)
}

func nameOf(owner model.Owner) string {
	owner.Kind = cmp.Or(owner.Kind, "Pod")
	return owner.String()
}

func (s *stage) waiver(check string) string {
	if slices.Contains(s.Options.SkipChecks, check) {
		return "--skip-check waives " + check
	}
	return ""
}

func (s *stage) judgeHomeless(context.Context) error {
	counts := s.pods.Counts()
	for _, pod := range s.homeless() {
		owner := pod.Owner()
		if s.helped[owner] {
			continue
		}
		// What preemption cannot do only says the same again.
		reason, _, _ := strings.Cut(pod.Unschedulable, " preemption: ")
		problem := Problem{Kind: UnschedulablePod, Message: nameOf(owner) + " has a pod that finds no node", Reason: reason, Node: pod.TiedTo()}
		if !pod.Pinned() {
			problem.Node = counts[owner].Lost.Node
		}
		problem.Fix = s.placementFix(pod)
		excuse := cmp.Or(s.Objects.Unjudged[owner], s.waiver(placementCheck))
		if excuse == "" && !pod.Pinned() && s.hasAutoscaler(model.Karpenter) {
			excuse = "Karpenter may launch a node for it"
		}
		s.report(owner, problem, excuse)
	}
	return nil
}

func (s *stage) placementFix(pod *machines.Pod) string {
	switch lost := s.lostLabels(pod); {
	case len(lost) > 0:
		return fmt.Sprintf("Only old nodes have the label %s. Add it to a group's spec.nodeLabels. If an agent sets it, pass --skip-check %s.", model.Brief(lost), placementCheck)
	case len(pod.Claims) > 0 && strings.Contains(strings.ToLower(pod.Unschedulable), "volume"):
		return "The volume of the claim " + model.Brief(pod.Claims) + " is tied to a zone or a node. Give each zone that has volumes an instance group of its own."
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

// judgeRejected asks admission why a workload that is short has no new pod.
func (s *stage) judgeRejected(ctx context.Context) error {
	short := s.shortWorkloads()
	for _, owner := range slices.SortedFunc(maps.Keys(short), func(a, b model.Owner) int { return cmp.Compare(a.String(), b.String()) }) {
		lost := short[owner].Lost
		_, refusal := s.api.CoreV1().Pods(lost.Namespace).Create(ctx, lost.Successor(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		problem := Problem{
			Kind: RejectedPod, Node: lost.Node, Message: nameOf(owner) + " does not get back a pod that is evicted",
			Reason: "its controller has no ready pod to put in its place", Fix: "Get all of its pods ready, and finish or undo any rollout.",
		}
		excuse := s.Objects.Unjudged[owner]
		if apierrors.IsForbidden(refusal) {
			problem.Reason, problem.Fix = refusal.Error(), "Change the workload, or the quota or policy that is named, so that its pods can be created."
			if len(s.Objects.MutatingWebhooks) > 0 && !strings.Contains(problem.Reason, "exceeded quota") {
				excuse = cmp.Or(excuse, "a webhook may make the pod acceptable")
			}
		}
		s.report(owner, problem, excuse)
	}
	return ctx.Err()
}

// judgeHeld asks the eviction API for its reason.
func (s *stage) judgeHeld(ctx context.Context) error {
	_, activity := s.run.state()
	for _, pod := range s.held() {
		owner := pod.Owner()
		if s.helped[owner] {
			continue
		}
		problem := Problem{
			Kind: BlockedDrain, Node: pod.Node, Message: fmt.Sprintf("%s blocks the drain of %s", nameOf(owner), pod.Node), Reason: activity,
			Fix: "Add a replica, get all of its pods ready, or relax its PodDisruptionBudget.",
		}
		if err := s.kube.EvictPod(ctx, pod.Namespace, pod.Name, pod.UID); errors.Is(err, model.ErrEvictionRefused) {
			problem.Reason = err.Error()
		} else if err != nil {
			return err
		}
		s.report(owner, problem, s.waiver(budgetsCheck))
	}
	return nil
}

// stop is for a roll that cannot be helped along.
func (s *stage) stop(reason, fix string) {
	s.stopped = true
	s.result.add(Problem{
		Kind: BlockedDrain, Hop: s.hop.Version, Message: "the roll to " + s.hop.Version.String() + " does not finish", Reason: reason,
		Fix: cmp.Or(fix, "`kops-safe-upgrade plan` may name the cause."),
	})
}
