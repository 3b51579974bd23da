//go:build e2e

package e2e

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const database = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: app, image: "app:db", readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}}]}
`

// watchRestarts lists the pods of an application that have left a node which was not being drained.
func watchRestarts(t *testing.T, l *lab.Lab, app string) (restarted func() []string) {
	var names []string
	before := map[types.UID]corev1.Pod{}
	stop := repeat(t, time.Second, func(ctx context.Context) error {
		pods, err := l.Kubernetes.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil {
			return err
		}
		now := map[types.UID]corev1.Pod{}
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp == nil && pod.Spec.NodeName != "" {
				now[pod.UID] = pod
			}
		}
		for uid, pod := range before {
			if _, stays := now[uid]; stays {
				continue
			}
			if node, err := l.Kubernetes.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{}); err == nil && !node.Spec.Unschedulable {
				names = append(names, pod.Name+" on "+node.Name)
			}
		}
		before = now
		return nil
	})
	return func() []string {
		stop()
		return names
	}
}

// goBackAndForth takes a cluster that has just reached 1.34 back to 1.33, and upgrades it again.
func goBackAndForth(t *testing.T, l *lab.Lab) {
	dirs, err := lab.Binaries("1.33.4")
	require.NoError(t, err)
	sre, back := newOperator(t, l), []string{"rollback", "--control-plane", "--yes", "--binaries", dirs[0], "--binaries", dirs[1]}
	apply(t, l, database)
	kubectl(t, l, "rollout", "status", "statefulset/db", "--timeout=5m")

	kubectl(t, l, "patch", "service/shop", "--patch", `{"spec": {"trafficDistribution": "PreferSameNode"}}`)
	requireNoWrites(t, l, func() {
		require.Contains(t, sre.run(3, back...).stdout.String(), "refuse Service default/shop (spec.trafficDistribution)")
	})
	kubectl(t, l, "patch", "service/shop", "--patch", `{"spec": {"trafficDistribution": null}}`)

	stopCalling, verifyWrites, restarted := callEach(t, l, "shop"), keepWriting(t, l), watchRestarts(t, l, "db")
	sre.run(0, back...).says("Relabelling the pods of 1 StatefulSet")
	requireUpgraded(t, l, "1.33.4")
	requireEtcdAt(t, l, "3.6.16")
	require.Contains(t, mustKops(t, l, "get", "cluster", "--output=yaml"), "version: 3.6.16")
	const progress = "--output=jsonpath={.status.readyReplicas} ready, {.status.updatedReplicas} updated, from {.spec.updateStrategy.rollingUpdate.partition}"
	require.Equal(t, "2 ready, 2 updated, from 0", kubectl(t, l, "get", "statefulset/db", progress))
	require.Empty(t, restarted())

	sre.run(3, "--to=1.34.3", "--yes").says("--retry")
	sre.run(0, "--to=1.34.3", "--yes", "--retry")
	require.Empty(t, stopCalling()["shop"].Failures)
	verifyWrites()
	requireUpgraded(t, l, "1.34.3")
	require.NotContains(t, mustKops(t, l, "get", "cluster", "--output=yaml"), "version: 3.6.16")
	require.Empty(t, l.Denials())
}

func TestRealOnlyServerThatNeverComesBack(t *testing.T) {
	needsRealNodes(t, 6)
	l := startLab(t, lab.Options{Real: true})
	serve(t, l, "shop", 1)
	awaitApplications(t, l)
	sre, stopCalling := newOperator(t, l), callEach(t, l, "shop")
	loseTheAPI := func() {
		mustKops(t, l, "edit", "cluster", badSetting)
		roll := sre.start("roll", "--yes", "--retry", "--skip-check=feature-gates").says("Waiting for the Kubernetes API")
		require.NoError(t, roll.cmd.Process.Signal(os.Interrupt))
		roll.exits(130)
	}

	loseTheAPI()
	mustKops(t, l, "edit", "cluster", "--unset=spec.kubeAPIServer.featureGates")
	sre.run(0, "resume", "--yes", "--accept-changes").says("does not serve the API")
	requireUpgraded(t, l, "1.33.4")

	loseTheAPI()
	sre.run(0, "rollback", "--control-plane", "--yes").says("does not serve the API")

	requireUpgraded(t, l, "1.33.4")
	require.Empty(t, stopCalling()["shop"].Failures)
	requireKopsAgrees(t, l)
}
