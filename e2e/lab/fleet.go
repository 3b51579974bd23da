package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

// A machine is an EC2 instance and what runs on it.
type machine struct {
	ec2Instance
	boot       bootConfig
	launched   time.Time
	started    time.Time // zero while it waits in a warm pool
	stuckSince time.Time // when nodeup first met a hash mismatch
	terminated time.Time

	system *system // nil until nodeup has succeeded
	joined bool
	server server
	// real is nil unless it has a real kubelet.
	real *host.Machine

	powered  context.Context // ends with the instance
	powerOff context.CancelFunc
}

// A system is what nodeup has set up on a machine. It never changes afterwards.
type system struct {
	versions
	role        Role
	launched    time.Time
	kopsVersion string
	node        *corev1.Node
	staticPods  []*corev1.Pod
	config      *nodeupConfig
}

func (m *machine) up() bool { return m.system != nil && m.terminated.IsZero() }

// fleet follows the account's instances and boots them. All the lab's loops
// meet here, under one lock, and none does I/O while it holds that.
type fleet struct {
	lab *Lab

	mu       sync.Mutex
	account  *snapshot
	machines []*machine // in the order of their launch
	api      *apiSession
	watcher  watcher
	// connections counts those that the load balancer has passed on.
	connections int
}

// update takes in the state of the account after a write.
func (f *fleet) update(s *snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.account = s
	now := time.Now()
	for _, instance := range s.Instances {
		m := f.find(instance.ID)
		if m == nil {
			m = &machine{ec2Instance: instance, boot: parseUserData(instance.UserData), launched: now}
			m.powered, m.powerOff = context.WithCancel(f.lab.life)
			f.machines = append(f.machines, m)
			f.lab.event("%s of %s launched", m.ID, m.Group)
		}
		switch {
		case instance.State == "running" && m.started.IsZero():
			m.started = now
		case instance.State == "terminated" && m.terminated.IsZero():
			m.terminated = now
			m.powerOff()
			f.lab.event("%s of %s terminated", m.ID, m.Group)
			f.checkTermination(m)
		}
	}
	f.checkAccount()
}

func (f *fleet) find(id string) *machine {
	if i := slices.IndexFunc(f.machines, func(m *machine) bool { return m.ID == id }); i >= 0 {
		return f.machines[i]
	}
	return nil
}

// run does what is due to the passing of time.
func (f *fleet) run(ctx context.Context) {
	for sleep(ctx, tick) {
		f.mu.Lock()
		for _, m := range f.machines {
			due := !m.started.IsZero() && time.Since(m.started) >= f.lab.options.BootDelay
			if due && m.system == nil && m.terminated.IsZero() && m.boot.role != Bastion {
				if err := f.runNodeup(m); err != nil {
					f.lab.fail(fmt.Errorf("booting %s of %s: %w", m.ID, m.Group, err))
				}
			}
		}
		f.checkHashes()
		f.checkMajority()
		f.mu.Unlock()
	}
}

// runNodeup makes one attempt. Like the real one, it is retried for ever.
func (f *fleet) runNodeup(m *machine) error {
	if m.boot.role != ControlPlane && !f.api.serving() {
		return nil // the others need the control plane in order to join
	}
	content, matches := m.boot.fetch(f.account)
	if !matches {
		if m.stuckSince.IsZero() {
			m.stuckSince = time.Now()
			f.lab.event("%s of %s cannot boot: nodeup config hash mismatch", m.ID, m.Group)
		}
		return nil
	}
	config, versions, err := parseNodeupConfig(content)
	if err != nil {
		return err
	}
	pods, err := staticPods(config, f.account)
	if errors.Is(err, errNotPublished) {
		return nil
	} else if err != nil {
		return err
	}
	m.system = &system{
		versions:    versions,
		role:        m.boot.role,
		launched:    m.launched,
		kopsVersion: m.boot.kopsVersion,
		node:        newNode(m, config, versions.kubelet),
		staticPods:  pods,
		config:      config,
	}
	switch {
	case f.lab.options.Real:
		f.startReal(m)
	case f.lab.options.Strict && m.boot.role == ControlPlane:
		f.startServer(m)
	}
	f.checkSkew(m)
	return nil
}

// systems returns those of the machines that are up. A control-plane machine's kubelet needs its own API server.
func (f *fleet) systems() []*system {
	f.mu.Lock()
	defer f.mu.Unlock()
	var systems []*system
	for _, m := range f.machines {
		if m.up() && (!f.lab.options.hasOwnServers() || m.boot.role != ControlPlane || m.server.ready) {
			systems = append(systems, m.system)
		}
	}
	return systems
}

// newestControlPlane returns nil when no control-plane machine is up.
func (f *fleet) newestControlPlane() *system {
	var newest *system
	for _, s := range f.systems() {
		if s.role == ControlPlane && (newest == nil || s.apiServer.AtLeast(newest.apiServer)) {
			newest = s
		}
	}
	return newest
}

// leadingControlPlane is the machine whose version the controllers run at. Where each machine has an API server of
// its own that is the oldest, since no controller may be newer than a server.
func (f *fleet) leadingControlPlane() *system {
	leading := f.newestControlPlane()
	for _, s := range f.systems() {
		if f.lab.options.hasOwnServers() && leading != nil && s.role == ControlPlane && s.apiServer.LessThan(leading.apiServer) {
			leading = s
		}
	}
	return leading
}

func (f *fleet) snapshot() *snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.account
}

// session is the last one to have started.
func (f *fleet) session() *apiSession {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.api
}

func (f *fleet) setAPI(api *apiSession) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.api = api
}

func (f *fleet) hasJoined(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.find(id).joined
}

func (f *fleet) markJoined(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.find(id)
	m.joined = true
	f.lab.event("%s of %s joined at %s", m.ID, m.Group, m.system.kubelet)
}

// nodeLinger is how long a Node outlasts its instance, where machines have their own servers. The cloud controller takes about a minute.
const nodeLinger = 10 * time.Second

// hasEnded tells a Node of ours that is due to be removed from one that a test made.
func (f *fleet) hasEnded(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.find(id)
	return m != nil && !m.terminated.IsZero() && (!f.lab.options.hasOwnServers() || time.Since(m.terminated) > nodeLinger)
}

// allJoined returns the API server once no machine is on its way in or out.
func (f *fleet) allJoined() (*apiSession, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.api.serving() {
		return nil, errAPIDown
	}
	for _, m := range f.machines {
		expected := !m.started.IsZero() && m.terminated.IsZero() && m.boot.role != Bastion
		if expected && !m.joined {
			return nil, fmt.Errorf("%s of %s has not joined", m.ID, m.Group)
		}
		if _, err := f.api.nodes.Get(m.ID); err == nil && !expected {
			return nil, fmt.Errorf("%s of %s still has a Node", m.ID, m.Group)
		}
	}
	return f.api, nil
}
