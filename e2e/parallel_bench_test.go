//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const benchTarget, headStart = "1.33.9", 30 * time.Second

// contender is one way to upgrade the benchmark's cluster.
type contender struct {
	name     string
	maxSurge string
	commands [][]string
	log      bytes.Buffer

	whole, workers time.Duration
}

// BenchmarkLabUpgrade upgrades three equal clusters. A lab's AWS costs processor time that the real one does not, so the
// short run has the machine to itself. The two long ones mostly sleep, and overlap with their busy starts apart.
func BenchmarkLabUpgrade(b *testing.B) {
	reconcile := [][]string{{"kops", "edit", "cluster", "--set=spec.kubernetesVersion=" + benchTarget}, {"kops", "reconcile", "cluster", "--yes"}}
	kops := &contender{name: "kops", commands: reconcile}
	surging := &contender{name: "kops-surge", commands: reconcile, maxSurge: "100%"}
	ours := &contender{name: "default", commands: [][]string{{binary, "--to", benchTarget, "--yes"}}}

	for b.Loop() {
		require.NoError(b, ours.run(b, func() {}))
		var running errgroup.Group
		for _, c := range []*contender{kops, surging} {
			up := make(chan struct{})
			running.Go(func() error { return c.run(b, sync.OnceFunc(func() { close(up) })) })
			<-up
			time.Sleep(headStart)
		}
		require.NoError(b, running.Wait())
	}

	for _, c := range []*contender{kops, surging, ours} {
		b.ReportMetric(c.whole.Seconds(), c.name+"-s")
		b.ReportMetric(c.workers.Seconds(), c.name+"-workers-s")
	}
	b.ReportMetric(kops.whole.Seconds()/ours.whole.Seconds(), "kops/default")
	b.ReportMetric(surging.whole.Seconds()/ours.whole.Seconds(), "kops-surge/default")
}

// BenchmarkLabProfile is the short run alone. It prints when each step began, and how long each call of kops took.
func BenchmarkLabProfile(b *testing.B) {
	ours := &contender{name: "default", commands: [][]string{{binary, "--to", benchTarget, "--yes", "--verbose"}}}
	for b.Loop() {
		require.NoError(b, ours.run(b, func() {}))
	}
	for line := range strings.Lines(ours.log.String()) {
		if !strings.Contains(line, " kops: ") {
			fmt.Printf("%.160s\n", strings.TrimSpace(line))
		}
	}
}

// run calls started once its lab is up, or has failed to come up.
func (c *contender) run(b *testing.B, started func()) (err error) {
	defer started()
	options := lab.Options{ControlPlaneNodes: 3, BootDelay: 10 * time.Second, OutsideVPC: true}
	for i := range 6 {
		options.Workers = append(options.Workers, lab.WorkerGroup{Name: fmt.Sprintf("nodes-%c", 'a'+i), Size: 4, MaxSurge: c.maxSurge})
	}
	l, err := lab.Start(b.Context(), options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if err := l.Deploy(b.Context(), lab.Workload{Name: "shop", Replicas: 24, MinAvailable: 18}); err != nil {
		return err
	}
	started()
	return c.upgrade(b, l)
}

func (c *contender) upgrade(b *testing.B, l *lab.Lab) error {
	// kops needs a kubeconfig for its skew guard, and may write to it.
	env := l.Env()
	if c.commands[0][0] == "kops" {
		env = append(env, "KUBECONFIG="+l.Kubeconfig)
	}
	began := time.Now()
	for _, command := range c.commands {
		cmd := l.Command(b.Context(), env, command[0], command[1:]...)
		cmd.Stderr = &c.log
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w\n%s", c.name, err, &c.log)
		}
	}
	c.whole, c.workers = time.Since(began), workerPhase(l, began)
	fmt.Printf("%s: %.0f s, of which the workers took %.0f s\n", c.name, c.whole.Seconds(), c.workers.Seconds())

	for _, instance := range l.Instances() {
		if instance.Terminated.IsZero() && instance.Kubelet != benchTarget {
			return fmt.Errorf("%s of %s ended at %q", instance.ID, instance.Group, instance.Kubelet)
		}
	}
	if breaches := l.Breaches(); len(breaches) > 0 {
		return fmt.Errorf("breaches: %v", breaches)
	}
	return nil
}

// workerPhase is the time from the launch of the first new worker to the termination of the last old one.
func workerPhase(l *lab.Lab, began time.Time) time.Duration {
	var first, last time.Time
	for _, instance := range l.Instances() {
		if instance.Role != lab.Worker {
			continue
		}
		if first.IsZero() && instance.Launched.After(began) {
			first = instance.Launched
		}
		if instance.Terminated.After(last) {
			last = instance.Terminated
		}
	}
	return last.Sub(first)
}
