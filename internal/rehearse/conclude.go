package rehearse

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (r *rehearsal) conclude() {
	result := r.result
	result.Passed = len(result.Problems) == 0
	for owner, fewest := range r.fewest {
		// What belongs to a node goes with it, and a Job is not meant to stay.
		if r.helped.has(owner) || r.baseline[owner] == 0 || owner.Kind == "" || owner.Kind == model.KindDaemonSet || owner.Kind == model.KindJob {
			continue
		}
		result.Workloads = append(result.Workloads, Workload{owner.Kind, owner.Namespace, owner.Name, r.baseline[owner], fewest})
	}
	slices.SortFunc(result.Workloads, func(a, b Workload) int {
		return cmp.Or(cmp.Compare(a.FewestReady*b.Ready, b.FewestReady*a.Ready), cmp.Compare(a.String(), b.String()))
	})
	result.EstimatedMinutes = int(r.estimate().Round(time.Minute).Minutes())
	r.noteWorkloads()
	r.noteMachines()
}

func (r *rehearsal) estimate() time.Duration {
	total := r.Allowances.Steps
	for _, wave := range r.result.Waves {
		if wave.ControlPlane {
			total += r.Allowances.ServerWave + r.Options.ControlPlaneInterval.Duration
		} else {
			total += r.Allowances.WorkerWave + r.Options.NodeInterval.Duration
		}
	}
	for _, hop := range r.Hops {
		total += r.Options.Bake.Duration
		if hop.RollsWorkers {
			total += (r.Options.Soak.Duration + r.Options.Bake.Duration) * time.Duration(max(1, len(r.Options.Groups)))
		}
	}
	return total
}

// noteAbout adds a note whose %s is a few of the names, if there are any.
func (r *rehearsal) noteAbout(format string, names []string) {
	if len(names) > 0 {
		r.result.note(fmt.Sprintf(format, model.Brief(slices.Compact(slices.Sorted(slices.Values(names))))))
	}
}

func (r *rehearsal) noteWorkloads() {
	var unjudged, enlarged, awaited, bare, autoscalers []string
	for _, owner := range r.Objects.Enlarged {
		enlarged = append(enlarged, owner.String())
	}
	for owner, why := range r.Objects.Unjudged {
		unjudged = append(unjudged, fmt.Sprintf("%s (%s)", owner, why))
	}
	for _, object := range r.Objects.Pods {
		pod := kube.DescribePod(object)
		if _, wasEvicted := r.fewest[pod.Owner()]; !wasEvicted || pod.Pinned() {
			continue
		}
		if pod.Controller == model.KindJob || (pod.DoNotDisrupt || pod.NotSafeToEvict) && !pod.Critical {
			awaited = append(awaited, pod.Owner().String())
		}
		if pod.Controller == "" {
			bare = append(bare, pod.String())
		}
	}
	for _, autoscaler := range r.Autoscalers {
		autoscalers = append(autoscalers, autoscaler.String())
	}
	r.noteAbout("These were moved like any other workload, and are not failed for finding no node: %s.", unjudged)
	r.noteAbout("The pods of these ask for more than their template, as with an injected sidecar, so they may need more room than in the copy: %s.", enlarged)
	r.noteAbout("These PodDisruptionBudgets allow nothing until an operator moves the pod, and were left out: %s.", r.Objects.OperatorBudgets)
	r.noteAbout("Admission webhooks were not called: %s.", slices.Concat(r.Objects.MutatingWebhooks, r.Objects.ValidatingWebhooks))
	r.noteAbout("Autoscalers did not run: %s.", autoscalers)
	r.noteAbout("These pods have no controller, so the real run needs your consent to evict them: %s.", bare)
	if timeout := r.Options.JobTimeout.Duration; timeout > 0 {
		r.noteAbout("The real run waits up to "+timeout.String()+" on each node for these to end, which the expected time leaves out: %s.", awaited)
	}
}

func (r *rehearsal) noteMachines() {
	var short, karpenter []string
	for _, group := range r.rolledView().Groups {
		joined := model.Where(group.Members(), func(instance model.Instance) bool {
			_, hasNode := r.View.NodeOf(instance)
			return hasNode
		})
		if len(joined) < group.Desired {
			short = append(short, fmt.Sprintf("%s has %d of %d nodes", group.Name, len(joined), group.Desired))
		}
	}
	for _, node := range model.Where(r.View.Nodes, func(node model.Node) bool { return node.Karpenter }) {
		karpenter = append(karpenter, node.Name)
	}
	r.noteAbout("Groups were rehearsed with the nodes that they have: %s.", short)
	r.noteAbout("Karpenter's nodes were not drained: %s.", karpenter)
	if r.From == r.result.To {
		r.result.note("The control plane is at " + r.From.String() + " already. Every node was replaced all the same, which a real run does only for those that are outdated.")
	}
	if r.Options.Parallel == "" {
		r.result.note("With --parallel 0, kops does the drains. The rehearsal used this tool's own, one node at a time, which also guard workloads that have no budget.")
	}
	r.result.note("No container, hook or gate ran, no addon was updated, and every instance launched at once. `kops-safe-upgrade plan` checks AWS and the addons.")
}
