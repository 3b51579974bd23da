package checks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
)

func subnetRoom(facts Facts) (Finding, error) {
	groups, errGroups := facts.Groups()
	each, errEach := addressesPerNode(facts)
	if err := cmp.Or(errGroups, errEach); err != nil {
		return Finding{}, err
	}
	var subnets []string
	for _, group := range groups {
		subnets = append(subnets, group.Subnets...)
	}
	slices.Sort(subnets)
	free, err := facts.FreeAddresses(slices.Compact(subnets))
	if err != nil {
		return Finding{}, err
	}
	var tight problems
	for _, group := range groups {
		room, counted, where := 0, false, strings.Join(group.Subnets, " with ")
		for _, subnet := range group.Subnets {
			count, hasIPv4 := free[subnet]
			room, counted = room+count, counted || hasIPv4
		}
		alone, together := each*kopsSurge(group.Group, len(group.Members())), each*parallelSurge(facts, groups, group.Subnets)
		switch {
		case !counted:
		case room < alone:
			result := Warn
			if room == 0 {
				result = Fail
			}
			tight.add(result, "Free some addresses, or roll without surging: `"+
				facts.kopsEdit(group.Name, set("spec.rollingUpdate.maxSurge", "0"), set("spec.rollingUpdate.maxUnavailable", "1"))+"`.",
				"the group %s needs about %d addresses to surge, and %s has %d free", group.Name, alone, where, room)
		case room < together && group.Role == model.Worker:
			tight.add(Warn, fmt.Sprintf("Free some addresses, or use --parallel %d.", room/each),
				"--parallel %s needs up to %d addresses in %s, which has %d free", facts.Options.Parallel, together, where, room)
		}
	}
	return tight.or("each group's subnets have room to surge"), nil
}

// kopsSurge is how many extra instances kops launches for a group. It has validated the settings.
func kopsSurge(group model.Group, instances int) int {
	if !surges(group) {
		return 0
	}
	surge, _ := group.RollingUpdate.Surge(instances)
	return min(surge, instances)
}

func surges(group model.Group) bool { return group.Role != model.ControlPlane && !group.Karpenter }

// parallelSurge is the most extra instances that --parallel has at once in the groups that are confined to some subnets.
func parallelSurge(facts Facts, groups []model.GroupView, subnets []string) int {
	parallel, err := model.ParseParallel(facts.Options.Parallel)
	if err != nil {
		return 0
	}
	workers, surge := 0, 0
	for _, group := range groups {
		if group.Role != model.Worker || !surges(group.Group) {
			continue
		}
		size := len(group.Members())
		workers += size
		if !slices.ContainsFunc(group.Subnets, func(subnet string) bool { return !slices.Contains(subnets, subnet) }) {
			// Hooks, which are not looked up here, would only lower it.
			limits, _ := roller.LimitsFor(group, false, parallel)
			surge += min(limits.Surge, size)
		}
	}
	return min(surge, parallel.Of(workers))
}

// addressesPerNode is one, or where pods take their addresses from the subnet, one more for each pod of an average node.
func addressesPerNode(facts Facts) (int, error) {
	spec, err := facts.Spec()
	if !podsUseENIs(spec.Cluster) {
		return 1, err
	}
	pods, errPods := facts.Pods()
	view, errView := facts.View()
	return 1 + len(pods)/max(len(view.Nodes), 1), cmp.Or(errPods, errView)
}

func podsUseENIs(spec v1alpha2.ClusterSpec) bool {
	network := ptr.Deref(spec.LegacyNetworking, v1alpha2.NetworkingSpec{})
	return network.AmazonVPC != nil || network.Cilium != nil && network.Cilium.IPAM == "eni"
}
