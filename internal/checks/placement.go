package checks

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// futureNode is a node as a group would launch it.
type futureNode struct {
	// certain has the labels that kops and AWS give. possible adds those of an old node that came from elsewhere:
	// an agent would put them on again, and nobody would if they were put on by hand.
	certain, possible model.Node
}

// cloudLabels matches the labels that the kubelet, the cloud controller and the EBS driver set.
var cloudLabels = regexp.MustCompile(`^((beta\.)?kubernetes\.io/(os|arch|instance-type)|topology\..*|failure-domain\..*|node\.kubernetes\.io/instance-type|node-role\.kubernetes\.io/spot-worker)$`)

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
	certain, possible := labels.Set{}, labels.Set{}
	for key, value := range old {
		if cloudLabels.MatchString(key) {
			certain[key] = value
		} else if key != corev1.LabelHostname && !setByKops.Has(key) {
			possible[key] = value
		}
	}
	maps.Copy(certain, m.Labels)
	certain["kops.k8s.io/instancegroup"] = m.group.Name
	if m.image.Architecture != "" {
		certain[corev1.LabelArchStable] = m.image.Architecture
	}
	if m.InstanceType != "" && (!mixed || !certain.Has(corev1.LabelInstanceTypeStable)) {
		certain[corev1.LabelInstanceTypeStable] = m.InstanceType
	}
	// It has a name, and not the old one.
	certain[corev1.LabelHostname] = "new-node"
	taints := model.Where(m.Taints, func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !model.IsStartupTaint(t.Key)
	})
	return futureNode{
		certain:  model.Node{Name: "new-node", Labels: certain, Taints: taints},
		possible: model.Node{Name: "new-node", Labels: labels.Merge(possible, certain), Taints: taints},
	}
}

// podPlacement judges by labels and taints, and not by room.
func podPlacement(facts Facts) (Finding, error) {
	sets, errSets := workloadsToEvict(facts)
	nodes, errNodes := futureNodes(facts)
	pools, errPools := facts.Pools()
	view, errView := facts.View()
	if err := cmp.Or(errSets, errNodes, errPools, errView); err != nil {
		return Finding{}, err
	}
	ofKarpenter := map[string]bool{}
	for _, node := range view.Nodes {
		ofKarpenter[node.Name] = node.Karpenter
	}
	var wrong problems
	for _, set := range sets {
		pod := set.pods[0]
		placement := cmp.Or(pod.Placement, &model.Placement{})
		if set.owner.Kind == "" || ofKarpenter[pod.Node] || slices.ContainsFunc(nodes, func(n futureNode) bool { return placement.Fits(&n.certain) }) {
			continue
		}
		const fix = "Give a group the labels and taints that it needs, in spec.nodeLabels and spec.taints, or change its nodeSelector, affinity or tolerations."
		switch {
		case slices.ContainsFunc(nodes, func(n futureNode) bool { return placement.Fits(&n.possible) }):
			wrong.add(Warn, "Unless an agent sets that label, add it to the group's spec.nodeLabels.", "%s needs a label of %s that kops does not give a new node", set, pod.Node)
		case len(pools) > 0:
			wrong.add(Warn, fix, "no new node of an instance group will accept %s, so it depends on Karpenter", set)
		default:
			wrong.add(Fail, fix, "no new node will accept %s, which runs on %s", set, pod.Node)
		}
	}
	return wrong.or("a new node will accept every pod"), nil
}
