//go:build e2e

package rehearse

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

func TestEachRefusalIsTracedToItsField(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.33.9")
	f.nodeup("servers", `
APIServerConfig:
  KubeAPIServer:
    logFormat: json
    basicAuthFile: /srv/users.csv
    enableAdmissionPlugins: [NodeRestriction, PodSecurityPolicy]
    tlsCipherSuites: [TLS_NONE]
    eventTTL: 2h
    auditPolicyFile: /srv/audit.yaml
    auditLogPath: /var/log/audit.log
ControlPlaneConfig:
  KubeControllerManager:
    leaderElection: {leaderElect: true, leaderElectResourceLock: endpoints}
    allocateNodeCIDRs: true
    clusterCIDR: 100.96.0.0/11
    nodeCIDRMaskSize: 8
  KubeScheduler: {featureGates: {NoSuchGate: "true"}}
FileAssets:
- {path: /srv/audit.yaml, content: "apiVersion: audit.k8s.io/v1beta1\nkind: Policy\nrules: [{level: None}]"}
- path: /var/lib/kube-scheduler/config.yaml
  content: "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{plugins: {filter: {enabled: [{name: EBSLimits}]}}}]}"
KubeletConfig: {networkPluginName: cni, imageGCHighThresholdPercent: 120, maxPods: 50}
`)
	f.subject.Spec.Components = []inspect.Component{
		{Program: model.KubeAPIServer, Section: "spec.kubeAPIServer", Fields: []string{"appendAdmissionPlugins", "eventTTL", "auditPolicyFile"}},
		{Program: model.KubeControllerManager, Section: "spec.kubeControllerManager", Fields: []string{"nodeCIDRMaskSize"}},
	}

	requireProblems(t, f.rehearse(), map[string]string{
		"refused-setting spec.kubeAPIServer.basicAuthFile":                                  "unknown flag: --basic-auth-file",
		"refused-setting spec.kubeAPIServer.appendAdmissionPlugins":                         `"PodSecurityPolicy" is unknown`,
		"refused-setting spec.kubeAPIServer.tlsCipherSuites":                                "TLS_NONE",
		"refused-setting spec.kubeAPIServer.auditPolicyFile":                                "audit.k8s.io/v1beta1",
		"refused-setting spec.kubeControllerManager.leaderElection.leaderElectResourceLock": `must be "leases"`,
		"refused-setting spec.kubeControllerManager.nodeCIDRMaskSize":                       "mask size of cluster CIDR",
		"refused-setting spec.kubeScheduler.featureGates":                                   "NoSuchGate",
		"refused-setting KubeSchedulerConfiguration.profiles":                               "EBSLimits",
		"refused-setting spec.kubelet.networkPluginName":                                    "unknown flag: --network-plugin",
		"refused-setting spec.kubelet.imageGCHighThresholdPercent":                          "imageGCHighThresholdPercent",
	})
}

