package checks

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// karpenterUpgradable makes sure that each of Karpenter's pools will get nodes of the new version.
func karpenterUpgradable(facts Facts) (Finding, error) {
	publisher := publish.Publisher{Cluster: facts.Cluster, Options: facts.Options, KopsVersion: facts.KopsVersion}
	if !facts.OnlyRestores && publisher.PinsKarpenter() && facts.Options.PauseAutoscalers == state.PauseNever {
		return found(Fail, "this kops gives Karpenter's nodes a new kube-proxy before the control plane is done, so Karpenter must be paused").
			withFix("Use --pause-autoscalers auto."), nil
	}
	pools, err := facts.Pools()
	if err != nil || len(pools) == 0 {
		return found(Pass, "Karpenter has no pools here"), err
	}
	classes, err := facts.NodeClasses()
	if err != nil {
		return Finding{}, err
	}
	isWorkerGroup := func(name string) bool {
		return slices.ContainsFunc(facts.Cluster.GroupsOf(model.Worker), func(group model.Group) bool { return group.Name == name })
	}
	var stuck []string
	for _, pool := range pools {
		bootsAsGroup := func(class model.NodeClass) bool { return class.Name == pool.Class && isWorkerGroup(class.Group) }
		switch {
		case pool.Kind == model.BetaNodePool:
			return found(Fail, "Karpenter is older than 1.0, and its NodePool budgets cannot allow drift while they block consolidation").about([]string{pool.String()}).
				withFix("Upgrade Karpenter to 1.0 or later first."), nil
		case pool.HasNoRoomToDrift():
			return found(Fail, "%s has as many replicas as limits.nodes allows, so Karpenter cannot launch a replacement and never replaces a node", pool).
				withFix("%s", run(fmt.Sprintf(`kubectl patch nodepool %s --type merge --patch '{"spec":{"limits":{"nodes":"%d"}}}'`, model.ShellQuote(pool.Name), pool.Replicas()+1))), nil
		case pool.Kind == model.Provisioner && !isWorkerGroup(pool.Name), pool.Kind == model.NodePool && !slices.ContainsFunc(classes, bootsAsGroup):
			stuck = append(stuck, pool.String())
		}
	}
	if len(stuck) > 0 {
		return found(Fail, "no instance group configures the nodes of %s, so the run cannot reach them", model.Count(len(stuck), "pool")).about(stuck).
			withFix("Give each the user data of one of the cluster's instance groups, or remove it."), nil
	}
	return found(Pass, "the nodes of %s can be upgraded", model.Count(len(pools), "Karpenter pool")), nil
}

func karpenterEviction(facts Facts) (Finding, error) {
	pools, err := facts.Pools()
	var forcing []string
	for _, pool := range pools {
		if period, _ := pool.Field("template.spec.terminationGracePeriod"); period != "" {
			forcing = append(forcing, fmt.Sprintf("%s, after %s", pool, period))
		}
	}
	if len(forcing) > 0 {
		return found(Fail, "with terminationGracePeriod, drift overrides PodDisruptionBudgets").about(forcing).
			withFix("Remove that field beforehand, which replaces the pool's nodes; or accept it with --skip-check karpenter-eviction."), nil
	}
	last, errLast := lastReplicasOnKarpenter(facts, pools)
	if len(last) > 0 {
		return found(Fail, "Karpenter ends a node before its pods have moved, and would take the only ready replica of a workload that wants more").about(last).
			withFix("Get another replica ready first; or accept it with --skip-check karpenter-eviction."), nil
	}
	return found(Pass, "Karpenter's drains keep to the disruption budgets"), cmp.Or(err, errLast)
}

// lastReplicasOnKarpenter leaves a rollback alone, which may be what gets the other replicas ready.
func lastReplicasOnKarpenter(facts Facts, pools []model.Pool) (names []string, err error) {
	if facts.OnlyRestores || !slices.ContainsFunc(pools, func(pool model.Pool) bool { return pool.Kind == model.NodePool }) {
		return nil, nil
	}
	sets, errSets := workloadsToEvict(facts)
	pdbOf, errPDBs := pdbsByPod(facts)
	drifting, errNodes := karpenterNodes(facts)
	for _, set := range sets {
		ready := model.Where(set.pods, func(pod *model.Pod) bool { return pod.Ready })
		isReplicated := set.owner.Kind == model.KindDeployment || set.owner.Kind == model.KindStatefulSet
		if isReplicated && len(set.pods) > 1 && len(ready) == 1 && pdbOf[ready[0]] == nil && drifting[ready[0].Node] {
			names = append(names, set.String())
		}
	}
	return names, cmp.Or(errSets, errPDBs, errNodes)
}

func karpenterNodes(facts Facts) (map[string]bool, error) {
	view, err := facts.View()
	names := map[string]bool{}
	for _, node := range view.Nodes {
		names[node.Name] = node.NodePool != ""
	}
	return names, err
}

// karpenterDrift only warns, since such a pod is often a job that will have ended by then.
func karpenterDrift(facts Facts) (Finding, error) {
	view, errView := facts.View()
	pods, errPods := facts.Pods()
	var held problems
	karpenters := map[string]bool{}
	for _, node := range view.Nodes {
		karpenters[node.Name] = node.Karpenter
		if node.Karpenter && node.DoNotDisrupt {
			held.add(Warn, run("kubectl annotate node "+model.ShellQuote(node.Name)+" "+model.DoNotDisrupt+"-"),
				"Karpenter will not replace the node %s, which is marked do-not-disrupt", node.Name)
		}
	}
	for _, pod := range pods {
		if pod.DoNotDisrupt && karpenters[pod.Node] {
			held.add(Warn, "Let it finish, or run `"+kubectl("annotate pod", pod.Ref(), model.DoNotDisrupt+"-")+"`.",
				"Karpenter will not replace %s while the pod %s is marked do-not-disrupt", pod.Node, pod.Ref())
		}
	}
	return held.or("nothing keeps Karpenter from replacing a node"), cmp.Or(errView, errPods)
}
