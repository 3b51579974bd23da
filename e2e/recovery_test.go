//go:build e2e

package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// survivors lists the processes that the product started and that still run. It goes by their HOME, and needs Linux.
func (p *process) survivors() []string {
	var found []string
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		if environment, _ := os.ReadFile(path); bytes.Contains(environment, []byte("HOME="+p.home+"\x00")) {
			command, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
			found = append(found, string(command))
		}
	}
	return found
}

func (p *process) requireNoSurvivors() {
	p.t.Helper()
	if runtime.GOOS != "linux" {
		return
	}
	for deadline := time.Now().Add(30 * time.Second); len(p.survivors()) > 0 && time.Now().Before(deadline); {
		time.Sleep(200 * time.Millisecond)
	}
	require.Empty(p.t, p.survivors())
}

func TestKilledTenTimes(t *testing.T) {
	slow(t)
	inBothModes(t, func(t *testing.T, terraform bool) {
		// A kill between two writes leaves a group unbootable until the next run has taken over and planned again.
		l := startLab(t, lab.Options{
			Terraform: terraform, ControlPlaneNodes: 3, ClusterAutoscaler: true, HashGrace: 10 * time.Minute, BootDelay: 10 * time.Second,
			Workers: []lab.WorkerGroup{{Name: "batch", Size: 1}, {Name: "web", Size: 2}},
		})
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
		// Each kill falls at a random time after a line of progress, so that the ten cover the whole upgrade.
		type moment struct {
			after  string
			within time.Duration
		}
		firstWrite, secondWrite := moment{"Publishing the control plane", 4 * time.Second}, moment{"Publishing the workers", 4 * time.Second}
		if terraform {
			// This backend's lock outlives a terraform that is killed.
			useS3Backend(t, l)
			firstWrite, secondWrite = moment{"Applying the control plane", 10 * time.Second}, moment{"Applying the workers", 10 * time.Second}
		}
		// No process lives through a boot, so each roll outlasts its three kills.
		rolling, workers := moment{"] roll-control-plane:", 9 * time.Second}, moment{"] roll-nodes:", 9 * time.Second}
		seed := uint64(time.Now().Unix())
		t.Logf("seed %d", seed)
		random := rand.New(rand.NewPCG(seed, 0))

		sre := newOperator(t, l)
		command := []string{"--to", "1.33.9", "--yes"}
		for _, kill := range []moment{
			{"] set-version:", time.Second / 2}, firstWrite, rolling, rolling, rolling,
			{"] pause-autoscalers:", 2 * time.Second}, secondWrite, workers, workers, workers,
		} {
			p := sre.start(command...).says(kill.after)
			time.Sleep(time.Duration(random.Int64N(int64(kill.within))))
			t.Log("SIGKILL")
			require.NoError(t, p.cmd.Process.Kill())
			p.exits(-1).requireNoSurvivors()
			command = []string{"resume", "--yes"}
		}
		sre.run(0, command...)

		requireUpgraded(t, l, "1.33.9")
		requireNoneReplacedTwice(t, l, "1.33.9")
		require.Len(t, liveInstances(l, lab.Worker), 3, "no detached instance is left")
		require.EqualValues(t, 2, autoscalerReplicas(t, l))
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
	})
}

func TestAbortOtherWritersAndSignals(t *testing.T) {
	slow(t)
	t.Parallel()
	// A wait of under three seconds may go unannounced, and a signal is to come during the one for the canaries.
	l := startLab(t, lab.Options{ClusterAutoscaler: true, BootDelay: 10 * time.Second})
	sre := newOperator(t, l)
	original := l.Instances()
	// Not every upgrade changes that addon's manifest.
	mustKops(t, l, "edit", "cluster", "--set", "spec.clusterAutoscaler.scaleDownDelayAfterAdd=7m0s")

	// Before any control-plane node is replaced, an abort puts everything back.
	sre.run(5, "--to", "1.33.9", "--yes", "--pause-autoscalers=early", "--stop-after=update-control-plane")
	require.Equal(t, "waiting", sre.run(0, "status", "--output=json").json().State)
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	sre.run(2, "--to", "1.33.8", "--yes").says("an upgrade to 1.33.9 is unfinished")
	sre.run(2, "resume", "--yes", "--kops", kopsPosingAs(t, "1.37.1")).says("was started with kops 1.37.0")
	aborted := sre.run(0, "abort", "--yes").stdout.String()
	require.Contains(t, aborted, "back at 1.32.8")
	require.Contains(t, aborted, "cluster-autoscaler.addons.k8s.io")
	require.Contains(t, mustKops(t, l, "get", "cluster", "--output=yaml"), "kubernetesVersion: 1.32.8")
	require.Contains(t, mustKops(t, l, "update", "cluster"), "No changes need to be applied")
	require.Equal(t, original, l.Instances())
	require.EqualValues(t, 1, autoscalerReplicas(t, l))

	requireNoWrites(t, l, func() { sre.run(3, "--to", "1.33.9", "--yes").says("add --retry") })

	// A signal lets an update finish.
	p := sre.start("--to", "1.33.9", "--yes", "--retry").says("Publishing the control plane's configuration")
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.exits(130).says("Next:    kops-safe-upgrade resume --yes --name lab.k8s.local --state s3://lab-state").requireNoSurvivors()
	require.NotContains(t, mustKops(t, l, "update", "cluster", "--instance-group-roles=control-plane", "--ignore-kubelet-version-skew"), "Will modify")

	mustKops(t, l, "edit", "instancegroup", "nodes", "--set", "spec.machineType=m5.xlarge")
	sre.run(3, "resume", "--yes").says("InstanceGroup/nodes spec.machineType changed from m5.large to m5.xlarge")

	// A signal ends a roll at once, and after that there is no way back.
	p = sre.start("resume", "--yes", "--accept-changes", "--allow-change=LaunchTemplate/nodes."+lab.ClusterName).says("Waiting for the canaries")
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGINT))
	p.exits(130).says("Scale-down is disabled").requireNoSurvivors()
	require.Contains(t, sre.run(0, "abort", "--yes").stdout.String(), "so the spec stays at that version")
	require.Equal(t, "aborted", sre.run(0, "status", "--output=json").json().State)

	sre.run(0, "--to", "1.33.9", "--yes", "--retry")
	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
	require.Len(t, liveInstances(l, lab.Worker), 1)
	require.Contains(t, mustKops(t, l, "get", "clusters"), lab.ClusterName, "our keys do not confuse kops")
}

