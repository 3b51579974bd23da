package checks

import (
	"net/netip"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// builtBeforeKops128 has the addresses that an old kops derived from nonMasqueradeCIDR.
func builtBeforeKops128(c *cluster) {
	c.future.Completed.NonMasqueradeCIDR = "172.21.0.0/16"
	c.addresses = inspect.Addresses{API: netip.MustParseAddr("172.21.0.1"), DNS: netip.MustParseAddr("172.21.0.10")}
}

var identityScenarios = []scenario{
	{"service-range", "a default that changed", Fail, func(c *cluster) {
		builtBeforeKops128(c)
		c.published.Completed.ServiceClusterIPRange = "172.21.0.0/20"
	}, "valid for 172.21.0.1", "--set spec.networking.serviceClusterIPRange=172.21.0.0/20"},
	{"service-range", "an update has overwritten the completed spec", Fail, func(c *cluster) {
		builtBeforeKops128(c)
		c.addresses.ServiceRanges = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/13"), netip.MustParsePrefix("172.21.0.0/18")}
	}, "from 172.21.0.0/18", "=172.21.0.0/18"},
	{"service-range", "every API server has moved too", Fail, builtBeforeKops128, "from 172.21.0.0/19", "=172.21.0.0/19"},
	{"service-range", "nothing remembers it", Fail, func(c *cluster) { c.addresses.API = netip.MustParseAddr("10.3.0.1") }, "is at 10.3.0.1", "starts at 10.3.0.0"},
	{"service-range", "it shrinks", Fail, func(c *cluster) { c.future.Completed.ServiceClusterIPRange = "100.64.0.0/16" }, "to 100.64.0.0/16", "=100.64.0.0/13"},
	{"dns-address", "with the range", Fail, builtBeforeKops128, "from 172.21.0.10", "service-range"},
	{"dns-address", "alone", Fail, func(c *cluster) { c.future.Completed.KubeDNS.ServerIP = "100.64.0.53" }, "to 100.64.0.53", "spec.kubeDNS.serverIP=100.64.0.10"},
	{"pod-range", "it moves", Fail, func(c *cluster) { c.future.Completed.PodCIDR = "10.0.0.0/16" }, "to 10.0.0.0/16", "podCIDR=100.96.0.0/11"},
	{"pod-range", "it has moved", Fail, func(c *cluster) { c.nodes[3].PodRanges = []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")} }, "nodes-0", ""},
}

func (c *cluster) newWorkerImage(name, architecture string) {
	c.images["ami-2"] = &inspect.MachineImage{Name: name, Architecture: architecture}
	edit(c.future.Groups, "nodes", func(g *inspect.GroupConfig) { g.MachineImage = "ami-2" })
}

func (c *cluster) runs(kind model.AutoscalerKind, image string) {
	c.autoscalers, c.autoscalerImage = []model.Autoscaler{{Kind: kind, Namespace: "kube-system", Name: string(kind)}}, image
}

func withComponent(component inspect.Component) func(*cluster) {
	return func(c *cluster) { c.configure(component) }
}

func withCalico(tag, architecture string) func(*cluster) {
	return func(c *cluster) {
		c.future.Addons = []inspect.Addon{{Name: "calico", Images: []string{"mirror.example:5000/docker.io-calico-node:" + tag + "@sha256:ab"}}}
		c.nodes[4].Traits.Architecture = architecture
	}
}

var (
	hpaDelay = inspect.Component{Program: model.KubeControllerManager, Section: "spec.kubeControllerManager", Fields: []string{"horizontalPodAutoscalerUpscaleDelay"}}
	canal    = model.DaemonSet{Ref: model.Ref{Namespace: "kube-system", Name: "canal"}, Images: []string{"quay.io/calico/node:v3.27.2"}}
)

var startScenarios = []scenario{
	{"admission-plugins", "enabled", Fail, withComponent(apiServerWith("enableAdmissionPlugins", "PersistentVolumeLabel", "NodeRestriction")),
		"PersistentVolumeLabel was removed in 1.31",
		"--unset spec.kubeAPIServer.enableAdmissionPlugins --set spec.kubeAPIServer.enableAdmissionPlugins=NodeRestriction`"},
	{"admission-plugins", "disabled", Fail, withComponent(apiServerWith("disableAdmissionPlugins", "SecurityContextDeny")), "removed in 1.30", "--unset"},
	{"admission-plugins", "before its removal", Pass, func(c *cluster) {
		c.to("1.30.13")
		c.configure(apiServerWith("enableAdmissionPlugins", "PersistentVolumeLabel"))
	}, "", ""},

	{"feature-gates", "removed, in a group", Fail, withComponent(kubeletWith("nodes", map[string]string{"InTreePluginAWSUnregister": "true", "MemoryQoS": "true"})),
		"of the group nodes", "instancegroup nodes --name example.com --unset spec.kubelet.featureGates --set spec.kubelet.featureGates=MemoryQoS=true`"},
	{"feature-gates", "inherited by a group", Fail, func(c *cluster) {
		gates := map[string]string{"CSIMigrationAWS": "true"}
		c.spec.Components, c.future.Components = []inspect.Component{kubeletWith("", gates)}, []inspect.Component{kubeletWith("nodes", gates)}
	}, "removed in 1.27", "kops edit cluster"},
	{"feature-gates", "against its lock", Fail, withComponent(kubeletWith("", map[string]string{"AppArmor": "false"})), "locked to true", ""},
	{"feature-gates", "with its lock", Pass, withComponent(kubeletWith("", map[string]string{"AppArmor": "true"})), "", ""},
	{"feature-gates", "set by kops", Fail, func(c *cluster) {
		c.future.Components = []inspect.Component{kubeletWith("nodes", map[string]string{"JobReadyPods": "true"})}
	}, "a default of kops", "newer kops"},

	{"component-flags", "removed", Fail, withComponent(hpaDelay), "--horizontal-pod-autoscaler-upscale-delay", "--unset spec.kubeControllerManager.horizontalPodAutoscalerUpscaleDelay"},
	{"component-flags", "removed later", Pass, withComponent(pauseImage), "", ""},

	{"pinned-versions", "the API server", Fail, withComponent(inspect.Component{Program: model.KubeAPIServer, Section: "spec.kubeAPIServer", Image: "x/api:v1.30.8"}),
		"would not move", "--unset spec.kubeAPIServer.image"},
	{"pinned-versions", "at the target", Pass, withComponent(inspect.Component{Program: model.KubeAPIServer, Image: "x/api:v1.31.9"}), "", ""},
	{"pinned-versions", "kube-proxy behind", Warn, withComponent(inspect.Component{Program: inspect.KubeProxy, Image: "x/proxy:v1.30.8"}), "kube-proxy", ""},
	{"pinned-versions", "kube-proxy ahead", Fail, withComponent(inspect.Component{Program: inspect.KubeProxy, Image: "x/proxy:v1.32.0"}), "kube-proxy", ""},
	{"pinned-versions", "containerd", Warn, withWorkerSpec(v1alpha2.InstanceGroupSpec{Containerd: &v1alpha2.ContainerdConfig{Version: new("1.7.2")}}), "group nodes", ""},

	{"node-os", "dropped by kops", Fail, func(c *cluster) { c.kops, c.nodes[3].Traits.Image = v("1.36.2"), "Amazon Linux 2" }, "kops dropped in 1.36", "spec.image"},
	{"node-os", "its successor", Pass, func(c *cluster) { c.kops, c.nodes[3].Traits.Image = v("1.36.2"), "Amazon Linux 2023.6.20250101" }, "", ""},
	{"node-os", "cgroup v1", Fail, func(c *cluster) { c.to("1.35.0"); c.nodes[3].Traits.Image = "Ubuntu 20.04.6 LTS" }, "cgroup v1", ""},
	{"node-os", "cgroup v1 while it works", Pass, func(c *cluster) { c.nodes[3].Traits.Image = "Ubuntu 20.04.6 LTS" }, "", ""},
	{"node-os", "already moving to a newer image", Pass, func(c *cluster) {
		c.kops, c.nodes[3].Traits.Image = v("1.36.2"), "Amazon Linux 2"
		c.newWorkerImage("al2023-ami-2023", "amd64")
	}, "", ""},
	{"node-os", "known only by the image's name", Fail, func(c *cluster) { c.to("1.35.0"); c.newWorkerImage("ubuntu/images/ubuntu-focal-20.04-amd64", "amd64") }, "Ubuntu 20.04", ""},

	{"container-runtime", "pinned too old", Fail, func(c *cluster) {
		edit(c.future.Groups, "nodes", func(g *inspect.GroupConfig) { g.Containerd = v("1.5.9") })
	}, "containerd 1.5.9", ""},
	{"container-runtime", "the image's own", Fail, func(c *cluster) {
		edit(c.future.Groups, "nodes", func(g *inspect.GroupConfig) { g.Containerd = model.Version{} })
		c.nodes[3].Runtime = "containerd://1.4.13"
	}, "containerd://1.4.13", "skipInstall"},

	{"addon-images", "on arm64", Fail, withCalico("v3.27.2", "arm64"), "calico/node:v3.27.2", "spec.networking.calico.version=v3.27.3"},
	{"addon-images", "on amd64", Pass, withCalico("v3.27.2", "amd64"), "", ""},
	{"addon-images", "on an arm64 group with no node yet", Fail, func(c *cluster) { withCalico("v3.27.2", "amd64")(c); c.newWorkerImage("x", "arm64") }, "arm64", ""},
	{"addon-images", "installed by the user", Fail, func(c *cluster) { c.daemonSets, c.nodes[4].Traits.Architecture = []model.DaemonSet{canal}, "arm64" }, "kube-system/canal", "v3.27.3"},
	{"addon-images", "replaced by the upgrade", Pass, func(c *cluster) { c.daemonSets = []model.DaemonSet{canal}; withCalico("v3.27.3", "arm64")(c) }, "", ""},

	{"karpenter-version", "too old", Fail, func(c *cluster) { c.runs(model.Karpenter, "x/karpenter/controller:0.37.0") }, "needs 1.0.5", "Upgrade Karpenter"},
	{"karpenter-version", "new enough", Pass, func(c *cluster) { c.runs(model.Karpenter, "x/karpenter/controller:1.0.5") }, "", ""},
	{"karpenter-version", "only a digest", Unknown, func(c *cluster) { c.runs(model.Karpenter, "x/karpenter/controller@sha256:ab") }, "does not show", ""},
	{"karpenter-version", "kops's own", Warn, func(c *cluster) {
		c.Karpenter, c.future.Addons = true, []inspect.Addon{{Images: []string{"x/karpenter/controller:v0.31.3"}}}
	}, "0.31.3", "--kops"},
	{"autoscaler-version", "the user's own", Warn, func(c *cluster) { c.runs(model.ClusterAutoscaler, "x/cluster-autoscaler:v1.30.1") }, "not built for 1.31", ""},
	{"autoscaler-version", "kops's own", Pass, func(c *cluster) {
		c.runs(model.ClusterAutoscaler, "x/cluster-autoscaler:v1.30.1")
		c.ManagedAutoscaler = true
	}, "", ""},
	{"autoscaler-version", "kops's own, pinned", Warn, func(c *cluster) {
		c.ManagedAutoscaler, c.spec.Cluster.ClusterAutoscaler = true, &v1alpha2.ClusterAutoscalerConfig{Image: new("x/ca:v1.29.0")}
	}, "pinned", "--unset spec.clusterAutoscaler.image"},

	{"removed-apis", "by this hop", Warn, func(c *cluster) { c.deprecated = []inspect.DeprecatedAPI{{Name: "things/v1beta1", RemovedIn: 31}} }, "things/v1beta1", "audit log"},
	{"removed-apis", "later", Pass, func(c *cluster) { c.deprecated = []inspect.DeprecatedAPI{{Name: "things/v1beta1", RemovedIn: 32}} }, "", ""},
}
