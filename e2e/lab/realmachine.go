package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

func (f *fleet) startReal(m *machine) {
	f.lab.background.Go(func() {
		if err := f.lab.runReal(m); err != nil && m.powered.Err() == nil {
			f.lab.fail(fmt.Errorf("running %s of %s (see its console.log): %w", m.ID, m.Group, err))
		}
	})
}

// runReal runs a machine for as long as its instance lives. The end is a cut in the power.
func (l *Lab) runReal(m *machine) error {
	logs := l.path("logs", m.ID)
	spec := host.Spec{
		Name: m.ID, Addresses: []string{m.Address}, Routed: fmt.Sprintf("100.96.%d.0/24", l.vpc.booted.Add(1)),
		ReadOnly: map[string]string{toolsMount: tool("").path()}, Writable: map[string]string{"/var/log": logs},
	}
	if m.boot.role == ControlPlane {
		seat := l.seats[m.Group]
		seat.attached.Lock()
		defer seat.attached.Unlock()
		spec.Addresses, spec.Writable["/mnt/volumes"] = append(spec.Addresses, l.memberAddress(m.Group)), l.path("run", "volumes", m.Group)
	}
	for _, dir := range spec.Writable {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	console, err := os.Create(logs + "/console.log")
	if err != nil {
		return err
	}
	defer func() { _ = console.Close() }()
	spec.Console = console
	if spec.Files, err = l.writeDisk(m, spec.Routed); err != nil {
		return err
	}
	running, err := l.vpc.Start(m.powered, spec)
	if err != nil {
		return err
	}
	l.fleet.mu.Lock()
	m.real = running
	l.fleet.mu.Unlock()
	if m.boot.role == ControlPlane {
		l.background.Go(func() { l.followMembers(m) })
		l.background.Go(func() { l.followAPIServer(m) })
	}
	return errors.Join(errors.New("it has stopped by itself"), running.Wait())
}

// followAPIServer is the load balancer's health check.
func (l *Lab) followAPIServer(m *machine) {
	config := rest.CopyConfig(l.RESTConfig)
	config.Host, config.ServerName, config.Dial, config.Timeout = "https://"+m.Address, "api.internal."+ClusterName, l.vpc.Dial, 10*time.Second
	config.Proxy = http.ProxyURL(nil)
	own, err := kubernetes.NewForConfig(config)
	if err != nil {
		l.fail(err)
		return
	}
	for wasUp := false; sleep(m.powered, 500*time.Millisecond); {
		var status int
		err := own.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(m.powered).StatusCode(&status).Error()
		// kops's check only connects, so a server that has lost etcd stays a target.
		_, isRefused := errors.AsType[*net.OpError](err)
		switch {
		case !wasUp && status == http.StatusOK:
			wasUp = true
			l.fleet.markServing(m)
		case wasUp && isRefused:
			wasUp = false
			l.fleet.markSilent(m)
		}
	}
}

func (f *fleet) markSilent(m *machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.server.hangUp()
	m.server.ready, m.server.endpoint = false, nil
	f.lab.event("the API server on %s of %s is down", m.ID, m.Group)
}

// memberPorts are those at which kops has the members of main and events answer their managers.
var memberPorts = map[string]string{"main": "3994", "events": "3995"}

// followMembers asks the members themselves, and not what the tool under test asks.
func (l *Lab) followMembers(m *machine) {
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: l.vpc.Dial}}
	defer client.CloseIdleConnections()
	for sleep(m.powered, tick) {
		versions := map[string]string{}
		for etcd, port := range memberPorts {
			if version, err := askVersion(m.powered, client, net.JoinHostPort(l.memberAddress(m.Group), port)); err == nil {
				versions[etcd] = version
			}
		}
		l.fleet.mu.Lock()
		if m.up() && !maps.Equal(versions, m.server.etcdVersions) {
			l.event("the etcd members on %s of %s: %v", m.ID, m.Group, versions)
		}
		m.server.etcdVersions = versions
		l.fleet.mu.Unlock()
	}
}

func askVersion(ctx context.Context, client *http.Client, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/version", nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var version struct{ EtcdServer string }
	err = json.NewDecoder(response.Body).Decode(&version)
	return version.EtcdServer, err
}

// EtcdVersions has the version of each member that answers on a real machine.
func (l *Lab) EtcdVersions() (versions []string) {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	for _, m := range l.fleet.machines {
		if m.up() {
			versions = slices.AppendSeq(versions, maps.Values(m.server.etcdVersions))
		}
	}
	return versions
}

// RunOn runs a script on a real machine, as over SSH.
func (l *Lab) RunOn(ctx context.Context, id, script string) (string, error) {
	l.fleet.mu.Lock()
	running := l.fleet.find(id).real
	l.fleet.mu.Unlock()
	return running.Run(ctx, script)
}
