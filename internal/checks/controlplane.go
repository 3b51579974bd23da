package checks

import (
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func etcdMembers(facts Facts) (Finding, error) {
	members, err := facts.EtcdMembers()
	var wrong problems
	if facts.TakesServersBack && len(members.Down) == 1 && len(members.Unreachable) == 0 {
		return found(Warn, "%s", members.Down[0]).withFix("If that machine is one of those that go back, it goes first."), err
	}
	for _, text := range members.Down {
		wrong.add(Fail, "Repair etcd first, since etcd could lose quorum if another member is replaced. See /var/log/etcd.log on that node.", "%s", text)
	}
	for _, text := range members.Unreachable {
		wrong.add(Fail, "Allow pods/portforward in kube-system, as docs/permissions.md shows, or run from inside the VPC. "+
			"No control-plane node is replaced while the etcd members on another cannot be checked.", "%s", text)
	}
	return wrong.or("every etcd member answers its API server"), err
}

func singleControlPlane(facts Facts) (Finding, error) {
	groups := facts.Cluster.GroupsOf(model.ControlPlane)
	if len(groups) == 1 {
		return found(Warn, "there is one control-plane node, so the API is down while it is replaced").about([]string{groups[0].Name}).
			withFix("Announce the outage; running pods are not affected."), nil
	}
	return found(Pass, "the control plane has %s", model.Count(len(groups), "node")), nil
}

func spotControlPlane(facts Facts) (Finding, error) {
	spec, err := facts.Spec()
	var spot problems
	for _, group := range facts.Cluster.GroupsOf(model.ControlPlane) {
		written := spec.Groups[group.Name]
		var onDemand []string
		if written.MaxPrice != nil {
			onDemand = append(onDemand, unset("spec.maxPrice"))
		}
		if mixed := written.MixedInstancesPolicy; mixed != nil && ptr.Deref(mixed.OnDemandBase, 0) == 0 && ptr.Deref(mixed.OnDemandAboveBase, 100) < 100 {
			onDemand = append(onDemand, set("spec.mixedInstancesPolicy.onDemandBase", "1"))
		}
		if onDemand != nil {
			spot.add(Warn, run(facts.kopsEdit(group.Name, onDemand...)),
				"the group %s runs on spot instances, which can be reclaimed while another member is down", group.Name)
		}
	}
	return spot.or("the control plane runs on demand"), err
}
