//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// The controls follow the usual recipes for a terraform upgrade, without our
// tool. Each goes wrong, and a lab in which they look safe is broken. Two of them
// then leave the mess to the tool.

// renderUpgrade sets the version to 1.33.9 and writes the terraform code for it.
func renderUpgrade(t *testing.T, l *lab.Lab, env []string) {
	t.Helper()
	mustRunIn(t, l, env, "kops", "edit", "cluster", "--set", "spec.kubernetesVersion=1.33.9")
	mustRunIn(t, l, env, "kops", "update", "cluster", "--target=terraform", "--out="+l.TerraformDir, "--create-kube-config=false")
}

// With a kubeconfig, kops pins the workers to the running control plane, and one
// pass never lifts the pin.
func TestControlOnePassLeavesWorkersBehind(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true})
	mustTerraform(t, l, "plan", "-detailed-exitcode") // a new lab has nothing to change

	renderUpgrade(t, l, append(l.Env(), "KUBECONFIG="+l.Kubeconfig))
	mustTerraform(t, l, "apply", "-auto-approve")
	mustKops(t, l, quickRoll()...)

	require.Contains(t, mustKops(t, l, "rolling-update", "cluster"), "No rolling-update required")
	versions, err := l.KubeletVersions(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[string]string{
		liveInstances(l, lab.ControlPlane)[0].ID: "1.33.9",
		liveInstances(l, lab.Worker)[0].ID:       "1.32.8",
	}, versions)
	require.Empty(t, l.Breaches())

	t.Log("one command rescues it, and replaces only the worker")
	newOperator(t, l).run(0, "--to", "1.33.9", "--yes")
	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
}

// Without a kubeconfig there is no pin, and a scale-up outruns the control plane.
func TestControlScaleUpDuringRollBreachesSkew(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, ControlPlaneNodes: 3})

	renderUpgrade(t, l, l.Env())
	mustTerraform(t, l, "apply", "-auto-approve")
	mustKops(t, l, quickRoll("--instance-group=control-plane-us-east-1a")...)
	require.Empty(t, l.Breaches())
	require.NoError(t, l.ScaleUp(t.Context(), "nodes"))

	awaitBreach(t, l, lab.Skew, "joined with kubelet 1.33.9 beside the 1.32.8 API server")

	t.Log("kops cannot go on, and one command rescues it")
	awaitCondition(t, "kops's validation to fail on the new worker's pods", func() bool {
		report, err := l.Kops(t.Context(), "validate", "cluster")
		return err != nil && strings.Contains(report, "is pending")
	})
	breaches := l.Breaches()
	newOperator(t, l).run(0, "--to", "1.33.9", "--yes").says("only the control plane is checked")
	requireAllAt(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
	require.Equal(t, breaches, l.Breaches())
}

// No Auto Scaling group depends on its nodeupconfig, so -target leaves that behind.
func TestControlTargetedApplyBreachesHash(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, HashGrace: 10 * time.Second})

	renderUpgrade(t, l, append(l.Env(), "KUBECONFIG="+l.Kubeconfig))
	mustTerraform(t, l, "apply", "-auto-approve", "-target=aws_autoscaling_group.control-plane-us-east-1a-masters-lab-k8s-local")
	awaitBreach(t, l, lab.Hash, "the launch template of control-plane-us-east-1a")

	_, err := l.Kops(t.Context(), quickRoll("--instance-group-roles=control-plane", "--validation-timeout=10s")...)
	require.ErrorContains(t, err, "did not validate")
	replacement := liveInstances(l, lab.ControlPlane)[0]
	awaitBreach(t, l, lab.Hash, replacement.ID+" of control-plane-us-east-1a cannot boot")

	// It keeps trying, and the rest of the apply lets it in.
	mustTerraform(t, l, "apply", "-auto-approve")
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	require.Equal(t, "1.33.9", liveInstances(l, lab.ControlPlane)[0].Kubelet)
}

// The remaining kinds of breach, each caused by hand.
func TestControlRecklessOperatorIsReported(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3, BootDelay: 10 * time.Second})
	ctx := t.Context()
	require.NoError(t, l.Deploy(ctx, lab.Workload{Name: "single", Replicas: 1, MinAvailable: 1}))
	pods, err := l.Kubernetes.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
	require.NoError(t, err)

	require.Contains(t, mustKops(t, l, "update", "cluster"), "No changes need to be applied")
	require.Empty(t, l.Writes())
	require.Empty(t, l.Breaches())

	require.NoError(t, l.Terminate(ctx, pods.Items[0].Spec.NodeName))
	awaitBreach(t, l, lab.ForcedEviction, "default/single")
	require.Len(t, l.Writes(), 1)
	require.Equal(t, "ec2 TerminateInstances "+pods.Items[0].Spec.NodeName, l.Writes()[0].String())

	controlPlane := liveInstances(l, lab.ControlPlane)
	require.NoError(t, l.Terminate(ctx, controlPlane[0].ID, controlPlane[1].ID))
	awaitBreach(t, l, lab.Quorum, "while the etcd members of ["+controlPlane[0].Group+"] were down")

	_, err = l.AWS.AutoScaling.DeleteAutoScalingGroup(ctx, &autoscaling.DeleteAutoScalingGroupInput{
		AutoScalingGroupName: new("nodes." + lab.ClusterName),
		ForceDelete:          new(true),
	})
	require.NoError(t, err)
	awaitBreach(t, l, lab.Destroyed, "Auto Scaling group nodes."+lab.ClusterName)
}

// A roller that asks no etcd member must lose the quorum under each fault of TestStrictQuorum, or that scenario proves nothing.
func TestControlRecklessRollerLosesQuorum(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*testing.T, *lab.Lab){
		// It takes a machine with no Node for a dead one.
		"two Nodes deleted": func(t *testing.T, l *lab.Lab) { require.NoError(t, l.Terminate(t.Context(), deleteTwoNodes(t, l)[1])) },
		"a group scaled to 0": func(t *testing.T, l *lab.Lab) {
			resizeMember(t, l, "c", 0)
			awaitCondition(t, "its machine to end", func() bool { return len(liveIn(l, groupIn("c"))) == 0 })
		},
		"a machine freezes": func(t *testing.T, l *lab.Lab) {
			_, err := l.FreezeMachine(t.Context(), groupIn("b"))
			require.NoError(t, err)
		},
		"a member hangs": func(t *testing.T, l *lab.Lab) {
			_, err := l.HangMember(groupIn("c"), "events")
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			t.Parallel()
			l := startStrict(t, lab.Options{})
			harm(t, l)

			require.NoError(t, l.Terminate(t.Context(), memberOf(l, "a").ID))

			awaitBreach(t, l, lab.Quorum, "was terminated while the etcd members of")
			awaitBreach(t, l, lab.Quorum, "etcd has lost its quorum")
		})
	}
}
