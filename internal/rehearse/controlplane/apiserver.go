package controlplane

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// judgesOrChanges are the admission plugins that would turn down, or alter, what the cluster already has.
const judgesOrChanges = "DefaultStorageClass,DefaultTolerationSeconds,LimitRanger,PodSecurity,Priority,ResourceQuota,ServiceAccount,TaintNodesByCondition"

// StartForLoading starts an API server that takes objects as they are.
func (p *Plane) StartForLoading(ctx context.Context, set programs.Set, config Config) (err error) {
	settings := []setting{
		{flag: "disable-admission-plugins", values: []string{judgesOrChanges}},
		{flag: "allow-privileged", values: []string{"true"}},
		{flag: "watch-cache", values: []string{"false"}},
	}
	// The first API server gives the kubernetes Service its address for good.
	if _, services, err := net.ParseCIDR(config.Nodeup.Networking.ServiceClusterIPRange); err == nil {
		settings = append(settings, setting{flag: "service-cluster-ip-range", values: []string{services.String()}})
	}
	if p.api, err = p.mustStart(ctx, p.apiServer(set, settings)); err == nil {
		p.running = append(p.running, p.api)
	}
	return err
}

// StartForJudging starts an API server that knows the fields and kinds which a configuration turns on, and asks nothing else of an object.
func (p *Plane) StartForJudging(ctx context.Context, server programs.Program, config Config) error {
	settings, err := apiServerSettings(config)
	if err != nil {
		return err
	}
	deciding := []string{"feature-gates", "runtime-config", "service-cluster-ip-range", "service-node-port-range", "allow-privileged"}
	settings = append(model.Where(settings, func(s setting) bool { return slices.Contains(deciding, s.flag) }), setting{
		flag: "disable-admission-plugins", values: []string{judgesOrChanges + ",NamespaceLifecycle,RuntimeClass,DefaultIngressClass"},
	})
	if p.api, err = p.mustStart(ctx, p.apiServer(programs.Set{model.KubeAPIServer: server}, settings)); err == nil {
		p.running = append(p.running, p.api)
	}
	return err
}

func (p *Plane) startAPIServer(ctx context.Context, set programs.Set, config Config, found *Findings) error {
	settings, err := apiServerSettings(config)
	if err != nil {
		return err
	}
	if settings, err = p.replaceFiles(settings, config, found); err != nil {
		return err
	}
	if p.api, _, err = p.startAnyway(ctx, p.apiServer(set, settings), config, found); err == nil {
		p.running = append(p.running, p.api)
	}
	return err
}

func (p *Plane) apiServer(set programs.Set, settings []setting) launch {
	return launch{Program: set[model.KubeAPIServer], settings: settings, command: p.apiServerCommand, healthPath: "/readyz"}
}

// apiServerSettings adds what nodeup does to the section before it makes the flags.
func apiServerSettings(config Config) ([]setting, error) {
	server := config.Nodeup.APIServerConfig
	if server == nil || server.KubeAPIServer == nil {
		return nil, errors.New("kops rendered no API server for " + config.Group.Name)
	}
	section := server.KubeAPIServer.DeepCopy()
	if len(section.AdmissionControl) > 0 {
		section.EnableAdmissionPlugins, section.AdmissionControl = section.AdmissionControl, nil
	}
	authentication := ptr.Deref(server.Authentication, kops.AuthenticationSpec{})
	if oidc := authentication.OIDC; oidc != nil {
		section.OIDCIssuerURL, section.OIDCClientID = oidc.IssuerURL, oidc.ClientID
		section.OIDCUsernameClaim, section.OIDCUsernamePrefix = oidc.UsernameClaim, oidc.UsernamePrefix
		section.OIDCGroupsClaim, section.OIDCGroupsPrefix = new(strings.Join(oidc.GroupsClaims, ",")), oidc.GroupsPrefix
		for _, claim := range inspect.SortedKeys(oidc.RequiredClaims) {
			section.OIDCRequiredClaim = append(section.OIDCRequiredClaim, claim+"="+oidc.RequiredClaims[claim])
		}
	}
	if authentication.AWS != nil {
		section.AuthenticationTokenWebhookConfigFile = new("the one that nodeup writes")
	}
	if server.EncryptionConfigSecretHash != "" {
		section.EncryptionProviderConfig = new("the one that nodeup writes")
	}
	settings, err := flagSettings[v1alpha2.KubeAPIServerConfig](section)
	if issuers := section.AdditionalServiceAccountIssuers; len(issuers) > 0 {
		settings = append(settings, setting{field: "additionalServiceAccountIssuers", flag: "service-account-issuer", values: issuers})
	}
	return settings, err
}

// The API server dials webhooks, aggregated APIs and kubelets through a socket that does not exist.
const egressRoutes = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- {name: cluster, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: /dev/null/no-network}}}}
- {name: controlplane, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: /dev/null/no-network}}}}
`

func (p *Plane) apiServerCommand(port string, settings []setting) ([]string, error) {
	egress, err := p.write("egress.yaml", egressRoutes)
	certificate, key := p.certificate(), p.key()
	args := withOwn(withoutFlags(settings, "etcd-servers-overrides"), map[string]string{
		"bind-address": loopback, "advertise-address": loopback, "secure-port": port, "endpoint-reconciler-type": "none",
		"egress-selector-config-file": egress, "etcd-servers": urlOf(p.etcd.port),
		"etcd-cafile": certificate, "etcd-certfile": certificate, "etcd-keyfile": key,
		"client-ca-file": certificate, "tls-cert-file": certificate, "tls-private-key-file": key,
		"service-account-key-file": key, "service-account-signing-key-file": key,
		"kubelet-client-certificate": certificate, "kubelet-client-key": key,
		"requestheader-client-ca-file": certificate, "proxy-client-cert-file": certificate, "proxy-client-key-file": key,
	})
	// It needs these whichever setting has been left out.
	for flag, value := range map[string]string{
		"service-account-issuer": "https://rehearsal.invalid", "requestheader-allowed-names": "aggregator",
		"authorization-mode": "RBAC", "anonymous-auth": "false",
	} {
		if !hasFlag(settings, flag) && (flag != "anonymous-auth" || !hasFlag(settings, "authentication-config")) {
			args = append(args, "--"+flag+"="+value)
		}
	}
	// Nothing reads events, and they would be a sixth of all writes. This adds to the cluster's own --runtime-config.
	args = append(args, "--runtime-config=events.k8s.io/v1=false,/v1/events=false")
	if hasFlag(settings, "audit-log-path") {
		args = append(args, "--audit-log-maxsize=10", "--audit-log-maxbackup=1")
	}
	return args, err
}

// withOwn makes arguments in which our paths and addresses take the place of the cluster's.
func withOwn(settings []setting, own map[string]string) []string {
	flags := inspect.SortedKeys(own)
	args := argsOf(withoutFlags(settings, flags...))
	for _, flag := range flags {
		args = append(args, "--"+flag+"="+own[flag])
	}
	return args
}
