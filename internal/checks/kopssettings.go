package checks

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The facts in this file are from kops's release notes, docs/releases, and from pkg/apis/kops/validation.

// droppedSettings gives the first minor of kops that refuses a program's setting.
var droppedSettings = []struct {
	program, field string
	in             int
}{
	{inspect.Kubelet, "bootstrapKubeconfig", 28},
	{model.KubeAPIServer, "enableBootstrapTokenAuth", 28},
	{inspect.Kubelet, "networkPluginName", 29},
	{inspect.Kubelet, "networkPluginMTU", 29},
	{inspect.Kubelet, "nonMasqueradeCIDR", 29},
	{model.KubeScheduler, "usePolicyConfigMap", 29},
	{inspect.Kubelet, "podInfraContainerImage", 35},
}

// droppedTools gives, by minor of kops, the programs that it stopped installing on nodes.
var droppedTools = []struct {
	in    int
	names *regexp.Regexp
}{
	{34, regexp.MustCompile(`\b(crictl|nerdctl|socat|ebtables|ethtool)\b`)},
	{35, regexp.MustCompile(`\b(conntrack|brctl|pigz|libltdl)\b`)},
}

// kopsChange is the move from the kops that last updated the cluster to the one in use.
type kopsChange struct {
	Facts
	spec inspect.Spec
	last model.Version
	problems
}

func (k *kopsChange) has(minor int) bool     { return k.KopsVersion.Minor >= minor }
func (k *kopsChange) crosses(minor int) bool { return k.has(minor) && k.last.Minor < minor }

func kopsSettings(facts Facts) (Finding, error) {
	spec, errSpec := facts.Spec()
	last, errLast := facts.LastKopsVersion()
	if err := cmp.Or(errSpec, errLast); err != nil {
		return Finding{}, err
	}
	k := &kopsChange{Facts: facts, spec: spec, last: last}
	k.refusedSettings()
	k.changedBehaviour()
	k.nodeSetup("", spec.Cluster.Hooks, spec.Cluster.Packages, spec.Cluster.Containerd)
	for _, name := range inspect.SortedKeys(spec.Groups) {
		group := spec.Groups[name]
		k.nodeSetup(name, group.Hooks, slices.Concat(spec.Cluster.Packages, group.Packages), cmp.Or(group.Containerd, spec.Cluster.Containerd))
	}
	return k.orUpTo(newestKopsInTables, facts.KopsVersion, "the spec uses nothing that kops %s has dropped or changed", facts.KopsVersion.Series()), nil
}

func (k *kopsChange) refusedSettings() {
	for _, component := range k.spec.Components {
		for _, dropped := range droppedSettings {
			if field := component.Section + "." + dropped.field; dropped.program == component.Program && k.has(dropped.in) && slices.Contains(component.Fields, dropped.field) {
				k.add(Fail, "Remove it with `"+k.kopsEdit(component.Group)+"`.", "kops dropped %s in %s", field, series(dropped.in))
			}
		}
	}
	cluster := k.spec.Cluster
	if cluster.Docker != nil || cluster.ContainerRuntime == "docker" {
		k.add(Fail, "Remove spec.docker and spec.containerRuntime with `"+k.kopsEdit("")+"`.", "kops dropped Docker in 1.29")
	}
	if !k.has(36) {
		return
	}
	for _, etcd := range cluster.EtcdClusters {
		if strings.HasPrefix(strings.TrimPrefix(etcd.Version, "v"), "3.4.") {
			k.add(Fail, "Move etcd to 3.5 first, with the kops that built the cluster.", "etcd %s is pinned to 3.4, which kops dropped in 1.36", etcd.Name)
		}
	}
	if slices.ContainsFunc(cluster.Addons, func(addon v1alpha2.AddonSpec) bool { return strings.HasPrefix(addon.Manifest, "file://") }) {
		k.add(Fail, "Put the manifest in S3, and name it there with `"+k.kopsEdit("")+"`.", "spec.addons has a file:// manifest, which kops dropped in 1.36")
	}
	if k.has(37) && (cluster.GossipConfig != nil || cluster.DNSControllerGossipConfig != nil) {
		k.add(Fail, "Remove them with `"+k.kopsEdit("")+"`.", "kops dropped spec.gossipConfig and spec.dnsControllerGossipConfig in 1.37")
	}
}

