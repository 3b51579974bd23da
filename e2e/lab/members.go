package lab

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// etcdClusters are those of a strict lab. Each has a member in every control-plane group.
var etcdClusters = []string{"main", "events"}

// A seat is what outlives the machines of one control-plane group: its members' volumes, and the names that peers know them by.
type seat struct {
	group string
	// attached is held by the machine that has the volumes.
	attached     sync.Mutex
	api          string
	client, peer map[string]string // by etcd cluster
}

// A server is what runs on a control-plane machine, where each has its own. The fleet's lock guards it.
type server struct {
	processes map[string]*os.Process // by etcd cluster, and "kube-apiserver"
	// ready is set once its API server has read from both of its members.
	ready bool
	// suspended names the processes that a fault has stopped.
	suspended map[string]bool
	// etcdVersions has, on a real machine, the members that answer.
	etcdVersions map[string]string
	// endpoint is nil until it is ready, and while it is frozen. hangUp ends the connections to it.
	endpoint *endpoint
	hangUp   context.CancelFunc
}

func (l *Lab) reserveSeats() (err error) {
	reserve := func() string {
		address, reserveErr := l.reserveAddress()
		err = cmp.Or(err, reserveErr)
		return address
	}
	l.seats = map[string]*seat{}
	for _, group := range l.controlPlaneGroups() {
		s := &seat{group: group, api: reserve(), client: map[string]string{}, peer: map[string]string{}}
		for _, cluster := range etcdClusters {
			s.client[cluster], s.peer[cluster] = "http://"+reserve(), "http://"+reserve()
		}
		l.seats[group] = s
	}
	return err
}

func (l *Lab) controlPlaneGroups() (groups []string) {
	for _, zone := range l.zones() {
		groups = append(groups, "control-plane-"+zone)
	}
	return groups
}

// runServer runs a machine's members and its API server for as long as the machine lives.
func (l *Lab) runServer(m *machine) error {
	seat := l.seats[m.Group]
	binaries, err := kubernetesTool(m.system.apiServer)
	if err != nil {
		return err
	}
	apiArgs, err := l.kopsAPIServerArgs(m.system, seat)
	if err != nil {
		return err
	}
	seat.attached.Lock()
	defer seat.attached.Unlock()
	var programs sync.WaitGroup
	defer programs.Wait()
	for _, cluster := range etcdClusters {
		programs.Go(func() { l.keepRunning(m, cluster, etcdTool.program("etcd"), l.memberArgs(seat, cluster)) })
	}
	programs.Go(func() { l.keepRunning(m, "kube-apiserver", binaries.program("kube-apiserver"), apiArgs) })

	config := rest.CopyConfig(l.RESTConfig)
	config.Host, config.Timeout = "https://"+seat.api, 5*time.Second
	own, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	for sleep(m.powered, 500*time.Millisecond) {
		if own.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(m.powered).Error() != nil {
			continue
		}
		if _, err := own.CoreV1().Events(metav1.NamespaceSystem).List(m.powered, metav1.ListOptions{Limit: 1}); err == nil {
			l.fleet.markServing(m)
			break
		}
	}
	return nil
}

func (l *Lab) memberArgs(own *seat, cluster string) []string {
	var peers []string
	for _, group := range l.controlPlaneGroups() {
		peers = append(peers, group+"="+l.seats[group].peer[cluster])
	}
	return []string{
		"--name=" + own.group, "--data-dir=" + l.path("run", "etcd-"+cluster+"-"+own.group), "--logger=zap", "--log-level=warn",
		"--listen-client-urls=" + own.client[cluster], "--advertise-client-urls=" + own.client[cluster],
		"--listen-peer-urls=" + own.peer[cluster], "--initial-advertise-peer-urls=" + own.peer[cluster],
		"--initial-cluster=" + strings.Join(peers, ","), "--initial-cluster-token=" + cluster,
		// A member that waits for a busy processor must not be taken for dead.
		"--heartbeat-interval=250", "--election-timeout=2500", "--pre-vote",
	}
}

// keepRunning starts a program again whenever it exits, as the kubelet does.
func (l *Lab) keepRunning(m *machine, name, program string, args []string) {
	log, err := l.openLog(name + "-" + m.Group)
	if err != nil {
		l.fail(err)
		return
	}
	defer func() { _ = log.Close() }()
	for pause := time.Second; m.powered.Err() == nil; pause = min(2*pause, time.Minute) {
		cmd := l.Command(m.powered, l.serverEnv(), program, args...)
		cmd.Stdout, cmd.Stderr = log, log
		if err = cmd.Start(); err == nil {
			l.fleet.mu.Lock()
			m.server.processes[name] = cmd.Process
			l.fleet.mu.Unlock()
			err = cmd.Wait()
		}
		if m.powered.Err() == nil {
			l.event("%s on %s of %s exited: %v", name, m.ID, m.Group, err)
		}
		sleep(m.powered, pause)
	}
}

func (f *fleet) startServer(m *machine) {
	m.server = server{processes: map[string]*os.Process{}, suspended: map[string]bool{}}
	f.lab.background.Go(func() {
		if err := f.lab.runServer(m); err != nil {
			f.lab.fail(fmt.Errorf("starting the control plane on %s: %w", m.ID, err))
		}
	})
}

func (f *fleet) markServing(m *machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.server.ready = true
	f.openEndpoint(m)
	f.lab.event("the API server on %s of %s is up at %s", m.ID, m.Group, m.system.apiServer)
}

func (f *fleet) openEndpoint(m *machine) {
	m.server.endpoint = &endpoint{address: f.lab.seats[m.Group].api}
	if f.lab.options.Real {
		m.server.endpoint.address = m.Address + ":443"
	}
	m.server.endpoint.open, m.server.hangUp = context.WithCancel(m.powered)
}

// hasHealthyMembers goes by what runs on a control-plane machine, whatever has become of its Node.
func (f *fleet) hasHealthyMembers(m *machine, clusters []string) bool {
	switch o := f.lab.options; {
	case !m.up():
		return false
	case o.Real:
		return !slices.ContainsFunc(clusters, func(etcd string) bool { return m.server.etcdVersions[etcd] == "" })
	case o.Strict:
		return m.server.ready && len(m.server.suspended) == 0
	}
	return m.joined
}
