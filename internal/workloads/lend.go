package workloads

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// BudgetsToLend are those that must be made or changed before someone else drains the nodes. Such a drain evicts all of a node's
// pods at once, and only a PodDisruptionBudget holds it back. Unless mayLoseLast is set, none lets a workload's last ready replica go.
func (x *Index) BudgetsToLend(nodes []*model.Node, mayLoseLast bool) (budgets []model.LentBudget) {
	wanting := map[*Workload][]*Pod{}
	for _, node := range nodes {
		for _, p := range x.PodsOn(node) {
			if p.isServing() && p.Workload.hasSeveralReplicas() && x.needsLending(p, mayLoseLast) {
				wanting[p.Workload] = nil
			}
		}
	}
	if len(wanting) == 0 {
		return nil
	}
	byNamespace := map[string][]*Pod{}
	for _, p := range x.pods {
		byNamespace[p.Namespace] = append(byNamespace[p.Namespace], p)
		if pods, isWanting := wanting[p.Workload]; isWanting {
			wanting[p.Workload] = append(pods, p)
		}
	}
	for w, pods := range wanting {
		shared := sharedLabels(pods)
		selector := labels.SelectorFromSet(shared)
		// The API refuses to evict a pod that two budgets select.
		overlaps := func(p *Pod) bool { return selector.Matches(p.Labels) && (p.Workload != w || x.hasOwnBudget(p)) }
		if len(shared) > 0 && !slices.ContainsFunc(byNamespace[w.Owner.Namespace], overlaps) {
			budgets = append(budgets, model.LentBudget{Ref: lentName(w.Owner), Labels: shared, MaxUnavailable: w.mayLack(mayLoseLast)})
		}
	}
	slices.SortFunc(budgets, func(a, b model.LentBudget) int { return cmp.Compare(a.String(), b.String()) })
	return budgets
}

// hasSeveralReplicas is false for an operator's workload, whose size the disruption controller could not know either.
func (w *Workload) hasSeveralReplicas() bool { return w != nil && w.spec != nil && w.spec.Replicas > 1 }

func (x *Index) needsLending(p *Pod, mayLoseLast bool) bool {
	b := x.BudgetOf(p)
	return b == nil || b.IsLent && b.MaxUnavailable.IntValue() != p.Workload.mayLack(mayLoseLast)
}

func (x *Index) hasOwnBudget(p *Pod) bool {
	b := x.BudgetOf(p)
	return b != nil && b.Ref != lentName(p.Workload.Owner)
}

// mayLack is what our own drains would allow, counted as a budget counts: with the replicas that it lacks by itself.
func (w *Workload) mayLack(mayLoseLast bool) int {
	lack := w.spec.Replicas - w.floor() + w.Slack()
	if mayLoseLast {
		return lack
	}
	return min(lack, w.spec.Replicas-1)
}

func sharedLabels(pods []*Pod) map[string]string {
	shared := maps.Clone(pods[0].Labels)
	for _, p := range pods {
		maps.DeleteFunc(shared, func(key, value string) bool { return p.Labels[key] != value })
	}
	// With one pod left, these would leave out its successor.
	delete(shared, "statefulset.kubernetes.io/pod-name")
	delete(shared, "apps.kubernetes.io/pod-index")
	return shared
}

// lentName tells apart a Deployment and a StatefulSet of the same name, and stays within the length that a name may have.
func lentName(owner model.Owner) model.Ref {
	return model.Ref{Namespace: owner.Namespace, Name: fmt.Sprintf("kops-safe-upgrade-%08x", crc32.ChecksumIEEE([]byte(owner.String())))}
}
