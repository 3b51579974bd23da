//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// startForParallel runs an upgrade up to the workers' roll, on a cluster with a workload of each kind.
func startForParallel(t *testing.T, workers ...lab.WorkerGroup) (*lab.Lab, *operator) {
	t.Helper()
	l := startLab(t, lab.Options{Workers: workers})
	sre := newOperator(t, l)
	sre.run(5, "--to", "1.32.13", "--yes", "--parallel=3", "--stop-after=verify-node-config")

	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 6, MinAvailable: 4}))
	pods := func(name string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
		labels := map[string]string{"app": name}
		return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}},
		}
	}
	db := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}}
	db.Spec.Selector, db.Spec.Template = pods("db")
	_, err := l.Kubernetes.AppsV1().StatefulSets("default").Create(t.Context(), db, metav1.CreateOptions{})
	require.NoError(t, err)
	logs := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "logs"}}
	logs.Spec.Selector, logs.Spec.Template = pods("logs")
	_, err = l.Kubernetes.AppsV1().DaemonSets("default").Create(t.Context(), logs, metav1.CreateOptions{})
	require.NoError(t, err)
	awaitCondition(t, "the StatefulSet", func() bool {
		db, err := l.Kubernetes.AppsV1().StatefulSets("default").Get(t.Context(), "db", metav1.GetOptions{})
		return err == nil && db.Status.ReadyReplicas == 3
	})
	return l, sre
}

// killMidRoll kills the tool as soon as it has cordoned a node, and requires the marks that kops would have left.
func killMidRoll(t *testing.T, l *lab.Lab, sre *operator) {
	t.Helper()
	p := sre.start("resume", "--yes").says("Draining ")
	var cordoned corev1.Node
	for deadline := time.Now().Add(time.Minute); cordoned.Name == "" && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		nodes, err := l.Kubernetes.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
		require.NoError(t, err)
		if len(nodes.Items) > 0 {
			cordoned = nodes.Items[0]
		}
	}
	require.NoError(t, p.cmd.Process.Kill())
	p.exits(-1)

	require.Contains(t, cordoned.Labels, corev1.LabelNodeExcludeBalancers)
	require.Contains(t, cordoned.Spec.Taints, corev1.Taint{Key: "kops.k8s.io/scheduled-for-update", Effect: corev1.TaintEffectPreferNoSchedule})
	// EC2 shows a tag late, whoever has set it.
	var listed string
	awaitCondition(t, "kops to list every worker", func() bool {
		listed = mustKops(t, l, "get", "instances")
		return !slices.ContainsFunc(liveInstances(l, lab.Worker), func(i lab.Instance) bool { return !strings.Contains(listed, i.ID) })
	})
	require.Contains(t, listed, "Detached")
}

func requireWorkersReplacedOnce(t *testing.T, l *lab.Lab, workers int) {
	t.Helper()
	requireUpgraded(t, l, "1.32.13")
	requireNoneReplacedTwice(t, l, "1.32.13")
	serving := slices.DeleteFunc(l.Instances(), func(i lab.Instance) bool { return i.Role != lab.Worker || i.Warm || !i.Terminated.IsZero() })
	require.Len(t, serving, workers, "no detached instance is left")
	require.Contains(t, mustKops(t, l, "rolling-update", "cluster"), "No rolling-update required")
}

func TestParallelRollIsFinishedByResume(t *testing.T) {
	t.Parallel()
	l, sre := startForParallel(t,
		lab.WorkerGroup{Name: "batch", Size: 2, WarmPool: 1}, lab.WorkerGroup{Name: "fixed", Size: 2, MaxSurge: "0"}, lab.WorkerGroup{Name: "web", Size: 3})
	targetGroup := attachTargetGroup(t, l, "web")
	old := liveInstances(l, lab.Worker)
	leastReady := watchReadiness(t, l)

	killMidRoll(t, l, sre)
	sre.run(0, "resume", "--yes")

	require.Equal(t, 2, leastReady()["db"], "the StatefulSet lost one replica at a time")
	requireWorkersReplacedOnce(t, l, 7)
	health, err := elbv2Client(l).DescribeTargetHealth(t.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &targetGroup})
	require.NoError(t, err)
	require.Len(t, health.TargetHealthDescriptions, 3)
	for _, target := range health.TargetHealthDescriptions {
		require.NotContains(t, old, *target.Target.Id)
	}
}

func TestParallelRollIsFinishedByKops(t *testing.T) {
	slow(t)
	t.Parallel()
	l, sre := startForParallel(t, lab.WorkerGroup{Name: "batch", Size: 2}, lab.WorkerGroup{Name: "web", Size: 2})

	killMidRoll(t, l, sre)
	mustKops(t, l, quickRoll()...)

	versions, err := l.KubeletVersions(t.Context())
	require.NoError(t, err)
	for node, version := range versions {
		require.Equal(t, "1.32.13", version, node)
	}
	require.NotContains(t, sre.run(0, "resume", "--yes").stderr.String(), "Draining", "kops left nothing to replace")
	requireWorkersReplacedOnce(t, l, 4)
}

// The lab's EC2 shows a tag late, and a process that starts meanwhile must not lose the instance.
// The rollback also finds a canary that is still booting, and that it has left without a configuration.
func TestAPromptResumeOrRollbackFindsTheDetachedInstance(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{BootDelay: 10 * time.Second})
	sre := newOperator(t, l)
	for i, command := range []string{"resume", "rollback"} {
		mustKops(t, l, "edit", "instancegroup", "nodes", fmt.Sprint("--set=spec.kubelet.maxPods=", 50+i))
		old := liveInstances(l, lab.Worker)
		p := sre.start("roll", "--yes").says("Waiting for the canaries")
		require.NoError(t, p.cmd.Process.Signal(os.Interrupt))
		p.awaitEnd()

		sre.run(0, command, "--yes")

		left := liveInstances(l, lab.Worker)
		require.Len(t, left, 1, command)
		require.Equal(t, command == "rollback", left[0].ID == old[0].ID, command)
		requireUpgraded(t, l, "1.32.8")
	}
}

func elbv2Client(l *lab.Lab) *elbv2.Client {
	options := l.AWS.EC2.Options()
	return elbv2.New(elbv2.Options{Region: options.Region, Credentials: options.Credentials, BaseEndpoint: options.BaseEndpoint, HTTPClient: options.HTTPClient})
}

func attachTargetGroup(t *testing.T, l *lab.Lab, group string) (arn string) {
	t.Helper()
	vpcs, err := l.AWS.EC2.DescribeVpcs(t.Context(), &ec2.DescribeVpcsInput{})
	require.NoError(t, err)
	created, err := elbv2Client(l).CreateTargetGroup(t.Context(), &elbv2.CreateTargetGroupInput{
		Name: &group, Port: aws.Int32(80), Protocol: "TCP", VpcId: vpcs.Vpcs[len(vpcs.Vpcs)-1].VpcId,
	})
	require.NoError(t, err)
	arn = *created.TargetGroups[0].TargetGroupArn
	_, err = l.AWS.AutoScaling.AttachLoadBalancerTargetGroups(t.Context(), &autoscaling.AttachLoadBalancerTargetGroupsInput{
		AutoScalingGroupName: new(group + "." + lab.ClusterName), TargetGroupARNs: []string{arn},
	})
	require.NoError(t, err)
	return arn
}
