package checks

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
)

// futureNode is a node as a group would launch it.
type futureNode struct {
	// certain has the labels that kops and AWS give. possible adds those of an old node that came from elsewhere:
	// an agent would put them on again, and nobody would if they were put on by hand.
	certain, possible *model.Node
}

func futureNodes(facts Facts) (nodes []futureNode, err error) {
	machines, errMachines := futureMachines(facts, facts.lastHop())
	published, errPublished := facts.Published()
	view, errView := facts.View()
	spec, errSpec := facts.Spec()
	if err := cmp.Or(errMachines, errPublished, errView, errSpec); err != nil {
		return nil, err
	}
	for _, machine := range machines {
		name := machine.group.Name
		var olds []labels.Set
		for _, instance := range view.Groups[slices.IndexFunc(view.Groups, func(g model.GroupView) bool { return g.Name == name })].Instances {
			if node, joined := view.NodeOf(instance); joined {
				olds = append(olds, node.Labels)
			}
		}
		// An autoscaler can add a node where there is none now.
		for _, zone := range zonesOf(spec, name) {
			if ptr.Deref(spec.Groups[name].MaxSize, 1) > 0 {
				olds = append(olds, labels.Set{corev1.LabelOSStable: "linux", corev1.LabelTopologyZone: zone, corev1.LabelTopologyRegion: facts.Cluster.Region})
			}
		}
		seen := map[string]bool{}
		for _, old := range olds {
			next := machine.replacing(old, published.Groups[name].Labels, spec.Groups[name].MixedInstancesPolicy != nil)
			if key := next.possible.Labels.String(); !seen[key] {
				seen[key], nodes = true, append(nodes, next)
			}
		}
	}
	return nodes, nil
}

func (m futureMachine) replacing(old, setByKops labels.Set, mixed bool) futureNode {
	machine := placement.Machine{Registration: m.Registration, Architecture: m.image.Architecture}
	if !mixed || !old.Has(corev1.LabelInstanceTypeStable) {
		machine.InstanceType = m.InstanceType
	}
	certain := machine.Replacing(old)
	possible := *certain
	possible.Labels = labels.Merge(nil, certain.Labels)
	for key, value := range old {
		if !setByKops.Has(key) && !certain.Labels.Has(key) {
			possible.Labels[key] = value
		}
	}
	return futureNode{certain, &possible}
}

// podPlacement judges by labels, taints and volumes, and not by room.
func podPlacement(facts Facts) (Finding, error) {
	sets, errSets := workloadsToEvict(facts)
	future, errFuture := futureNodes(facts)
	pools, errPools := facts.Pools()
	view, errView := facts.View()
	listed, errVolumes := facts.Volumes()
	if err := cmp.Or(errSets, errFuture, errPools, errView, errVolumes); err != nil {
		return Finding{}, err
	}
	nodes, volumes, staying := map[string]*model.Node{}, model.ByClaim(listed), stayingNodes(facts)
	for node := range model.Pointers(view.Nodes) {
		nodes[node.Name] = node
		if staying[node.Name] {
			future = append(future, futureNode{node, node})
		}
	}
	var wrong problems
	var faulty []string
	for _, set := range sets {
		hasNoPlace := func(pod *model.Pod) bool {
			return needsPlace(pod, nodes[pod.Node], volumes) &&
				!slices.ContainsFunc(future, func(n futureNode) bool { return placement.Accepts(n.certain, pod, volumes) })
		}
		i := slices.IndexFunc(distinct(set.pods), hasNoPlace)
		if i < 0 {
			continue
		}
		pod := set.pods[i]
		faulty = append(faulty, set.String())
		switch {
		case slices.ContainsFunc(future, func(n futureNode) bool { return placement.Accepts(n.possible, pod, volumes) }):
			wrong.add(Warn, "Unless an agent sets that label, add it to the group's spec.nodeLabels.", "%s needs a label of %s that kops does not give a new node", set, pod.Node)
		case len(pools) > 0:
			wrong.add(Warn, placement.Fix(pod, volumes), "no new node of an instance group will accept %s, so it depends on Karpenter", set)
		default:
			wrong.add(Fail, placement.Fix(pod, volumes), "no new node will accept %s, which runs on %s", set, pod.Node)
		}
	}
	finding := wrong.or("a new node will accept every pod")
	finding.Faulty = faulty
	return finding, nil
}

// distinct has the pods that stand for a workload. Replicas differ only in their volumes.
func distinct(pods []*model.Pod) []*model.Pod {
	if len(pods[0].Claims) == 0 {
		return pods[:1]
	}
	return pods
}

// needsPlace leaves out what other checks speak of, and the pods that Karpenter launches nodes for.
func needsPlace(pod *model.Pod, node *model.Node, volumes model.Volumes) bool {
	if node == nil || node.Karpenter || pod.Controller == "" {
		return false
	}
	return !slices.ContainsFunc(volumes.Of(pod), func(volume *model.Volume) bool { return placement.IsOnDiskOf(node, volume) })
}
