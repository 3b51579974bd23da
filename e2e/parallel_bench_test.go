//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const benchTarget = "1.31.9"

// contender is one way to upgrade the benchmark's cluster.
type contender struct {
	name     string
	maxSurge string
	commands [][]string

	lab            *lab.Lab
	whole, workers time.Duration
}

// BenchmarkLabUpgrade upgrades four equal clusters side by side, so that all meet the same load.
func BenchmarkLabUpgrade(b *testing.B) {
	reconcile := [][]string{{"kops", "edit", "cluster", "--set=spec.kubernetesVersion=" + benchTarget}, {"kops", "reconcile", "cluster", "--yes"}}
	kops := &contender{name: "kops", commands: reconcile}
	surging := &contender{name: "kops-surge", commands: reconcile, maxSurge: "100%"}
	serial := &contender{name: "serial", commands: [][]string{{binary, "--to", benchTarget, "--yes"}}}
	parallel := &contender{name: "parallel", commands: [][]string{{binary, "--to", benchTarget, "--yes", "--parallel=25%"}}}
	contenders := []*contender{kops, surging, serial, parallel}

	for b.Loop() {
		b.StopTimer()
		var starting errgroup.Group
		starting.SetLimit(2)
		for _, c := range contenders {
			starting.Go(func() error { return c.start(b) })
		}
		require.NoError(b, starting.Wait())
		b.StartTimer()

		var running sync.WaitGroup
		for _, c := range contenders {
			running.Go(func() {
				if err := c.upgrade(b); err != nil {
					b.Errorf("%s: %v", c.name, err)
				}
			})
		}
		running.Wait()
	}

	for _, c := range contenders {
		b.ReportMetric(c.whole.Seconds(), c.name+"-s")
		b.ReportMetric(c.workers.Seconds(), c.name+"-workers-s")
	}
	b.ReportMetric(kops.whole.Seconds()/parallel.whole.Seconds(), "kops/parallel")
	b.ReportMetric(surging.whole.Seconds()/parallel.whole.Seconds(), "kops-surge/parallel")
	b.ReportMetric(serial.whole.Seconds()/kops.whole.Seconds(), "serial/kops")
}

func (c *contender) start(b *testing.B) error {
	options := lab.Options{ControlPlaneNodes: 3, BootDelay: 10 * time.Second}
	for i := range 6 {
		options.Workers = append(options.Workers, lab.WorkerGroup{Name: fmt.Sprintf("nodes-%c", 'a'+i), Size: 4, MaxSurge: c.maxSurge})
	}
	l, err := lab.Start(b.Context(), options)
	if err != nil {
		return err
	}
	b.Cleanup(func() { require.NoError(b, l.Close()) })
	c.lab = l
	return l.Deploy(b.Context(), lab.Workload{Name: "shop", Replicas: 24, MinAvailable: 18})
}

func (c *contender) upgrade(b *testing.B) error {
	// kops needs a kubeconfig for its skew guard, and may write to it.
	env := c.lab.Env()
	if c.commands[0][0] == "kops" {
		env = append(env, "KUBECONFIG="+c.lab.Kubeconfig)
	}
	began := time.Now()
	for _, command := range c.commands {
		if _, err := c.lab.Run(b.Context(), env, command[0], command[1:]...); err != nil {
			return err
		}
	}
	c.whole, c.workers = time.Since(began), workerPhase(c.lab, began)
	load, _ := os.ReadFile("/proc/loadavg")
	fmt.Printf("%s: %.0f s, of which the workers took %.0f s; load %s\n", c.name, c.whole.Seconds(), c.workers.Seconds(), strings.TrimSpace(string(load)))

	for _, instance := range c.lab.Instances() {
		if instance.Terminated.IsZero() && instance.Kubelet != benchTarget {
			return fmt.Errorf("%s of %s ended at %q", instance.ID, instance.Group, instance.Kubelet)
		}
	}
	if breaches := c.lab.Breaches(); len(breaches) > 0 {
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
