package roller_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/footprint"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

const (
	scaleBoot, scaleDrain, scaleStart = 120 * time.Second, 30 * time.Second, 10 * time.Second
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
		{Kind: model.KindStatefulSet, Replicas: 5, Zonal: true}, {Kind: model.KindStatefulSet, Replicas: 3, Zonal: true},
		{Kind: model.KindStatefulSet, Replicas: 3, MinAvailable: 2, Zonal: true},
	}
	apps := []podsim.App{{Name: "cni", Kind: model.KindDaemonSet, Startup: 5 * time.Second}, {Name: "logs", Kind: model.KindDaemonSet, Startup: 5 * time.Second}}
	// No drain begins while one of these is unready. Its autoscaler gives it a replica for every 16 nodes.
	apps = append(apps, podsim.App{
		Name: "coredns", Pod: model.Pod{Critical: true}, Replicas: workers / 16, MinAvailable: workers / 32, Startup: scaleStart, Grace: scaleDrain,
	})
	for range workers * podsPerNode / 300 {
		for _, app := range mix {
			app.Name, app.Startup, app.Grace = fmt.Sprint("app", len(apps)), scaleStart, scaleDrain
			apps = append(apps, app)
		}
	}
	w.deploy(apps...)
	return w
}

// BenchmarkSimulatedRoll rolls large clusters in virtual time, a tenth at once. Memory and CPU include the simulator's.
func BenchmarkSimulatedRoll(b *testing.B) {
	for _, workers := range []int{500, 1500, 5000} {
		b.Run(fmt.Sprint(workers, "-workers"), func(b *testing.B) {
			var result scaleResult
			for b.Loop() {
				result = measureRoll(b, workers)
			}
			w, calls := result.world, 0
			for _, call := range []string{"pages", "detach", "taint", "cordon", "evict", "pods left", "instances", "terminate", "journal", "check"} {
				calls += w.calls[call]
			}
			b.ReportMetric(result.took.Seconds(), "simulated-s")
			b.ReportMetric(result.took.Seconds()/(10*(scaleBoot+scaleDrain+scaleStart)).Seconds(), "x-lower-bound")
			b.ReportMetric(float64(w.pods.Evictions)/float64(workers*podsPerNode+workers/16), "evictions/pod")
			b.ReportMetric(float64(w.pods.Refusals), "refusals")
			b.ReportMetric(float64(calls)/float64(workers), "calls/worker")
			b.ReportMetric(float64(w.calls["journal"]), "journal-writes")
			b.ReportMetric(result.cpu.Seconds()*1000/float64(workers), "cpu-ms/worker")
			b.ReportMetric(float64(result.peak)/1e6, "peak-MB")
		})
	}
}

// scaleResult has a rolled cluster, its simulated time, and what the process used for it.
type scaleResult struct {
	world     *world
	took, cpu time.Duration
	peak      uint64
}

func measureRoll(b *testing.B, workers int) (result scaleResult) {
	debug.FreeOSMemory()
	var err error
	// synctest offers a virtual clock only to tests, so the bubble gets a T of its own, which nothing uses.
	synctest.Test(new(testing.T), func(*testing.T) {
		result.world = largeCluster(workers)
		result.world.intercept = func(call string) error {
			if call == "next" {
				result.peak = max(result.peak, footprint.Memory())
			}
			return nil
		}
		before := footprint.ProcessorTime()
		result.took, err = result.world.roll(context.Background(), workers/10)
		result.cpu = footprint.ProcessorTime() - before
	})
	require.NoError(b, err)
	result.world.requireRolled(b, workers/10)
	return result
}
