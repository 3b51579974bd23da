package checks

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func nodeSettings(text string) specdiff.Settings {
	settings, err := inspect.NodeSettings([]byte(text))
	if err != nil {
		panic(err)
	}
	return settings
}

// withConfigs gives a group its nodeupconfig: as published, as rendered at today's version, and as rendered for the target.
func (c *cluster) withConfigs(group, published, asIs, future string) {
	for config, text := range map[*inspect.Config]string{
		&c.published: "KubernetesVersion: 1.30.8\n" + published, &c.asIs: "KubernetesVersion: 1.30.8\n" + asIs, &c.future: "KubernetesVersion: 1.31.9\n" + future,
	} {
		edit(config.Groups, group, func(g *inspect.GroupConfig) { g.Settings = nodeSettings(text) })
	}
}

func withAPIServer(now, next string) func(*cluster) {
	return func(c *cluster) {
		const section = "APIServerConfig: {KubeAPIServer: {%s}}"
		c.withConfigs("control-plane-a", fmt.Sprintf(section, now), fmt.Sprintf(section, next), fmt.Sprintf(section, next))
	}
}

func withCompleted(now, next string) func(*cluster) {
	return func(c *cluster) {
		c.published.Settings, _ = inspect.ClusterSettings([]byte("spec: {" + now + "}"))
		c.future.Settings, _ = inspect.ClusterSettings([]byte("spec: {" + next + "}"))
	}
}

func withCAs(now, next string) func(*cluster) {
	bundle := func(names string) (text string) {
		for _, name := range names {
			text += `-----BEGIN CERTIFICATE-----\n` + string(name) + `\n-----END CERTIFICATE-----\n`
		}
		return `CAs: {kubernetes-ca: "` + text + `"}`
	}
	return func(c *cluster) { c.withConfigs("nodes", bundle(now), bundle(next), bundle(next)) }
}

// neverRolled has the workers run an earlier nodeupconfig than the published one.
func (c *cluster) neverRolled(earlier, since string) {
	c.withConfigs("nodes", since, since, since)
	c.earlier = [][]byte{[]byte("KubernetesVersion: 1.29.0"), []byte("KubernetesVersion: 1.30.8\n" + earlier)}
	for i := range c.workers().Instances {
		c.workers().Instances[i].ConfigHash = model.NodeConfig{Raw: c.earlier[1]}.Hash()
	}
}

func withSchedulerFile(content string) func(*cluster) {
	return func(c *cluster) {
		c.withConfigs("control-plane-a", "", "", fmt.Sprintf("FileAssets: [{content: %q}]", "kind: KubeSchedulerConfiguration\n"+content))
	}
}

