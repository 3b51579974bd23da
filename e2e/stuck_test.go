//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func TestStuckControllerIsCuredAndABrokenImageStopsAtTheCanary(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{
		ControlPlaneNodes: 3, Networking: "calico", Workers: []lab.WorkerGroup{{Name: "amd", Size: 1}, {Name: "arm", Size: 1, ARM: true}},
	})
	l.HangController("calico-kube-controllers")
	// No table lists this release of the image as broken.
	fix := l.BreakImage(lab.BrokenImage{Image: "calico/node", Architecture: "arm64"})
	oldWorkers := liveInstances(l, lab.Worker)
	record := filepath.Join(t.TempDir(), "hooks")
	sre := newOperator(t, l).with("RECORD=" + record)
	flags := []string{"--yes", "--soak=10s"}
	for _, event := range []string{"before-control-plane", "after-control-plane", "before-nodes", "after-canary", "after-nodes"} {
		flags = append(flags, "--hook", event+`=echo "$UPGRADE_EVENT $UPGRADE_FROM $UPGRADE_TO $(echo $UPGRADE_CANARIES | wc -w)" >>"$RECORD" # a-secret`)
	}

	sre.run(1, append(flags, "--to", "1.33.9")...).
		says("Curing controller-stuck: restart pod kube-system/calico-kube-controllers").
		says("log of ebpf-bootstrap").says("roll-nodes: image-cannot-run")
	for _, worker := range oldWorkers {
		require.Contains(t, liveInstances(l, lab.Worker), worker)
		require.Empty(t, kubectl(t, l, "get", "node", worker.ID, "--output=jsonpath={.spec.unschedulable}"), "no old worker was drained")
	}

	fix()
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	sre.run(2, "resume", "--yes").says("this command lacks: --hook after-canary=COMMAND")
	sre.run(1, append(flags, "resume", "--hook", "after-canary=echo smoke test failed; exit 7")...).says("smoke test failed").says("the after-canary hook failed")
	sre.run(0, append(flags, "resume")...).says("must stay so for 10s")

	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
	ran, err := os.ReadFile(record)
	require.NoError(t, err)
	require.Equal(t, strings.Fields(`before-control-plane 1.32.8 1.33.9 0  after-control-plane 1.32.8 1.33.9 0  before-nodes 1.32.8 1.33.9 0
		after-canary 1.32.8 1.33.9 2  after-canary 1.32.8 1.33.9 2  after-nodes 1.32.8 1.33.9 0`), strings.Fields(string(ran)))
	require.NotContains(t, string(readObject(t, l, ".kops-safe-upgrade/"+lab.ClusterName+"/run.json")), "a-secret")
}
