package roller_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/podsim"
)

const (
	scaleBoot, scaleDrain = 120 * time.Second, 30 * time.Second
	// daemonsUp is the part of the boot that comes after a node is Ready.
	daemonsUp                    = 7 * time.Second
	workersPerGroup, podsPerNode = 25, 30
)

// largeCluster has nodes that are five sixths full. Its mix of workloads repeats every 300 pods.
func largeCluster(workers int) *world {
	var groups []*pool
	for i := range workers / workersPerGroup {
		groups = append(groups, &pool{name: fmt.Sprint("nodes-", i), desired: workersPerGroup, zones: []string{string(rune('a' + i%3))}})
	}
	w := newWorld(scaleBoot-daemonsUp, groups...)
	w.pods.PodsPerNode = podsPerNode * 6 / 5
	mix := []podsim.App{
		{Replicas: 100, MaxUnavailable: 25}, {Replicas: 60, MinAvailable: 54}, {Replicas: 40, MaxUnavailable: 10},
		{Replicas: 30, MinAvailable: 24}, {Replicas: 20, MaxUnavailable: 5}, {Replicas: 12, MinAvailable: 11}, {Replicas: 10, MaxUnavailable: 2},
		{Replicas: 6}, {Replicas: 4, MinAvailable: 3}, {Replicas: 3}, {Replicas: 2, MinAvailable: 1}, {Replicas: 1}, {Replicas: 1},
		{Kind: live.StatefulSet, Replicas: 5, Zonal: true}, {Kind: live.StatefulSet, Replicas: 3, Zonal: true},
		{Kind: live.StatefulSet, Replicas: 3, MinAvailable: 2, Zonal: true},
	}
	apps := []podsim.App{{Name: "cni", Kind: live.DaemonSet, Startup: 5 * time.Second}, {Name: "logs", Kind: live.DaemonSet, Startup: 5 * time.Second}}
	// No drain begins while one of these is unready. Its autoscaler gives it a replica for every 16 nodes.
	apps = append(apps, podsim.App{
		Name: "coredns", Priority: live.ClusterCritical, Replicas: workers / 16, MinAvailable: workers / 32, Startup: 10 * time.Second, Grace: scaleDrain,
	})
	for range workers * podsPerNode / 300 {
		for _, app := range mix {
			app.Name, app.Startup, app.Grace = fmt.Sprint("app", len(apps)), 10*time.Second, scaleDrain
			apps = append(apps, app)
		}
	}
	w.deploy(apps...)
	return w
}

// BenchmarkSimulatedRoll rolls large clusters in virtual time, a tenth at once. Memory and CPU include the simulator's.
//
// A worker costs more time once the cluster has outgrown the processor's caches, whatever the algorithm. So the control
// for one cluster of 5,000 is ten of 500 side by side, which is ten times the work by construction, in as much memory.
func BenchmarkSimulatedRoll(b *testing.B) {
	for _, size := range []struct{ clusters, workers int }{{1, 500}, {1, 1500}, {1, 5000}, {10, 500}} {
		b.Run(fmt.Sprintf("%dx%d-workers", size.clusters, size.workers), func(b *testing.B) {
			var result scaleResult
			for b.Loop() {
				result = rollSideBySide(b, size.clusters, size.workers)
			}
			w, calls := result.first, 0
			for _, call := range []string{"pages", "detach", "mark", "cordon", "evict", "pods left", "pools", "terminate", "journal", "check"} {
				calls += w.calls[call]
			}
			b.ReportMetric(result.took.Seconds(), "simulated-s")
			b.ReportMetric(result.took.Seconds()/(10*(scaleBoot+scaleDrain)).Seconds(), "x-lower-bound")
			b.ReportMetric(float64(w.pods.Evictions)/float64(size.workers*podsPerNode+size.workers/16), "evictions/pod")
			b.ReportMetric(float64(w.pods.Refusals), "refusals")
			b.ReportMetric(float64(calls)/float64(size.workers), "calls/worker")
			b.ReportMetric(float64(w.calls["journal"]), "journal-writes")
			b.ReportMetric(result.cpu.Seconds()*1000/float64(size.clusters*size.workers), "cpu-ms/worker")
			b.ReportMetric(float64(result.peak)/1e6, "peak-MB")
		})
	}
}

// scaleResult has the first cluster and its simulated time, and what the process used for them all.
type scaleResult struct {
	first     *world
	took, cpu time.Duration
	peak      uint64
}

func rollSideBySide(b *testing.B, clusters, workers int) (result scaleResult) {
	debug.FreeOSMemory()
	worlds, took, errs := make([]*world, clusters), make([]time.Duration, clusters), make([]error, clusters)
	// synctest offers a virtual clock only to tests, so the bubble gets a T of its own, which nothing uses.
	synctest.Test(new(testing.T), func(*testing.T) {
		for i := range worlds {
			worlds[i] = largeCluster(workers)
		}
		worlds[0].intercept = func(call string) error {
			if call == "next" {
				result.peak = max(result.peak, memoryInUse())
			}
			return nil
		}
		before := cpuTime()
		var rolls sync.WaitGroup
		for i, w := range worlds {
			rolls.Go(func() { took[i], errs[i] = w.roll(context.Background(), workers/10) })
		}
		rolls.Wait()
		result.cpu = cpuTime() - before
	})
	for i, w := range worlds {
		require.NoError(b, errs[i])
		w.requireRolled(b, workers/10)
	}
	result.first, result.took = worlds[0], took[0]
	return result
}

// memoryInUse is all that the Go runtime holds and has not given back.
func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
