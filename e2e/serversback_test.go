//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const badSetting = "--set=spec.kubeAPIServer.featureGates=NoSuchGate=true"

// requireKopsAgrees holds if an update by the cluster's owners would give no group anything new to boot.
func requireKopsAgrees(t *testing.T, l *lab.Lab) {
	t.Helper()
	// In a cluster that terraform has created, kops adds this at any later update, since it then knows the load balancer's name.
	lateName := regexp.MustCompile(`ApiserverAdditionalIPs:\n- api-.*\n`)
	config := func(group string) string {
		return lateName.ReplaceAllString(string(readObject(t, l, lab.ClusterName+"/igconfig/"+group+"/nodeupconfig.yaml")), "")
	}
	server, worker := config("control-plane/"+groupIn("a")), config("node/nodes")
	publishByHand(t, l)
	require.Equal(t, server, config("control-plane/"+groupIn("a")))
	require.Equal(t, worker, config("node/nodes"))
}

func TestASettingThatStopsTheNewAPIServerIsRolledBack(t *testing.T) {
	t.Parallel()
	l := startStrict(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}})
	sre, b, c, workers := newOperator(t, l), memberOf(l, "b"), memberOf(l, "c"), liveIn(l, "nodes")
	mustKops(t, l, "edit", "cluster", badSetting)
	verifyWrites := keepWriting(t, l)
	sre.run(1, "roll", "--yes", "--validation-timeout=1m", "--skip-check=feature-gates").says("rollback --control-plane")
	require.Empty(t, memberOf(l, "a").Kubelet, "it never joined")

	sre.run(0, "rollback", "--control-plane", "--yes", "--validation-timeout=15m")

	verifyWrites()
	requireUpgraded(t, l, "1.32.8")
	require.Equal(t, "1.32.8", memberOf(l, "a").Kubelet)
	require.Equal(t, []lab.Instance{b, c}, []lab.Instance{memberOf(l, "b"), memberOf(l, "c")}, "what never had the setting stays")
	require.Equal(t, workers, liveIn(l, "nodes"))
	require.Empty(t, l.Denials())
	require.NotContains(t, mustKops(t, l, "get", "cluster", "--output=yaml"), "NoSuchGate")
	requireKopsAgrees(t, l)
}

func TestASettingThatStopsTheNewAPIServerIsCorrected(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startStrict(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}})
	sre, b, c := newOperator(t, l), memberOf(l, "b"), memberOf(l, "c")
	mustKops(t, l, "edit", "cluster", badSetting)
	verifyWrites := keepWriting(t, l)
	sre.run(1, "roll", "--yes", "--validation-timeout=1m", "--skip-check=feature-gates").says("resume with --accept-changes")

	mustKops(t, l, "edit", "cluster", "--unset=spec.kubeAPIServer.featureGates")
	sre.run(0, "resume", "--yes", "--accept-changes", "--validation-timeout=15m")

	verifyWrites()
	requireUpgraded(t, l, "1.32.8")
	require.Equal(t, "1.32.8", memberOf(l, "a").Kubelet)
	require.Equal(t, []lab.Instance{b, c}, []lab.Instance{memberOf(l, "b"), memberOf(l, "c")}, "what never had the setting stays")
	require.Empty(t, l.Denials())
}

func TestABadNodeOfAnAPIServerGroupIsCorrectedOrRolledBack(t *testing.T) {
	slow(t)
	needsOlderKops(t)
	t.Parallel()
	l := startLab(t, withAPIServerGroup(t, lab.Options{}))
	sre, controlPlane := newOperator(t, l), liveInstances(l, lab.ControlPlane)
	setType := func(name string) {
		mustKops(t, l, "edit", "instancegroup", "apiserver", "--set=spec.machineType="+name)
	}
	allowType := "--allow-change=LaunchTemplate/apiserver.apiservers." + lab.ClusterName
	failWith := func(name string) {
		l.BreakImage(lab.BrokenImage{Image: "kube-apiserver", MachineType: name})
		setType(name)
		sre.run(1, "roll", "--yes", allowType).says("rollback --control-plane")
		require.Len(t, liveInstances(l, lab.APIServer), 2, "the old node still serves")
	}
	requireWhole := func() {
		requireUpgraded(t, l, "1.32.8")
		require.Len(t, liveInstances(l, lab.APIServer), 1)
		require.Equal(t, controlPlane, liveInstances(l, lab.ControlPlane))
	}

	failWith("m5.2xlarge")
	setType("m5.xlarge")
	sre.run(0, "resume", "--yes", "--accept-changes", allowType)
	requireWhole()

	failWith("m5.4xlarge")
	shown := sre.run(0, "abort", "--yes").stdout.String()
	require.Contains(t, shown, "may be its only working API server")
	require.NotContains(t, shown, "kops delete instance")
	sre.run(0, "rollback", "--control-plane", "--yes")
	requireWhole()
}

func TestAFinishedPatchUpgradeIsRolledBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startStrict(t, lab.Options{Terraform: terraform, Provider6: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}})
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
		sre, verifyWrites := newOperator(t, l), keepWriting(t, l)
		sre.run(0, "--to=1.32.13", "--yes")

		requireNoWrites(t, l, func() {
			require.Contains(t, sre.start("rollback", "--control-plane").awaitEnd().stdout.String(), "kubernetesVersion")
		})
		sre.run(0, "rollback", "--control-plane", "--yes")

		verifyWrites()
		requireUpgraded(t, l, "1.32.8")
		require.Equal(t, map[string]int{"shop": 3}, readyReplicas(t, l))
		require.Empty(t, l.Denials())
		requireNoWrites(t, l, func() { sre.run(3, "--to=1.32.13", "--yes").says("--retry") })
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
			lock, err := os.ReadFile(filepath.Join(l.TerraformDir, ".terraform.lock.hcl"))
			require.NoError(t, err)
			require.Contains(t, string(lock), "6.46.0")
		}
		requireKopsAgrees(t, l)
	})
}