var settingScenarios = []scenario{
	{"pending-changes", "only the version", Pass, func(c *cluster) {
		c.withConfigs("nodes", "KubeProxy: {image: a}", "KubeProxy: {image: a}", "KubeProxy: {image: b}")
	}, "", ""},
	{"pending-changes", "a kubelet setting under terraform", Warn, func(c *cluster) {
		c.options.Mode = state.Terraform
		c.withConfigs("nodes", "KubeletConfig: {maxPods: 110}", "KubeletConfig: {maxPods: 20}", "KubeletConfig: {maxPods: 20}")
	}, "1 setting for edits", ""},

	{"trust-settings", "another issuer", Fail, withAPIServer("serviceAccountIssuer: a", "serviceAccountIssuer: b"), "serviceAccountIssuer: a → b", "--set spec.kubeAPIServer.serviceAccountIssuer=a"},
	{"trust-settings", "another issuer, with the old one kept", Pass, withAPIServer("serviceAccountIssuer: a", "serviceAccountIssuer: b, additionalServiceAccountIssuers: [a]"), "", ""},
	{"trust-settings", "an audience more", Pass, withAPIServer("apiAudiences: [a]", "apiAudiences: [b, a]"), "", ""},
	{"trust-settings", "an audience less", Fail, withAPIServer("apiAudiences: [a, b]", "apiAudiences: [b]"), "loses a", "apiAudiences=a --set spec.kubeAPIServer.apiAudiences=b"},
	{"trust-settings", "RBAC comes on", Fail, withAPIServer("authorizationMode: AlwaysAllow", "authorizationMode: 'Node,RBAC'"), "authorizationMode", ""},
	{"trust-settings", "a log level", Pass, withAPIServer("logLevel: 2", "logLevel: 4"), "", ""},
	{"trust-settings", "a CA more", Pass, withCAs("a", "ba"), "", ""},
	{"trust-settings", "a CA less", Fail, withCAs("ab", "b"), "CAs.kubernetes-ca: loses (hidden)", "rotation"},
	{"trust-settings", "another network", Fail, withCompleted("networking: {calico: {}}", "networking: {cilium: {ipam: eni}}"), "networking: calico → cilium", "separately from an upgrade"},
	{"trust-settings", "another backup store", Fail, withCompleted("etcdClusters: [{name: main, backups: {backupStore: a}}]", "etcdClusters: [{name: main, backups: {backupStore: b}}]"), "backupStore", ""},
	{"trust-settings", "encryption goes off", Fail, withCompleted("encryptionConfig: true", ""), "encryptionConfig: true → unset", ""},
	{"trust-settings", "encryption comes on", Pass, withCompleted("encryptionConfig: false", "encryptionConfig: true"), "", ""},
	{"trust-settings", "published and never rolled, by the bucket's versions", Fail, func(c *cluster) {
		c.neverRolled("KubeletConfig: {clusterDomain: a}", "KubeletConfig: {clusterDomain: b}")
	}, "kubelet.clusterDomain: a → b", ""},
	{"trust-settings", "published and never rolled, by the API server's flags", Fail, func(c *cluster) {
		withAPIServer("serviceAccountIssuer: b", "serviceAccountIssuer: b")(c)
		c.pods = append(c.pods, model.Pod{Node: "control-plane-a-0", Static: true, TrustFlags: map[string][]string{"service-account-issuer": {"a"}}})
	}, "serviceAccountIssuer: a → b", ""},
	{"trust-settings", "published, never rolled, and put back", Pass, func(c *cluster) {
		withAPIServer("serviceAccountIssuer: b", "serviceAccountIssuer: a")(c)
		c.pods = append(c.pods, model.Pod{Node: "control-plane-a-0", Static: true, TrustFlags: map[string][]string{"service-account-issuer": {"a"}}})
	}, "", ""},
	{"trust-settings", "published, never rolled, and no longer there", Warn, func(c *cluster) { c.neverRolled("", ""); c.earlier = nil }, "nodes of nodes run an earlier", "versioning"},

	{"pod-range", "the controller manager has its own", Pass, func(c *cluster) {
		own := &v1alpha2.KubeControllerManagerConfig{ClusterCIDR: "10.4.0.0/16"}
		c.published.Completed.KubeControllerManager, c.future.Completed.KubeControllerManager = own, own
		c.nodes[3].PodRanges = []netip.Prefix{netip.MustParsePrefix("10.4.1.0/24")}
	}, "10.4.0.0/16", ""},

	{"feature-gates", "removed in 1.37", Fail, func(c *cluster) {
		c.to("1.37.0")
		c.configure(kubeletWith("nodes", map[string]string{"SidecarContainers": "true"}))
	}, "removed in 1.37", ""},
	{"removed-names", "an API version", Fail, func(c *cluster) {
		c.future.Completed.KubeAPIServer = &v1alpha2.KubeAPIServerConfig{RuntimeConfig: map[string]string{"resource.k8s.io/v1alpha2/claims": "false", "api/beta": "true"}}
	}, "resource.k8s.io/v1alpha2 was removed in 1.31", "--unset spec.kubeAPIServer.runtimeConfig --set spec.kubeAPIServer.runtimeConfig=api/beta=true`"},
	{"removed-names", "one that goes later", Pass, func(c *cluster) {
		c.future.Completed.KubeAPIServer = &v1alpha2.KubeAPIServerConfig{RuntimeConfig: map[string]string{"networking.k8s.io/v1alpha1": "true"}}
	}, "", ""},
	{"removed-names", "a controller", Fail, func(c *cluster) {
		c.to("1.37.0")
		c.future.Completed.KubeControllerManager = &v1alpha2.KubeControllerManagerConfig{Controllers: []string{"*", "-route"}}
	}, "route was removed in 1.37", "controllers=*'`"},
	{"removed-names", "a scheduler plugin", Fail, withSchedulerFile("profiles: [{pluginConfig: [{name: EBSLimits}]}]"), "EBSLimits was removed in 1.31", ""},
	{"removed-names", "that plugin, disabled", Pass, withSchedulerFile("profiles: [{plugins: {filter: {disabled: [{name: EBSLimits}]}}}]"), "", ""},
}

func TestSettingsAreGroupedByCause(t *testing.T) {
	c := healthy()
	c.kops = v("1.35.0")
	c.spec.Written["nodes"] = specdiff.Settings{"kubelet.maxPods": {}, "kubelet.allowedUnsafeSysctls": {}, "hooks[a].manifest": {}}
	c.withConfigs("nodes",
		"containerdConfig: {version: 1.7.25}\nKubeProxy: {image: a}\nHooks: [[{manifest: hunter2}]]\nKubeletConfig: {maxPods: 110, allowedUnsafeSysctls: [a, b]}",
		"containerdConfig: {version: 2.1.0}\nKubeProxy: {image: b}\nHooks: [[{manifest: hunter3}]]\nKubeletConfig: {maxPods: 20, allowedUnsafeSysctls: [b, c]}",
		"containerdConfig: {version: 2.1.0}\nKubeProxy: {image: c}\nHooks: [[{manifest: hunter3}]]\nKubeletConfig: {maxPods: 20, allowedUnsafeSysctls: [c]}")
	for _, zone := range []string{"a", "b", "c"} {
		c.withConfigs("control-plane-"+zone, "", "", "")
	}

	changes, err := c.facts().SettingChanges()

	require.NoError(t, err)
	var lines []string
	for _, change := range changes {
		lines = append(lines, string(change.Cause)+" "+change.String())
	}
	require.Equal(t, []string{
		"edit hooks[0][0].manifest: changes (hidden) (in nodes)",
		"edit kubelet.allowedUnsafeSysctls: loses a; gains c (in nodes)",
		"edit kubelet.maxPods: 110 → 20 (in nodes)",
		"kops containerd.version: 1.7.25 → 2.1.0 (in nodes)",
		"version kubeProxy.image: a → c (in nodes)",
		"version kubelet.allowedUnsafeSysctls: loses b (in nodes)",
		"version kubernetesVersion: 1.30.8 → 1.31.9",
	}, lines)
}

func TestWhatWasPublishedAndNeverRolledIsShown(t *testing.T) {
	c := healthy()
	c.spec.Written[""]["kubelet.maxPods"] = specdiff.Setting{}
	c.neverRolled("KubeletConfig: {maxPods: 110}", "KubeletConfig: {maxPods: 20}")

	require.Equal(t, []string{"kubelet.maxPods: 110 → 20 (in nodes)"}, Run(c.facts()).of("pending-changes").Objects)
}
