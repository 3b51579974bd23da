// Package lab runs a kops cluster on one machine, for testing upgrades.
//
// kops, terraform, etcd and the Kubernetes control plane are the real programs.
// AWS is moto. The machines boot from the files that kops wrote, and are simulated
// unless Options.Real is set. The lab knows nothing of the tool under test. See docs/development/lab.md.
package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	// tick paces the loops that look only at memory.
	tick = 200 * time.Millisecond
	// waitTimeout bounds each wait. Eight labs may be starting on two cores.
	waitTimeout = 10 * time.Minute
)

var errClosed = errors.New("the lab is closed")

// Lab is a running cluster. Its methods may be called concurrently.
type Lab struct {
	// Dir holds all of the lab's files. Each program has a log in Dir/logs.
	Dir string
	// TerraformDir is initialised and applied. It is empty in direct mode.
	TerraformDir string
	// Kubeconfig is an admin's file, with a context named like the cluster.
	Kubeconfig string
	// Kubernetes and RESTConfig are an admin's too.
	Kubernetes kubernetes.Interface
	RESTConfig *rest.Config
	AWS        AWS

	options Options
	started time.Time
	// authority is the cluster's own.
	authority tls.Certificate
	debug     *log.Logger // logs/lab.log
	events    *log.Logger // Options.Progress

	awsURL, assetsURL, proxyURL                      string
	motoAddress, etcdAddress, apiAddress, logAddress string

	// These are for a strict lab.
	operatorProxyURL, awsTLSAddress string
	seats                           map[string]*seat
	access                          access
	uplink                          uplink

	// vpc is nil unless the nodes are real.
	vpc *vpc

	fleet       *fleet
	gateway     *gateway
	faults      faults
	backups     backups
	observing   sync.Mutex
	podsStarted atomic.Int64

	life         context.Context // ends at Close, or when a part of the lab fails
	fail         context.CancelCauseFunc
	background   sync.WaitGroup
	processGroup int
	closers      []func()
	closing      sync.Once
}

// Start builds a cluster and returns when kops validates it. ctx bounds only
// the start: the lab then lives until Close.
func Start(ctx context.Context, options Options) (*Lab, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := checkTools(options); err != nil {
		return nil, err
	}
	l := &Lab{options: options, started: time.Now(), events: log.New(options.Progress, "", 0)}
	if options.Dir == "" {
		l.Dir, err = os.MkdirTemp("", "kops-lab-")
	} else {
		l.Dir, err = filepath.Abs(options.Dir)
	}
	if err != nil {
		return nil, err
	}
	l.Kubeconfig = l.path("kubeconfig")
	if options.Terraform {
		l.TerraformDir = l.path("terraform")
	}
	l.fleet, l.gateway = &fleet{lab: l}, &gateway{lab: l}
	l.faults.reported, l.faults.withoutNetwork = map[types.UID]reportedFault{}, map[string]bool{}
	l.life, l.fail = context.WithCancelCause(context.Background())

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	if err := l.start(ctx); err != nil {
		if cause := l.stop(); cause != nil {
			err = cause
		}
		return nil, fmt.Errorf("starting the lab (logs are in %s): %w", l.path("logs"), err)
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context) error {
	if err := l.open(); err != nil {
		return err
	}
	l.event("starting moto")
	if err := l.openServers(); err != nil {
		return err
	}
	if err := l.startMoto(ctx); err != nil {
		return err
	}
	if l.options.NoCluster {
		return nil
	}
	l.event("creating a %s cluster with kops %s", l.options.KubernetesVersion, l.options.KopsVersion)
	if err := l.create(ctx); err != nil {
		return err
	}
	if err := l.issueCredentials(ctx); err != nil {
		return err
	}
	if err := l.startLogServer(); err != nil {
		return err
	}
	if err := l.writeEgressRoutes(); err != nil {
		return err
	}
	l.background.Go(func() { l.fleet.run(l.life) })
	l.background.Go(func() { l.runControlPlane(l.life) })
	l.background.Go(l.observeDelays)
	if l.options.Terraform {
		l.event("applying it with terraform, which takes a minute or two")
		if err := l.applyTerraform(ctx); err != nil {
			return err
		}
	}
	if err := l.awaitCluster(ctx); err != nil {
		return err
	}
	if err := l.startBackups(ctx); err != nil {
		return err
	}
	l.gateway.forget()
	l.fleet.startWatching()
	l.event("the cluster validates")
	return nil
}

// open claims the files and ports, and starts the servers that run in-process.
func (l *Lab) open() error {
	if err := l.prepareDir(); err != nil {
		return err
	}
	file, err := l.openLog("lab")
	if err != nil {
		return err
	}
	l.onClose(func() { _ = file.Close() })
	l.debug = log.New(file, "", log.Ltime|log.Lmicroseconds)

	for _, address := range []*string{&l.motoAddress, &l.etcdAddress, &l.apiAddress} {
		if *address, err = l.reserveAddress(); err != nil {
			return err
		}
	}
	for url, handler := range map[*string]http.Handler{
		&l.awsURL:           l.gateway,
		&l.assetsURL:        http.HandlerFunc(serveChecksum),
		&l.proxyURL:         l.proxy(nil),
		&l.operatorProxyURL: l.proxy(&l.uplink),
	} {
		if *url, err = l.serve(handler); err != nil {
			return err
		}
	}
	l.AWS = newAWS(l.awsURL)
	return l.startReaper()
}

// openServers starts those that the options call for.
func (l *Lab) openServers() (err error) {
	switch {
	case l.options.hasOwnServers():
		err = errors.Join(l.reserveSeats(), l.serveBalancer())
	case !l.options.NoCluster:
		err = l.startEtcd()
	}
	if l.options.Strict {
		l.access.expires, l.access.chance = map[string]time.Time{}, rand.New(rand.NewPCG(1, 0))
		err = errors.Join(err, l.serveAWSNames())
	}
	if l.options.Real {
		err = errors.Join(err, l.openVPC())
	}
	return err
}

// Close stops everything. It returns an error if a part of the lab had failed,
// in which case the lab's files are kept.
func (l *Lab) Close() error {
	if err := l.stop(); err != nil || l.options.Dir != "" {
		return err
	}
	return os.RemoveAll(l.Dir)
}

func (l *Lab) stop() error {
	l.closing.Do(func() {
		l.fail(errClosed)
		l.background.Wait()
		for _, closer := range slices.Backward(l.closers) {
			closer()
		}
	})
	if cause := context.Cause(l.life); !errors.Is(cause, errClosed) {
		return cause
	}
	return nil
}

// Done closes when the lab has been closed or has failed. Close tells which.
func (l *Lab) Done() <-chan struct{} { return l.life.Done() }

func (l *Lab) onClose(closer func()) { l.closers = append(l.closers, closer) }

func (l *Lab) path(elements ...string) string {
	return filepath.Join(l.Dir, filepath.Join(elements...))
}

func (l *Lab) event(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.debug.Print(message)
	if l.life.Err() == nil {
		l.events.Printf("lab %4.0fs  %s", time.Since(l.started).Seconds(), message)
	}
}

// waitFor tries until check succeeds. Giving up, it says what was last wrong.
func (l *Lab) waitFor(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !sleep(ctx, 500*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, errors.Join(last, ctx.Err(), context.Cause(l.life)))
		}
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
