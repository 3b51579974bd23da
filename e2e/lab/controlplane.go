package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
)

// The API server sends all that it would dial for webhooks, aggregated APIs and
// kubelets to the log server, and the rest to a socket that does not exist.
const egressTemplate = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport: {tcp: {url: "https://%s", tlsConfig: {caBundle: %q, clientCert: %q, clientKey: %q}}}
- name: controlplane
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: the-lab-has-no-network}}}
`

// Without the node lifecycle controller, a Node stays Ready with no heartbeats.
const controllers = "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector,namespace,serviceaccount,resourcequota"

func (l *Lab) startEtcd() error {
	peerAddress, err := l.reserveAddress()
	if err != nil {
		return err
	}
	client, peer := "http://"+l.etcdAddress, "http://"+peerAddress
	_, err = l.startServer(l.life, "etcd", l.serverEnv(), etcdTool.program("etcd"),
		"--data-dir="+l.path("run", "etcd"), "--unsafe-no-fsync", "--logger=zap", "--log-level=warn",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	return err
}

// runControlPlane keeps one API server running while any control-plane machine
// is up, from the binary of the newest minor among them. In a strict lab it runs only the controllers,
// and real nodes run those themselves.
func (l *Lab) runControlPlane(ctx context.Context) {
	for sleep(ctx, tick) {
		if s := l.fleet.leadingControlPlane(); s != nil {
			if err := l.serveMinor(ctx, s); err != nil {
				l.fail(err)
				return
			}
		}
	}
}

// serveMinor returns when the machines call for another minor, or for none. The
// controllers and our caches start afresh with each API server: left running,
// they would back off for up to a minute after an outage.
func (l *Lab) serveMinor(ctx context.Context, s *system) (err error) {
	binaries, err := kubernetesTool(s.apiServer)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var parts sync.WaitGroup
	defer func() {
		if ctx.Err() != nil {
			err = nil // stopped on purpose, perhaps while still starting
		}
		stop()
		parts.Wait()
		l.event("the control plane at 1.%d has stopped", s.apiServer.Minor())
	}()
	parts.Go(func() {
		for sleep(ctx, tick) {
			if leading := l.fleet.leadingControlPlane(); leading == nil || leading.apiServer.Minor() != s.apiServer.Minor() {
				stop()
			}
		}
	})
	start := func(name string, args ...string) error {
		gone, err := l.startServer(ctx, name, l.serverEnv(), binaries.program(name), args...)
		if err == nil {
			parts.Go(func() { <-gone })
		}
		return err
	}

	if !l.options.hasOwnServers() {
		if err := start("kube-apiserver", l.sharedAPIServerArgs(s)...); err != nil {
			return err
		}
	}
	if err := l.waitFor(ctx, "the API server", func(ctx context.Context) error {
		return l.Kubernetes.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}); err != nil {
		return err
	}
	loops := []func(*apiSession){l.runCloudController}
	if !l.options.Real {
		loops = []func(*apiSession){l.runKubelets, l.runAddonApplier}
		common := []string{"--kubeconfig=" + l.ownKubeconfig(), "--leader-elect=false", "--secure-port=0"}
		errControllers := start("kube-controller-manager", append(common, "--controllers="+controllers, "--kube-api-qps=100")...)
		if err := errors.Join(errControllers, start("kube-scheduler", common...)); err != nil {
			return err
		}
	}
	api, err := newAPISession(ctx, l.Kubernetes, s.apiServer.Minor())
	if err != nil {
		return err
	}
	l.fleet.setAPI(api)
	l.event("the control plane is up at 1.%d", api.minor)
	for _, loop := range loops {
		parts.Go(func() { loop(api) })
	}
	<-ctx.Done()
	return nil
}

func (l *Lab) writeEgressRoutes() error {
	routes := fmt.Appendf(nil, egressTemplate, l.logAddress, l.path("run", "ca.crt"), l.path("run", "server.crt"), l.path("run", "server.key"))
	return os.WriteFile(l.path("run", "egress.yaml"), routes, 0o600)
}

// sharedAPIServerArgs are for the one API server that stands for all, outside a strict lab.
func (l *Lab) sharedAPIServerArgs(s *system) []string {
	// That one waits for a controller that the lab does not run.
	disabled := "TaintNodesByCondition"
	if !l.options.ServiceAccounts {
		disabled += ",ServiceAccount"
	}
	return append(l.localAPIServerArgs(l.apiAddress),
		"--etcd-servers=http://"+l.etcdAddress,
		"--service-account-issuer=https://api.internal."+ClusterName,
		"--service-cluster-ip-range="+s.config.Networking.ServiceClusterIPRange,
		"--authorization-mode=RBAC", "--anonymous-auth=false", "--allow-privileged",
		"--disable-admission-plugins="+disabled,
		"--enable-priority-and-fairness=false", "--profiling=false",
	)
}

// localAPIServerArgs are the paths and addresses that any API server of the lab has.
func (l *Lab) localAPIServerArgs(address string) []string {
	host, port, _ := net.SplitHostPort(address) // We made it.
	key := l.path("run", "server.key")
	return []string{
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--client-ca-file=" + l.path("run", "ca.crt"),
		"--tls-cert-file=" + l.path("run", "server.crt"), "--tls-private-key-file=" + key,
		"--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--egress-selector-config-file=" + l.path("run", "egress.yaml"),
		"--endpoint-reconciler-type=none",
	}
}
