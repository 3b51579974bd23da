package etcdmanager

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Config is that of one manager.
type Config struct {
	// Name is its member's. Peers has every member's address, by name.
	Name  string
	Peers map[string]string
	// Volume is the directory that outlives the machine.
	Volume string
	// Certificates has the files with which the member serves the API server.
	Certificates string
	// Clients are served at ClientPort, and managers at QuarantinePort, whatever the member's state.
	ClientPort, QuarantinePort, PeerPort, ManagerPort string
	Store                                             Store
}

// state is what a member is told to be. It is kept on the volume.
type state struct {
	Version string
	// Token names the cluster. With a new one, the member begins with no data.
	Token       string
	Quarantined bool
}

// program finds the etcd of a version, which kops mounts from an image.
func program(version string) (string, error) {
	path, err := exec.LookPath("/opt/etcd-v" + version + "/usr/local/bin/etcd")
	if err != nil {
		return "", fmt.Errorf("unknown etcd version %s: %w", version, err)
	}
	return path, nil
}

// A member keeps one etcd running, as the leader has last asked.
type member struct {
	Config
	mu      sync.Mutex
	state   state
	process *os.Process
}

func (m *member) stateFile() string { return filepath.Join(m.Volume, "state") }

func (m *member) run(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		cmd, err := m.start(ctx)
		if cmd != nil {
			err = cmd.Wait()
		}
		if err != nil {
			log.Printf("etcd: %v", err)
			time.Sleep(time.Second)
		}
	}
}

func (m *member) start(ctx context.Context) (*exec.Cmd, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state.Token == "" {
		return nil, nil
	}
	etcd, err := program(m.state.Version)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, etcd, m.args()...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	log.Printf("started etcd: %+v", m.state)
	m.process = cmd.Process
	return cmd, nil
}

func (m *member) args() []string {
	url := func(name, port string) string { return "http://" + net.JoinHostPort(m.Peers[name], port) }
	var peers []string
	for _, name := range slices.Sorted(maps.Keys(m.Peers)) {
		peers = append(peers, name+"="+url(name, m.PeerPort))
	}
	clients := url(m.Name, m.QuarantinePort)
	if !m.state.Quarantined {
		clients += ",https://127.0.0.1:" + m.ClientPort
	}
	return []string{
		"--name=" + m.Name, "--data-dir=" + filepath.Join(m.Volume, m.state.Token), "--log-level=error",
		"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
		"--cert-file=" + m.Certificates + "/server.crt", "--key-file=" + m.Certificates + "/server.key",
		"--listen-peer-urls=" + url(m.Name, m.PeerPort), "--initial-advertise-peer-urls=" + url(m.Name, m.PeerPort),
		"--initial-cluster=" + strings.Join(peers, ","), "--initial-cluster-token=" + m.state.Token,
		// A member that waits for a busy processor must not be taken for dead.
		"--heartbeat-interval=250", "--election-timeout=2500",
		// What a member wrote outlasts its machine anyway, in the cache of ours.
		"--unsafe-no-fsync",
	}
}

// ServeHTTP answers with the member's state. A request with a body changes that, and kills the member to that end.
func (m *member) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.Method == http.MethodPost {
		var wanted state
		err := json.NewDecoder(r.Body).Decode(&wanted)
		if err == nil {
			err = m.become(wanted)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	_ = json.NewEncoder(w).Encode(m.state)
}

func (m *member) become(wanted state) error {
	// A new cluster is begun before anyone looks for its program.
	if _, err := program(wanted.Version); err != nil && wanted.Token == m.state.Token {
		return err
	}
	m.state = wanted
	if m.process != nil {
		_ = m.process.Kill() // It may have ended already.
	}
	content, err := json.Marshal(wanted)
	if err != nil {
		return err
	}
	return os.WriteFile(m.stateFile(), content, 0o600)
}

// Run manages a member until ctx ends, and leads the others whenever it has the lowest name of those that answer.
func Run(ctx context.Context, config Config) error {
	m := &member{Config: config}
	if err := os.MkdirAll(config.Volume, 0o700); err != nil {
		return err
	}
	if content, err := os.ReadFile(m.stateFile()); err == nil {
		if err := json.Unmarshal(content, &m.state); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", ":"+config.ManagerPort)
	if err != nil {
		return err
	}
	go func() { _ = (&http.Server{Handler: m, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	go (&leader{Config: config}).run(ctx)
	m.run(ctx)
	return nil
}
