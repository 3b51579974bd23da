package checks

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

var basicScenarios = []scenario{
	{"cloud-provider", "another cloud", Fail, func(c *cluster) { c.Cloud = "gce" }, "only AWS", "kops reconcile"},
	{"version-path", "a downgrade", Fail, func(c *cluster) { c.to("1.30.2") }, "--to cannot lower it", "--to 1.30.8"},
	{"version-path", "a skipped minor", Fail, func(c *cluster) { c.to("1.32.5") }, "skips a minor", "--via"},
	{"version-path", "workers too far behind", Fail, func(c *cluster) { c.nodes[3].Kubelet = v("1.27.4") }, "more than 3 minors", "--to 1.30.8"},
	{"version-path", "a newer control plane is published", Fail, func(c *cluster) { c.publish(&c.groups[0], v("1.31.10")) }, "already has", ""},
	{"kops-version", "older than the target", Fail, func(c *cluster) { c.kops = v("1.31.0"); c.to("1.31.9", "1.32.0") }, "older than Kubernetes", "kops 1.32"},
	{"kops-version", "older than the store", Fail, func(c *cluster) { c.lastKops = v("1.32.4") }, "last updated by kops 1.32.4", "--kops"},
	{"kops-version", "too new for the first hop", Fail, func(c *cluster) { c.kops = v("1.36.2"); c.to("1.30.13") }, "no longer accepts", ""},
	{"api-access", "no route", Fail, func(c *cluster) { c.apiErr = errors.New("i/o timeout") }, "cannot be reached", "--api-server"},
	{"cluster-validates", "a broken pod", Fail, func(c *cluster) { c.failures = []model.Failure{{Name: "dns", Message: "dns is not ready"}} }, "1 fault", "kops validate"},
	{"cluster-validates", "a worker that is joining", Warn, func(c *cluster) {
		c.workers().Instances[0].LaunchedAt = time.Now()
		c.pods = append(c.pods, model.Pod{Namespace: "kube-system", Name: "cni-x", Node: "nodes-0", Controller: "DaemonSet"})
		c.failures = []model.Failure{{Name: "nodes-0"}, {Name: "kube-system/cni-x"}, {Name: "nodes"}}
	}, "still joining", ""},
	{"cluster-validates", "a pod that has come with a worker during the plan", Warn, func(c *cluster) {
		c.workers().Instances[0].LaunchedAt = time.Now()
		c.failures = []model.Failure{{Type: "Pod", Name: "kube-system/cni-x"}}
	}, "still joining", ""},
	{"cluster-validates", "a DaemonSet that fails on a canary which was taken back", Warn, func(c *cluster) {
		c.options.Parallel, c.workers().Template.Digest, c.workers().Instances[0].Digest = model.AutoParallel, "good", "bad"
		c.pods = append(c.pods, model.Pod{Namespace: "kube-system", Name: "cni-x", Node: "nodes-0", Controller: "DaemonSet"})
		c.failures = []model.Failure{{Type: "Pod", Name: "kube-system/cni-x"}}
	}, "replaced", ""},
	{"cluster-validates", "workers that are too new", Warn, func(c *cluster) {
		c.nodes[3].Kubelet, c.failures = v("1.31.9"), []model.Failure{{Name: "calico-node"}}
	}, "finishing the control plane", ""},
	{"karpenter", "a pool that boots as a group", Pass, withPool(model.NodePool, "nodes", `{}`), "can be upgraded", ""},
	{"karpenter", "a pool that kops does not configure", Fail, withPool(model.NodePool, "", `{}`), "cannot reach them", "user data"},
	{"karpenter", "a Provisioner of the user's", Fail, withPool(model.Provisioner, "nodes", `{}`), "cannot reach them", ""},
	{"karpenter", "a static pool at its limit", Fail, withPool(model.NodePool, "nodes", `{"replicas":3,"limits":{"nodes":"3"}}`), "as many replicas as limits.nodes", `"nodes":"4"`},
	{"karpenter", "a static pool with room", Pass, withPool(model.NodePool, "nodes", `{"replicas":3,"limits":{"nodes":4}}`), "can be upgraded", ""},
	{"karpenter", "before 1.0", Fail, withPool(model.BetaNodePool, "nodes", `{}`), "older than 1.0", "Upgrade Karpenter"},
	{"karpenter-eviction", "a grace period", Fail, withPool(model.NodePool, "nodes", `{"template":{"spec":{"terminationGracePeriod":"1h"}}}`), "overrides", "--skip-check"},
	{"karpenter-eviction", "a last ready replica", Fail, func(c *cluster) {
		withPool(model.NodePool, "nodes", "{}")(c)
		for i := range c.nodes {
			c.nodes[i].NodePool = "nodes"
		}
		c.addPods("db", "StatefulSet", 2)[1].Ready = false
	}, "only ready replica", "another replica"},
	{"karpenter-drift", "a node that must not be disrupted", Warn, func(c *cluster) {
		c.nodes[3].Karpenter, c.nodes[3].DoNotDisrupt = true, true
	}, "the node nodes-0", "annotate node nodes-0 karpenter.sh/do-not-disrupt-"},
	{"karpenter-drift", "a pod that must not be disrupted", Warn, func(c *cluster) {
		c.nodes[3].Karpenter = true
		c.pods = append(c.pods, model.Pod{Namespace: "ml", Name: "train", Node: "nodes-0", DoNotDisrupt: true})
	}, "the pod ml/train", "annotate pod train"},
	{"mode", "terraform built it", Fail, func(c *cluster) {
		for i := range c.groups {
			c.groups[i].Pinned = true
		}
	}, "make its state out of date", "--terraform-dir"},
	{"mode", "kops built it", Fail, func(c *cluster) { c.options.Mode = state.Terraform }, "not through terraform", ""},
	{"planned-changes", "a deletion", Fail, func(c *cluster) { c.changes = deletion }, "1 change", "--allow-change LB/api"},
	{"planned-changes", "an allowed deletion", Warn, func(c *cluster) { c.changes, c.options.AllowChanges = deletion, []string{"LB/api"} }, "allowed", ""},
}

