// Package controlplane runs etcd and the Kubernetes programs on loopback, with the flags that kops would give them.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

const loopback = "127.0.0.1"

// Plane is a control plane whose etcd outlasts its other programs. It is not safe for concurrent use.
type Plane struct {
	dir string
	log *zap.Logger
	// fail is told of a program that ends while it is needed.
	fail func(error)
	// deadEnd hangs up on all that the programs would call.
	deadEnd net.Listener
	etcd    *process
	// api is the running API server, and running has it and the programs that use it.
	api     *process
	running []*process
}

// Open makes credentials in dir, which must be private, and starts etcd there.
func Open(ctx context.Context, dir string, etcd programs.Program, log *zap.Logger, fail func(error)) (*Plane, error) {
	deadEnd, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	go hangUpOn(deadEnd)
	p := &Plane{dir: dir, log: log, fail: fail, deadEnd: deadEnd}
	if err = p.writeCredentials(); err == nil {
		p.etcd, err = p.mustStart(ctx, launch{Program: etcd, command: p.etcdCommand, healthPath: "/health", healthy: `"true"`})
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func hangUpOn(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			_ = connection.Close()
		}
	}
}

// etcdCommand asks clients for the certificate, or any user of this machine could read the copy.
func (p *Plane) etcdCommand(port string, _ []setting) ([]string, error) {
	peerPort, err := freePort()
	client, peer := urlOf(port), urlOf(peerPort)
	args := []string{
		"--data-dir=" + p.path("etcd"), "--unsafe-no-fsync", "--logger=zap", "--log-level=error",
		// Each entry stays in memory until the next snapshot.
		"--snapshot-count=10000", "--quota-backend-bytes=8589934592",
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}
	for _, side := range []string{"--", "--peer-"} {
		args = append(args, side+"client-cert-auth", side+"trusted-ca-file="+p.certificate(), side+"cert-file="+p.certificate(), side+"key-file="+p.key())
	}
	return args, err
}

// REST leads to the API server that is running now, as an administrator.
func (p *Plane) REST() *rest.Config {
	config := p.restConfig(p.api.port)
	config.QPS, config.ContentType, config.WarningHandler = -1, runtime.ContentTypeProtobuf, rest.NoWarnings{}
	config.DisableCompression = true
	return config
}

// Stop ends every program but etcd.
func (p *Plane) Stop() {
	for _, process := range slices.Backward(p.running) {
		process.stop()
	}
	p.api, p.running = nil, nil
}

// Close ends them all.
func (p *Plane) Close() {
	p.Stop()
	if p.etcd != nil {
		p.etcd.stop()
	}
	_ = p.deadEnd.Close()
}

func (p *Plane) path(name string) string { return filepath.Join(p.dir, name) }

// write returns the file's path.
func (p *Plane) write(name, content string) (string, error) {
	return p.path(name), os.WriteFile(p.path(name), []byte(content), 0o600)
}

func (p *Plane) environment() []string {
	proxy := "http://" + p.deadEnd.Addr().String()
	// These programs make much garbage, and processors are what a rehearsal lacks.
	return append(programs.Environment(), "GOGC=200", "HOME="+p.dir, "TMPDIR="+p.dir, "HTTP_PROXY="+proxy, "HTTPS_PROXY="+proxy)
}

func urlOf(port string) string { return "https://" + net.JoinHostPort(loopback, port) }

func freePort() (string, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return "", fmt.Errorf("finding a free port on loopback: %w", err)
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, listener.Close())
}
