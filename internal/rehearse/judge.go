package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// judge records why the copy has stalled. It looks for causes before effects, since a pod with no node also holds up drains.
func (s *stage) judge(ctx context.Context) (found bool, err error) {
	known := s.helped.size()
	for _, look := range []func(context.Context) error{s.judgeUnplaced, s.judgeRejected, s.judgeBlocked} {
		if err := look(ctx); err != nil || s.helped.size() > known {
			return err == nil, err
		}
	}
	return false, nil
}

// report records a workload's problem, unless there is an excuse for it. From then on the workload is helped along.
func (s *stage) report(owner model.Owner, problem Problem, excuse string) {
	if s.helped.has(owner) {
		return
	}
	s.helped.add(owner)
	if excuse != "" {
		s.result.note(fmt.Sprintf("%s in the copy, which is not counted as a problem: %s.", problem.Message, excuse))
		return
	}
	problem.Hop, problem.Workload = s.hop.Version, owner.String()
	s.result.add(problem)
}

// waiver holds for the check of plan that stands for the same problem.
func (s *stage) waiver(check string) string {
	if slices.Contains(s.Options.SkipChecks, check) {
		return "--skip-check waives " + check
	}
	return ""
}

// judgeRejected asks admission why a workload that is short has no new pod.
func (s *stage) judgeRejected(ctx context.Context) error {
	short := s.shortWorkloads()
	for _, owner := range slices.SortedFunc(maps.Keys(short), func(a, b model.Owner) int { return cmp.Compare(a.String(), b.String()) }) {
		lost := short[owner].Lost
		_, refusal := s.api.CoreV1().Pods(lost.Namespace).Create(ctx, lost.Successor(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		problem := Problem{
			Kind: RejectedPod, Node: lost.Node, Message: owner.String() + " does not get back a pod that is evicted",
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

// judgeBlocked asks the eviction API for its reason.
func (s *stage) judgeBlocked(ctx context.Context) error {
	_, activity := s.run.state()
	for _, pod := range s.held() {
		problem := blockedBy(pod, activity, "Add a replica, get all of its pods ready, or relax its PodDisruptionBudget.")
		if err := s.kube.EvictPod(ctx, pod.Namespace, pod.Name, pod.UID); errors.Is(err, model.ErrEvictionRefused) {
			problem.Reason = err.Error()
		} else if err != nil {
			return err
		}
		s.report(pod.Owner(), problem, s.waiver(eviction.BudgetsCheck))
	}
	return nil
}

func blockedBy(pod *machines.Pod, reason, fix string) Problem {
	return Problem{Kind: BlockedDrain, Node: pod.Node, Message: fmt.Sprintf("%s blocks the drain of %s", pod.Owner(), pod.Node), Reason: reason, Fix: fix}
}

// stop is for a roll that cannot be helped along.
func (s *stage) stop(reason, fix string) {
	s.stopped = true
	s.result.add(Problem{
		Kind: BlockedDrain, Hop: s.hop.Version, Message: "the roll to " + s.hop.Version.String() + " does not finish", Reason: reason,
		Fix: cmp.Or(fix, "`kops-safe-upgrade plan` may name the cause."),
	})
}
