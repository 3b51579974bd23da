//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const channel = `spec:
  kubernetesVersions:
  - {range: ">=1.34.0", recommendedVersion: 1.34.4}
  - {range: ">=1.33.0", recommendedVersion: 1.33.13}
`

func TestTwoMinors(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		file := filepath.Join(t.TempDir(), "channel.yaml")
		require.NoError(t, os.WriteFile(file, []byte(channel), 0o600))
		l := startLab(t, lab.Options{Terraform: terraform, KubernetesVersion: "1.32.8", Set: []string{"spec.channel=file://" + file}})
		sre := newOperator(t, l)

		// The patch on the way comes from the channel, which does not list the target.
		upgrade := sre.start("--to", "1.34.9", "--yes", "--stop-after=settle-addons@1.33.13").says("Draining ")
		require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
		upgrade.exits(5)
		require.Equal(t, "1.33.13", liveInstances(l, lab.ControlPlane)[0].Kubelet)

		require.NoError(t, os.WriteFile(file, []byte("spec: {}\n"), 0o600))
		upgrade = sre.start("resume", "--yes").says("Draining ")
		require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
		upgrade.exits(0)

		requireUpgraded(t, l, "1.34.9")
		var workers []string
		for _, instance := range l.Instances() {
			if instance.Role == lab.Worker {
				workers = append(workers, instance.Kubelet)
			}
		}
		require.Equal(t, []string{"1.32.8", "1.32.8", "1.32.8", "1.34.9", "1.34.9", "1.34.9"}, workers, "each worker is replaced once")
	})
}