var deletion = model.Changes{{Address: "LB/api", Action: "delete", Kind: model.Destructive}}

func withPool(kind model.PoolKind, bootsAs, spec string) func(*cluster) {
	return func(c *cluster) {
		c.pools, c.classes = []model.Pool{{Kind: kind, Name: "spot", Class: "c", Spec: []byte(spec)}}, []model.NodeClass{{Name: "c", Group: bootsAs}}
	}
}

func withKops(version string, change func(*v1alpha2.ClusterSpec)) func(*cluster) {
	return func(c *cluster) {
		c.kops = v(version)
		change(&c.spec.Cluster)
	}
}

func withNetworking(kops string, network v1alpha2.NetworkingSpec) func(*cluster) {
	return withKops(kops, func(s *v1alpha2.ClusterSpec) { s.LegacyNetworking, s.KubeProxy = &network, &v1alpha2.KubeProxyConfig{} })
}

func withWorkerSpec(spec v1alpha2.InstanceGroupSpec) func(*cluster) {
	return func(c *cluster) { c.spec.Groups["nodes"] = spec }
}

var (
	socatHook  = []v1alpha2.HookSpec{{Name: "relay", Manifest: "ExecStart=/usr/bin/socat - tcp:x"}}
	pauseImage = inspect.Component{Program: inspect.Kubelet, Section: "spec.kubelet", Fields: []string{"podInfraContainerImage"}}
	withoutDNS = withKops("1.36.2", func(s *v1alpha2.ClusterSpec) {
		s.Topology = &v1alpha2.TopologySpec{LegacyDNS: &v1alpha2.DNSSpec{Type: "None"}}
	})
	zero = new(intstr.FromInt(0))
)