func (k *kopsChange) changedBehaviour() {
	cluster := k.spec.Cluster
	if k.crosses(34) && k.Cluster.Karpenter {
		k.add(Fail, "Uninstall the old Karpenter first, as the release notes of kops 1.34 describe.",
			"kops 1.34 replaces Karpenter 0.31 with 1.x, which cannot be installed over it")
	}
	if k.crosses(36) && (cluster.Authorization == nil || cluster.Authorization.RBAC == nil) {
		k.add(Warn, "Keep spec.authorization spelled out in the manifest that you apply.",
			"the cluster does not use RBAC, and from kops 1.36 a manifest without spec.authorization turns it on")
	}
	withoutDNS := cluster.Topology != nil && cluster.Topology.LegacyDNS != nil && cluster.Topology.LegacyDNS.Type == "None"
	// Only such a cluster has that target group already. Where we make terraform's plan, planned-changes judges that.
	if k.crosses(36) && withoutDNS && k.publishing().AwaitsUser {
		k.add(Warn, "Run `kops-safe-upgrade check-plan` in your pipeline. It refuses such a plan, and prints the override that you need.",
			"from 1.36, kops renders the health check of the kops-controller target group with no matcher, which can fail the first apply")
	}
	if !k.has(36) {
		return
	}
	droppedIn37 := Warn
	if k.has(37) {
		droppedIn37 = Fail
	}
	if api := cluster.LegacyAPI; api != nil && api.LoadBalancer != nil && api.LoadBalancer.Class != v1alpha2.LoadBalancerClassNetwork {
		k.add(droppedIn37, "Move to a Network load balancer with kops 1.36 or earlier, separately from an upgrade.", "the API has a Classic load balancer, which kops drops after 1.36")
	}
	if strings.HasSuffix(k.Cluster.Name, ".k8s.local") && !withoutDNS {
		k.add(droppedIn37, "Move to the DNS type None with kops 1.36, separately from an upgrade.", "the cluster uses gossip, which kops drops after 1.36")
	}
}

// nodeSetup judges what the cluster, or one group, adds to its nodes.
func (k *kopsChange) nodeSetup(group string, hooks []v1alpha2.HookSpec, packages []string, containerd *v1alpha2.ContainerdConfig) {
	runtime := ptr.Deref(containerd, v1alpha2.ContainerdConfig{})
	installed := map[string]bool{"crictl": runtime.InstallCriCtl, "nerdctl": runtime.InstallNerdCtl, "brctl": slices.Contains(packages, "bridge-utils")}
	for _, hook := range hooks {
		for _, dropped := range droppedTools {
			// A hook can hold secrets, so only the tool is quoted.
			for _, tool := range dropped.names.FindAllString(hook.Manifest, -1) {
				if k.crosses(dropped.in) && !installed[tool] && !slices.Contains(packages, tool) {
					k.add(Warn, "Add it to spec.packages, or set spec.containerd.installCriCtl or installNerdCtl.",
						"the hook %s uses %s, which kops stopped installing in %s", hook.Name, tool, series(dropped.in))
				}
			}
		}
	}

	inherited := group != "" && containerd == k.spec.Cluster.Containerd
	if inherited {
		return
	}
	owner := "the cluster"
	if group != "" {
		owner = "the group " + group
	}
	if pinned, err := model.ParseVersion(ptr.Deref(runtime.Version, "")); err == nil && k.has(37) && pinned.Before(model.Version{Major: 2, Minor: 1}) {
		k.add(Fail, run(k.kopsEdit(group, unset("spec.containerd.version"))), "%s pins containerd %s, and kops 1.37 takes only 2.1 or later", owner, pinned)
	}
	for _, key := range inspect.SortedKeys(runtime.ConfigAdditions) {
		if k.has(36) && strings.Contains(key, "io.containerd.grpc.v1.cri") {
			k.add(Warn, "Rewrite it for version 3 with `"+k.kopsEdit(group)+"`.",
				"containerd.configAdditions of %s has %s, from version 2 of containerd's configuration, and kops 1.36 writes version 3", owner, key)
		}
	}
	if k.crosses(34) && runtime.ConfigOverride != nil && runtime.Version == nil && k.lastHop().Version.Minor >= 32 {
		k.add(Warn, "Try it with containerd 2, or pin spec.containerd.version.", "%s overrides containerd's whole configuration, and kops 1.34 moves to containerd 2", owner)
	}
}

// instanceLifetime is for a fault of kops up to 1.36, which a run cannot avoid and does not repair.
func instanceLifetime(facts Facts) (Finding, error) {
	spec, err := facts.Spec()
	var cleared problems
	for _, name := range inspect.SortedKeys(spec.Groups) {
		if spec.Groups[name].MaxInstanceLifetime != nil && facts.KopsVersion.Minor < 37 && !facts.publishing().RendersFiles {
			cleared.add(Warn, "After the run, `kops update cluster` shows whether it must be set again. kops 1.37 keeps it.",
				"the group %s loses its maxInstanceLifetime whenever kops %s updates it for another reason, until the next update", name, facts.KopsVersion)
		}
	}
	return cleared.or("no update clears a group's maxInstanceLifetime"), err
}
