package checks

import (
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func networking(facts Facts) (Finding, error) {
	spec, err := facts.Spec()
	if err != nil {
		return Finding{}, err
	}
	network, kops, target := ptr.Deref(spec.Cluster.LegacyNetworking, v1alpha2.NetworkingSpec{}), facts.KopsVersion, facts.lastHop().Version
	var wrong problems
	for _, provider := range []struct {
		name    string
		dropped bool
	}{
		{"weave", network.Weave != nil},
		{"romana", network.Romana != nil},
		{"external", network.External != nil && kops.Minor >= 32},
		{"lyftvpc", network.LyftVPC != nil && kops.Minor >= 32},
		{"kopeio", network.Kopeio != nil && kops.Minor >= 37},
		{"canal", network.Canal != nil && (target.Minor >= 28 || kops.Minor >= 34)},
		{"flannel", network.Flannel != nil && target.Minor >= 28 && kops.Minor < 32},
	} {
		if provider.dropped {
			wrong.add(Fail, "Move the cluster to another provider first, or to `cni` and run this one yourself.",
				"kops %s does not support the networking provider %s on Kubernetes %s", kops.Series(), provider.name, target.Series())
		}
	}
	if want, known := ciliumSeries[kops.Minor]; known && network.Cilium != nil && network.Cilium.Version != "" {
		if pinned, _ := model.ParseVersion(network.Cilium.Version); pinned.Series() != want {
			wrong.add(Fail, run(facts.kopsEdit("", unset("spec.networking.cilium.version"))),
				"Cilium is pinned to %s, and kops %s takes only %s", network.Cilium.Version, kops.Series(), want)
		}
	}
	if proxy := spec.Cluster.KubeProxy; kops.Minor >= 36 && network.Calico != nil && network.Calico.BPFEnabled && proxy != nil && ptr.Deref(proxy.Enabled, true) {
		wrong.add(Fail, run(facts.kopsEdit("", set("spec.kubeProxy.enabled", "false"))), "from kops 1.36, Calico's eBPF mode needs kube-proxy off")
	}
	return wrong.orUpTo(newestKopsInTables, kops, "kops %s supports the cluster's networking", kops.Series()), nil
}