var kopsScenarios = []scenario{
	{"kops-settings", "docker", Fail, withKops("1.32.0", func(s *v1alpha2.ClusterSpec) { s.Docker = &v1alpha2.DockerConfig{} }), "Docker", ""},
	{"kops-settings", "a dropped field", Fail, func(c *cluster) { c.kops = v("1.35.0"); c.configure(pauseImage) }, "podInfraContainerImage", ""},
	{"kops-settings", "that field before it is dropped", Pass, func(c *cluster) { c.configure(pauseImage) }, "", ""},
	{"kops-settings", "etcd 3.4", Fail, withKops("1.36.2", func(s *v1alpha2.ClusterSpec) {
		s.EtcdClusters = []v1alpha2.EtcdClusterSpec{{Name: "main", Version: "3.4.13"}}
	}), "3.4", ""},
	{"kops-settings", "a local addon", Fail, withKops("1.36.2", func(s *v1alpha2.ClusterSpec) { s.Addons = []v1alpha2.AddonSpec{{Manifest: "file:///a"}} }), "file://", ""},
	{"kops-settings", "the old Karpenter", Fail, func(c *cluster) { c.kops, c.Karpenter = v("1.34.0"), true }, "Karpenter 0.31", "Uninstall"},
	{"kops-settings", "a hook's tool", Warn, withKops("1.34.0", func(s *v1alpha2.ClusterSpec) { s.Hooks = socatHook }), "relay uses socat", "spec.packages"},
	{"kops-settings", "a hook's tool in packages", Pass, withKops("1.34.0", func(s *v1alpha2.ClusterSpec) { s.Hooks, s.Packages = socatHook, []string{"socat"} }), "", ""},
	{"kops-settings", "containerd's old schema", Warn, withKops("1.36.2", func(s *v1alpha2.ClusterSpec) {
		s.Containerd = &v1alpha2.ContainerdConfig{ConfigAdditions: map[string]intstr.IntOrString{`plugins."io.containerd.grpc.v1.cri".x`: {}}}
	}), "version 3", ""},
	{"kops-settings", "containerd's whole configuration", Warn, func(c *cluster) {
		c.kops, c.spec.Cluster.Containerd = v("1.34.0"), &v1alpha2.ContainerdConfig{ConfigOverride: new("version = 2")}
		c.to("1.31.9", "1.32.5")
	}, "containerd 2", ""},
	{"kops-settings", "no RBAC", Warn, withKops("1.36.2", func(s *v1alpha2.ClusterSpec) { s.Authorization = nil }), "RBAC", ""},
	{"kops-settings", "a classic load balancer", Warn, withKops("1.36.2", func(s *v1alpha2.ClusterSpec) {
		s.LegacyAPI = &v1alpha2.APISpec{LoadBalancer: &v1alpha2.LoadBalancerAccessSpec{}}
	}), "Classic", ""},
	{"kops-settings", "a health check that terraform cannot apply", Warn, func(c *cluster) { withoutDNS(c); c.options.Mode = state.External }, "no matcher", "override"},
	{"kops-settings", "that health check in direct mode", Pass, withoutDNS, "", ""},
	{"kops-settings", "an ordinary cluster under 1.37", Pass, withKops("1.37.0", func(*v1alpha2.ClusterSpec) {}), "kops 1.37", ""},
	{"kops-settings", "gossip under 1.37", Fail, func(c *cluster) { c.kops, c.Name = v("1.37.0"), "a.k8s.local" }, "gossip", "with kops 1.36"},
	{"kops-settings", "gossip's settings", Fail, withKops("1.37.0", func(s *v1alpha2.ClusterSpec) { s.GossipConfig = &v1alpha2.GossipConfig{} }), "gossipConfig", ""},
	{"kops-settings", "an old containerd", Fail, withKops("1.37.0", func(s *v1alpha2.ClusterSpec) { s.Containerd = &v1alpha2.ContainerdConfig{Version: new("2.0.5")} }), "containerd 2.0.5", "--unset"},
	{"networking", "kopeio", Fail, withNetworking("1.37.0", v1alpha2.NetworkingSpec{Kopeio: &v1alpha2.KopeioNetworkingSpec{}}), "kopeio", ""},
	{"kops-settings", "gossip", Warn, func(c *cluster) { c.kops, c.Name = v("1.36.2"), "a.k8s.local" }, "gossip", ""},

	{"networking", "weave", Fail, withNetworking("1.32.0", v1alpha2.NetworkingSpec{Weave: &v1alpha2.WeaveNetworkingSpec{}}), "weave", ""},
	{"networking", "canal", Fail, withNetworking("1.32.0", v1alpha2.NetworkingSpec{Canal: &v1alpha2.CanalNetworkingSpec{}}), "canal", ""},
	{"networking", "flannel with kops 1.31", Fail, withNetworking("1.31.0", v1alpha2.NetworkingSpec{Flannel: &v1alpha2.FlannelNetworkingSpec{}}), "flannel", ""},
	{"networking", "flannel with kops 1.32", Pass, withNetworking("1.32.0", v1alpha2.NetworkingSpec{Flannel: &v1alpha2.FlannelNetworkingSpec{}}), "", ""},
	{"networking", "an old Cilium", Fail, withNetworking("1.34.0", v1alpha2.NetworkingSpec{Cilium: &v1alpha2.CiliumNetworkingSpec{Version: "v1.16.7"}}),
		"only 1.18", "--unset spec.networking.cilium.version"},
	{"networking", "eBPF with kube-proxy", Fail, withNetworking("1.36.2", v1alpha2.NetworkingSpec{Calico: &v1alpha2.CalicoNetworkingSpec{BPFEnabled: true}}),
		"eBPF", "spec.kubeProxy.enabled=false"},

	{"machine-images", "an ID that is gone", Fail, withWorkerSpec(v1alpha2.InstanceGroupSpec{Image: "ami-9"}), "ami-9 of the group nodes does not exist", "kops edit instancegroup nodes"},
	{"machine-images", "a name that kops cannot resolve", Fail, func(c *cluster) {
		c.spec.Groups["nodes"] = v1alpha2.InstanceGroupSpec{Image: "1/old-*"}
		c.renderErr = errors.New(`kops edit failed: could not find Image for "1/old-*"`)
	}, "1/old-*", ""},
	{"machine-images", "a name that resolves anew", Warn, func(c *cluster) { c.newWorkerImage("ubuntu-noble-24.04", "amd64") }, "from the image ami-1 to ami-2", "spec.image=ami-1"},

	{"render", "kops refuses", Fail, func(c *cluster) { c.renderErr = errors.New("spec.foo: Forbidden") }, "spec.foo: Forbidden", "kops edit cluster"},
	{"render", "a missing permission", Unknown, func(c *cluster) { c.renderErr = errors.New("StatusCode: 403, AccessDenied") }, "AccessDenied", ""},

	{"groups-roll", "draining is off", Fail, withRollingUpdate(model.RollingUpdate{DrainAndTerminate: new(false)}),
		"drainAndTerminate", "spec.rollingUpdate.drainAndTerminate=true"},
	{"groups-roll", "no concurrency", Fail, withRollingUpdate(model.RollingUpdate{MaxSurge: zero, MaxUnavailable: zero}), "at zero", "maxUnavailable=1"},
	{"groups-roll", "no surge", Pass, withRollingUpdate(model.RollingUpdate{MaxSurge: zero}), "", ""},

	{"addons-applied", "an old hash", Warn, func(c *cluster) { c.applied[0].Hash = "old" }, "coredns", ""},
}