// richNodeup has what production clusters have, on IPv6. OUTSIDE stands for anything beyond this machine.
const richNodeup = `
Networking: {serviceClusterIPRange: "fd00:5e4f:ce::/108"}
APIServerConfig:
  EncryptionConfigSecretHash: abc
  Authentication:
    aws: {}
    oidc: {issuerURL: OUTSIDE, clientID: kubernetes, groupsClaims: [groups], requiredClaims: {hd: example.com}}
  KubeAPIServer:
    bindAddress: "::"
    serviceClusterIPRange: "fd00:5e4f:ce::/108"
    etcdServers: [OUTSIDE]
    etcdServersOverrides: ["/events#OUTSIDE"]
    serviceAccountIssuer: OUTSIDE
    serviceAccountJWKSURI: OUTSIDE/keys
    additionalServiceAccountIssuers: [https://old.example.com]
    authorizationMode: Node,RBAC,Webhook
    authorizationWebhookConfigFile: /srv/webhook.yaml
    auditWebhookConfigFile: /srv/webhook.yaml
    auditWebhookMode: blocking-strict
    auditPolicyFile: /srv/kubernetes/assets/audit
    auditLogPath: /var/log/audit.log
    enableAdmissionPlugins: [NodeRestriction, ImagePolicyWebhook, AlwaysPullImages]
    admissionControlConfigFile: /srv/admission.yaml
    oidcCAFile: /srv/ca.crt
    tokenAuthFile: /srv/tokens.csv
    tlsMinVersion: VersionTLS12
ControlPlaneConfig:
  KubeControllerManager: {master: OUTSIDE, useServiceAccountCredentials: true, cloudProvider: external, controllers: ["*", -ttl], tlsCertFile: /srv/a.crt}
  KubeScheduler: {master: OUTSIDE, leaderElection: {leaderElect: true}}
FileAssets:
- {name: audit, isBase64: true, content: YXBpVmVyc2lvbjogYXVkaXQuazhzLmlvL3YxCmtpbmQ6IFBvbGljeQpydWxlczogW3tsZXZlbDogTWV0YWRhdGF9XQo=}
- {path: /srv/webhook.yaml, content: "clusters: [{name: a, cluster: {server: 'OUTSIDE'}}]"}
- {path: /srv/admission.yaml, content: "plugins: [{name: ImagePolicyWebhook, configuration: {imagePolicy: {kubeConfigFile: /srv/webhook.yaml}}}]"}
- path: /var/lib/kube-scheduler/config.yaml
  content: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {kubeconfig: /var/lib/kube-scheduler/kubeconfig, qps: 50.5}
    percentageOfNodesToScore: 50
    extenders: [{urlPrefix: "OUTSIDE", filterVerb: filter}]
KubeletConfig:
  anonymousAuth: false
  cgroupDriver: systemd
  cgroupRoot: /
  evictionHard: memory.available<100Mi,nodefs.available<10%
  evictionSoft: memory.available<200Mi
  evictionSoftGracePeriod: memory.available=30s
  enforceNodeAllocatable: pods,kube-reserved
  kubeReserved: {cpu: 100m}
  kubeReservedCgroup: /kube-reserved
  featureGates: {RotateKubeletServerCertificate: "true"}
  taints: ["dedicated=a:NoSchedule"]
  shutdownGracePeriod: 30s
  shutdownGracePeriodCriticalPods: 10s
  protectKernelDefaults: true
  kubeconfigPath: /var/lib/kubelet/kubeconfig
`

func TestSoundSettingsStartAndCallNobody(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.29.4", "1.34.3"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			var connections atomic.Int32
			outside := httptest.NewUnstartedServer(http.NotFoundHandler())
			outside.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
			outside.StartTLS()
			defer outside.Close()
			f := newFixture(t, version)
			f.nodeup("servers", strings.ReplaceAll(richNodeup, "OUTSIDE", outside.URL))
			f.group("web", model.Worker, 1)
			f.workload("ReplicaSet", "default/shop", "", "web-0")

			result := f.rehearse()

			requireProblems(t, result, nil)
			require.Zero(t, connections.Load())
			require.Len(t, result.Workloads, 1, "the scheduler has placed a pod")
			notes := strings.Join(result.NotRehearsed, "\n")
			require.NotContains(t, notes, "auditPolicyFile")
			for _, note := range []string{"encryption configuration was not tried", "audit webhook was left out", "extenders were left out", "admissionControlConfigFile was left out"} {
				require.Contains(t, notes, note)
			}
		})
	}
}

func TestASettingThatChangesAndIsDroppedDoesNotPass(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.34.3")
	f.nodeup("servers", strings.ReplaceAll(richNodeup, "OUTSIDE", "https://webhook.invalid"))
	f.future("servers", func(next *inspect.GroupConfig) {
		next.Settings = specdiff.Settings{"kubeAPIServer.admissionControlConfigFile": {Values: []string{"/srv/admission.yaml"}}}
	})
	f.group("web", model.Worker, 1)

	result := f.rehearse()

	require.Len(t, result.Problems, 1)
	require.Equal(t, Problem{Kind: UntriedSetting, Field: "spec.kubeAPIServer.admissionControlConfigFile"}, Problem{Kind: result.Problems[0].Kind, Field: result.Problems[0].Field})
}
