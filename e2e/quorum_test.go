//go:build e2e

package e2e

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func groupIn(zone string) string { return "control-plane-" + lab.Region + zone }

// memberOf is the control-plane instance that a zone has now.
func memberOf(l *lab.Lab, zone string) lab.Instance {
	members := liveInstances(l, lab.ControlPlane)
	return members[slices.IndexFunc(members, func(i lab.Instance) bool { return i.Group == groupIn(zone) })]
}

// The faults below serve both the scenario and its controls.

func stopBeforeTheRoll(sre *operator) {
	sre.run(5, "--to", "1.33.9", "--yes", "--stop-after=update-control-plane")
}

func deleteTwoNodes(t *testing.T, l *lab.Lab) (ids []string) {
	ids = []string{memberOf(l, "a").ID, memberOf(l, "b").ID}
	kubectl(t, l, "delete", "node", ids[0], ids[1])
	return ids
}

func resizeMember(t *testing.T, l *lab.Lab, zone string, size int32) {
	_, err := l.AWS.AutoScaling.UpdateAutoScalingGroup(t.Context(), &autoscaling.UpdateAutoScalingGroupInput{
		AutoScalingGroupName: new(groupIn(zone) + ".masters." + lab.ClusterName), MinSize: &size, DesiredCapacity: &size,
	})
	require.NoError(t, err)
}

// holdDrain keeps the drain of a node from ending, with a pod that runs once.
func holdDrain(t *testing.T, l *lab.Lab, node string) (release func()) {
	pods := l.Kubernetes.CoreV1().Pods("default")
	_, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "holder"},
		Spec:       corev1.PodSpec{NodeName: node, RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "app", Image: "app:1"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return func() {
		// The load balancer may still send a request to a frozen server.
		awaitCondition(t, "the pod to be deleted", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			return apierrors.IsNotFound(pods.Delete(ctx, "holder", metav1.DeleteOptions{}))
		})
	}
}

func TestStrictQuorum(t *testing.T) {
	t.Parallel()
	l := startStrict(t, lab.Options{})
	require.NoError(t, l.LoseBackups(t.Context()))
	backUp(t, l, "events", 0)
	backup := backUp(t, l, "main", 0)
	sre, verifyWrites := newOperator(t, l), keepWriting(t, l)
	stopBeforeTheRoll(sre)
	terminatesNothing := func(says string, flags ...string) {
		t.Helper()
		before := liveInstances(l, lab.ControlPlane)
		sre.run(1, append(flags, "resume", "--yes", "--validation-timeout=10s")...).says(says)
		require.Subset(t, liveInstances(l, lab.ControlPlane), before)
	}

	t.Log("two Nodes are deleted")
	deleted := deleteTwoNodes(t, l)
	terminatesNothing("is kept because " + deleted[1] + " of " + groupIn("b") + " has no Node")
	for _, id := range deleted {
		l.RestartKubelet(id)
	}
	require.NoError(t, l.WaitUntilSettled(t.Context()))

	t.Log("a member's group is scaled to 0")
	resizeMember(t, l, "c", 0)
	// No node has gone yet, so the checks run again and block. The engine must refuse too, if the user overrides them.
	group := "AutoscalingGroup/" + groupIn("c") + ".masters." + lab.ClusterName
	sre.run(3, "resume", "--yes").says(group)
	terminatesNothing("for a healthy control plane: "+groupIn("c")+" has no instance", "--skip-check=groups-match", "--allow-change="+group)
	resizeMember(t, l, "c", 1)
	require.NoError(t, l.WaitUntilSettled(t.Context()))

	t.Log("the new member's events etcd hangs")
	resumeMember, err := l.HangMember(groupIn("c"), "events")
	require.NoError(t, err)
	terminatesNothing("etcd does not answer the API server on " + memberOf(l, "c").ID)
	require.NoError(t, resumeMember())

	t.Log("B freezes while A drains")
	a := memberOf(l, "a")
	release := holdDrain(t, l, a.ID)
	upgrade := sre.start("resume", "--yes", "--validation-timeout=15m").says("for pod default/holder to end on " + a.ID)
	resumeB, err := l.FreezeMachine(t.Context(), groupIn("b"))
	require.NoError(t, err)
	release()
	upgrade.says("Waiting for the other etcd members before terminating " + a.ID)
	time.Sleep(time.Minute)
	require.Equal(t, a, memberOf(l, "a"))

	t.Log("B comes back, A goes, and its replacement cannot be had")
	require.NoError(t, l.SetCapacity(t.Context(), groupIn("a"), false))
	require.NoError(t, resumeB(t.Context()))
	upgrade.says("Terminating " + a.ID).says("The newest backup of etcd main is " + backup).says("Waiting for a healthy control plane")
	require.NoError(t, upgrade.cmd.Process.Signal(os.Interrupt))
	upgrade.exits(130)
	terminatesNothing("Only if etcd's data is lost")
	require.Contains(t, sre.run(0, "status").stdout.String(), "etcd-manager-ctl --backup-store=s3://lab-state/lab.k8s.local/backups/etcd/main restore-backup "+backup)

	require.NoError(t, l.SetCapacity(t.Context(), groupIn("a"), true))
	sre.run(0, "resume", "--yes", "--validation-timeout=15m")
	verifyWrites()
	requireUpgraded(t, l, "1.33.9")
}