func TestBudgetIsNeverOverridden(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{})
	sre := newOperator(t, l)
	config := filepath.Join(t.TempDir(), "upgrade.yaml")
	require.NoError(t, os.WriteFile(config, []byte("to: 1.32.13\nyes: true\nstop-after: verify-node-config\n"), 0o600))
	// A run goes on when whatever reads its output has gone.
	mustRunIn(t, l, sre.env, "/bin/sh", "-c", `"$0" --config "$1" 2>&1 | true`, binary, config)
	require.Equal(t, "waiting", sre.run(0, "status", "--output=json").json().State)
	require.Contains(t, sre.run(5, "--config", config, "--output=json").json().Error.Next, " --config "+config+" --stop-after=")
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "single", Replicas: 1, MinAvailable: 1}))
	worker := liveInstances(l, lab.Worker)[0]

	failure := sre.run(1, "resume", "--config", config, "--stop-after=", "--drain-timeout=20s", "--output=json").json()

	require.Equal(t, "failed", failure.State)
	require.Contains(t, failure.Error.Message, "single")
	require.Contains(t, liveInstances(l, lab.Worker), worker)
	require.Empty(t, l.Breaches())
}

func TestSuspendedRunAnotherClusterAndADeletedJournal(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 3}}})
	sre := newOperator(t, l)

	t.Log("the journal is deleted while the autoscaler is stopped")
	lost := sre.start("--to", "1.32.13", "--yes").says("] update-nodes:")
	_, err := l.AWS.S3.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new(lab.Bucket), Key: new(".kops-safe-upgrade/" + lab.ClusterName + "/run.json")})
	require.NoError(t, err)
	lost.exits(1).says("the journal is gone").says("SCALING IS PAUSED").says("Next:    kops-safe-upgrade --to 1.32.13 --yes")
	sre.run(5, "--to", "1.32.13", "--yes", "--stop-after=snapshot").says("kube-system/cluster-autoscaler has 0 replicas")
	kubectl(t, l, "scale", "deployment/cluster-autoscaler", "--namespace=kube-system", "--replicas=1")

	t.Log("a kubeconfig leads to another cluster")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"items":[{"metadata":{"name":"stranger"},"spec":{"providerID":"aws:///us-east-1a/i-0123"}}]}`)
	}))
	defer other.Close()
	instances := l.Instances()
	sre.with("KUBECONFIG="+kubeconfigFor(t, other.URL)).run(1, "resume", "--yes", "--use-kubeconfig").says("leads to another cluster: none of its Nodes, such as stranger")
	require.Equal(t, instances, l.Instances())

	t.Log("the run is suspended while kops rolls, and aborted from elsewhere")
	suspended := sre.withShortPauses().start("resume", "--yes", "--use-kubeconfig=false", "--parallel=0").says("Replacing 3 instances in nodes").says("Stopping instance")
	require.NoError(t, suspended.cmd.Process.Signal(syscall.SIGSTOP))
	sre.run(0, "abort", "--yes")
	instances = l.Instances()
	require.Len(t, suspended.survivors(), 1, "only the tool itself")
	require.NoError(t, suspended.cmd.Process.Signal(syscall.SIGCONT))
	suspended.exits(1).says("another run changed the journal")
	require.Equal(t, instances, l.Instances())
	require.True(t, slices.ContainsFunc(liveInstances(l, lab.Worker), func(i lab.Instance) bool { return i.Kubelet == "1.32.8" }), "kops did not finish the roll")
	require.Empty(t, l.Breaches())
}
