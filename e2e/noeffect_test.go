//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func TestDifferencesThatNoUpdateRemovesAreNoChange(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{
		{Name: "spot", Size: 1, Set: []string{
			"spec.capacityRebalance=true", "spec.maxPrice=0.10", "spec.maxInstanceLifetime=48h", "spec.instanceInterruptionBehavior=terminate",
			"spec.mixedInstancesPolicy.instances=m5.large", "spec.mixedInstancesPolicy.instances=c5.large", "spec.mixedInstancesPolicy.onDemandAboveBase=0",
			"spec.mixedInstancesPolicy.spotAllocationStrategy=price-capacity-optimized", "spec.suspendProcesses=AZRebalance",
		}},
		{Name: "mixed", Size: 0, MaxSize: 1, Set: []string{"spec.mixedInstancesPolicy.instances=m5.large"}},
		{Name: "disks", Size: 0, MaxSize: 1, Set: []string{
			"spec.maxPrice=0.2", "spec.spotDurationInMinutes=60",
			"spec.volumes[0].device=/dev/xvdd", "spec.volumes[0].size=20", "spec.volumes[1].device=/dev/xvde", "spec.volumes[1].size=30", "spec.volumes[1].type=gp2",
		}},
	}})
	sre := newOperator(t, l)
	for _, labels := range []string{"team=shop", "team=blog", "owner=sre"} {
		mustKops(t, l, "edit", "cluster", "--set=spec.cloudLabels="+labels)
		mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	}
	require.Contains(t, mustKops(t, l, "update", "cluster"), "CapacityRebalance", "kops itself still sees differences")

	sre.run(0, "--to", "1.33.9", "--yes")

	requireUpgraded(t, l, "1.33.9")
	require.True(t, sre.run(0, "plan", "--output=json").json().NothingToDo)
}

// TestKopsOwnSpecsNeedNoApproval applies each AWS cluster of kops's integration tests, and plans it. No machine boots.
func TestKopsOwnSpecsNeedNoApproval(t *testing.T) {
	slow(t)
	source, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/kops").Output()
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(source)), "tests/integration/update_cluster/*/in-v1alpha2.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	noAPI := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(noAPI.Close)

	for _, file := range files {
		spec, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.Contains(string(spec), "cloudProvider: aws") {
			continue
		}
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			t.Parallel()
			if why := lab.WhyNotBuilt(string(spec)); why != "" {
				t.Skip(why)
			}
			l := startLab(t, lab.Options{NoCluster: true})
			require.NoError(t, l.Build(t.Context(), string(spec)))
			plan := newOperator(t, l).start("plan", "--output=json", "--api-server="+noAPI.URL).exits(3).json()
			require.Equal(t, "pass", plan.results()["planned-changes"], "%s: %v", plan.message("planned-changes"), plan.Changes)
		})
	}
}
