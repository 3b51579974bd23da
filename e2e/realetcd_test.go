//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// The first new machine has moved its members to 3.6, which the old ones lack, when the cluster's data is damaged.
func TestRealRestoreAsPrinted(t *testing.T) {
	needsRealNodes(t, 12)
	l := startLab(t, lab.Options{Real: true, ControlPlaneNodes: 3, OldNodesLackNewEtcd: true})
	serve(t, l, "shop", 1)
	kubectl(t, l, "create", "configmap", "precious")
	awaitApplications(t, l)
	awaitNewBackup(t, l)
	sre, gone := newOperator(t, l), memberOf(l, "a")

	upgrade := sre.start("--to", "1.34.3", "--yes", "--validation-timeout=1m").says("they must first be steady")
	awaitCondition(t, "a member at 3.6", func() bool { return slices.Contains(l.EtcdVersions(), "3.6.16") })
	kubectl(t, l, "delete", "configmap", "precious")
	// This makes the run fail.
	mustKops(t, l, "edit", "cluster", "--set=spec.kubelet.maxPods=90")
	upgrade.exits(3).says("Only if etcd's data is lost")
	mustKops(t, l, "edit", "cluster", "--unset=spec.kubelet.maxPods")

	steps := sre.run(0, "status", "--output=json").json().Restore
	require.Len(t, steps, 5)
	here := func(command string) string { return mustRunIn(t, l, l.Env(), "sh", "-c", command) }
	on := func(machines []lab.Instance, command string) {
		for _, machine := range machines {
			_, err := l.RunOn(t.Context(), machine.ID, command)
			require.NoError(t, err)
		}
	}
	controlPlane := liveInstances(l, lab.ControlPlane)
	for _, command := range steps[0].Commands {
		require.NotEmpty(t, here(command))
	}
	on(controlPlane, steps[1].Commands[0])
	for _, command := range steps[2].Commands {
		require.Eventually(t, func() bool { return here(command) == "" }, 5*time.Minute, 2*time.Second)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := l.RunOn(t.Context(), controlPlane[0].ID, steps[3].Commands[0])
		require.NoError(c, err)
	}, 2*time.Minute, 2*time.Second)
	on(slices.Concat(controlPlane, liveInstances(l, lab.Worker)), steps[4].Commands[0])

	// Until an API server is back, the lab goes by what it saw before they were killed.
	awaitCondition(t, "the restored object", func() bool {
		_, err := l.Run(t.Context(), append(l.Env(), "KUBECONFIG="+l.Kubeconfig), "kubectl", "get", "configmap", "precious")
		return err == nil
	})
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	requireEtcdAt(t, l, "3.5.35")
	awaitCondition(t, "the Service of the API to have the three that run", func() bool {
		addresses := strings.Fields(kubectl(t, l, "get", "endpoints/kubernetes", "--output=jsonpath={.subsets[*].addresses[*].ip}"))
		return len(addresses) == 3 && !slices.Contains(addresses, gone.Address)
	})

	t.Log("every node follows the API again, and the run finishes")
	kubectl(t, l, "scale", "deployment/shop", "--replicas=2")
	awaitApplications(t, l)
	sre.run(0, "resume", "--yes", "--validation-timeout=15m")
	requireAllAt(t, l, "1.34.3")
	kubectl(t, l, "get", "configmap", "precious")
}

// awaitNewBackup restarts etcd-manager's leader, which takes one as it begins.
func awaitNewBackup(t *testing.T, l *lab.Lab) {
	t.Helper()
	before, err := l.BackupStore("main").Backups(t.Context())
	require.NoError(t, err)
	_, err = l.RunOn(t.Context(), memberOf(l, "a").ID, "pkill --exact etcd-manager")
	require.NoError(t, err)
	awaitCondition(t, "a backup", func() bool {
		now, _ := l.BackupStore("main").Backups(t.Context())
		return len(now) > len(before)
	})
	require.NoError(t, l.WaitUntilSettled(t.Context()))
}
