package checks

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// serviceRange trusts the live Service over the completed spec, which an earlier update may have overwritten.
func serviceRange(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	published, errPublished := facts.Published()
	live, errLive := facts.Addresses()
	if err := cmp.Or(errLive, errFuture, errPublished); err != nil {
		return Finding{}, err
	}
	next, err := netip.ParsePrefix(future.Completed.ServiceClusterIPRange)
	if err != nil || !live.API.IsValid() {
		return Finding{}, errors.New("the future service range, or the address of the kubernetes Service, cannot be read")
	}

	holdsAPI := func(candidate netip.Prefix) bool {
		return candidate.IsValid() && candidate.Masked().Addr().Next() == live.API
	}
	lastPublished, _ := netip.ParsePrefix(published.Completed.ServiceClusterIPRange)
	candidates := slices.Concat(live.ServiceRanges, []netip.Prefix{lastPublished, next, rangeBeforeKops128(future)})
	const field = "spec.networking.serviceClusterIPRange"
	i := slices.IndexFunc(candidates, holdsAPI)
	switch {
	case i < 0:
		return found(Fail, "the service range would be %s, but the kubernetes Service is at %s", next, live.API).
			withFix("Set %s to the range that the cluster was built with, which starts at %s.", field, live.API.Prev()), nil
	case candidates[i] == next:
		return found(Pass, "the service range stays %s", next), nil
	}
	finding := found(Fail, "the service range would move from %s to %s", candidates[i], next)
	if !holdsAPI(next) {
		finding.Message += ", so no new API server's certificate would be valid for " + live.API.String()
	}
	return finding.about([]string{"Service default/kubernetes"}).withFix("%s", run(facts.kopsEdit("", set(field, candidates[i].String())))), nil
}

// rangeBeforeKops128 is the first eighth of nonMasqueradeCIDR, and at most a /12.
func rangeBeforeKops128(config inspect.Config) netip.Prefix {
	whole, err := netip.ParsePrefix(config.Completed.NonMasqueradeCIDR)
	if err != nil || !whole.Addr().Is4() {
		return netip.Prefix{}
	}
	return netip.PrefixFrom(whole.Masked().Addr(), max(whole.Bits()+3, 12))
}

func dnsAddress(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	live, errLive := facts.Addresses()
	if err := cmp.Or(errLive, errFuture); err != nil {
		return Finding{}, err
	}
	if future.Completed.KubeDNS == nil || !live.DNS.IsValid() {
		return found(Pass, "the cluster has no kube-dns Service to move"), nil
	}
	next, _ := netip.ParseAddr(future.Completed.KubeDNS.ServerIP)
	if next == live.DNS {
		return found(Pass, "cluster DNS stays at %s", next), nil
	}
	fix := run(facts.kopsEdit("", set("spec.kubeDNS.serverIP", live.DNS.String())))
	if services, err := netip.ParsePrefix(future.Completed.ServiceClusterIPRange); err == nil && !services.Contains(live.DNS) {
		fix = "Follow the fix for service-range, from which this address is derived."
	}
	return found(Fail, "cluster DNS would move from %s to %s", live.DNS, next).about([]string{"Service kube-system/kube-dns"}).withFix("%s", fix), nil
}

func podRange(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	published, errPublished := facts.Published()
	view, errView := facts.View()
	if err := cmp.Or(errView, errFuture, errPublished); err != nil {
		return Finding{}, err
	}
	field := "spec.networking.podCIDR"
	now, next := assignedPodRange(published), assignedPodRange(future)
	if next != future.Completed.PodCIDR {
		field = "spec.kubeControllerManager.clusterCIDR"
	}
	if now != "" && next != "" && now != next {
		return found(Fail, "the pod range would move from %s to %s", now, next).withFix("%s", run(facts.kopsEdit("", set(field, now)))), nil
	}
	pods, err := netip.ParsePrefix(next)
	if err != nil {
		return found(Pass, "kops assigns no pod range"), nil //nolint:nilerr // As with IPv6, where pods take theirs from the VPC.
	}
	var wrong problems
	for _, node := range view.Nodes {
		for _, assigned := range node.PodRanges {
			if assigned.Addr().Is4() == pods.Addr().Is4() && !pods.Contains(assigned.Addr()) {
				wrong.add(Fail, "Set "+field+" to the range that the cluster was built with.", "node %s has the pod range %s, outside %s", node.Name, assigned, pods)
			}
		}
	}
	return wrong.or("the pod range stays %s", pods), nil
}

// assignedPodRange is the one from which the controller manager gives each node its own.
func assignedPodRange(config inspect.Config) string {
	return cmp.Or(ptr.Deref(config.Completed.KubeControllerManager, v1alpha2.KubeControllerManagerConfig{}).ClusterCIDR, config.Completed.PodCIDR)
}
