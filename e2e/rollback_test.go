//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// templateOf has what a group launches, less what differs between two versions of the same content.
func templateOf(t *testing.T, l *lab.Lab, group string) string {
	t.Helper()
	version := awsCLI(t, l, "autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names="+group+"."+lab.ClusterName,
		"--query=AutoScalingGroups[].LaunchTemplate.Version")
	return awsCLI(t, l, "ec2", "describe-launch-template-versions", "--launch-template-name="+group+"."+lab.ClusterName, "--versions="+version,
		"--query=LaunchTemplateVersions[].LaunchTemplateData.[ImageId, InstanceType, BlockDeviceMappings[0].Ebs.VolumeSize, UserData]")
}

func TestRollbackOfAMachineTypeAndADiskStaysBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
		sre, before := newOperator(t, l), templateOf(t, l, "web")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.machineType=m5.xlarge", "--set=spec.rootVolume.size=200",
			"--set=spec.nodeLabels=tier=bad", "--set=spec.taints=bad=yes:PreferNoSchedule")
		nodeTags := func() string {
			return awsCLI(t, l, "autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names=web."+lab.ClusterName,
				"--query=sort(AutoScalingGroups[].Tags[?contains(Key,'node-template')][].Key)")
		}
		tagsBefore := nodeTags()
		roll := []string{"roll", "--yes"}
		sre.run(0, roll...)
		after, brought := templateOf(t, l, "web"), liveIn(l, "web")
		require.Contains(t, after, "m5.xlarge\t200")
		require.Contains(t, nodeTags(), "label/tier")

		said := sre.run(0, "rollback", "--yes").stdout.String()
		require.Contains(t, said, "machineType: m5.xlarge → m5.large; rootVolume.size: 200 → 128")

		require.Equal(t, before, templateOf(t, l, "web"))
		require.Equal(t, tagsBefore, nodeTags())
		require.NotEqual(t, brought, liveIn(l, "web"))
		requireUpgraded(t, l, "1.32.8")
		require.Contains(t, sre.run(0, "list").stdout.String(), "1.32.8, rolled back")
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
			require.Contains(t, said, "They have terraform ignore changes")
			require.NotEmpty(t, filesWith(l.TerraformDir, "ignore_changes = all"))
		}
		requireNoWrites(t, l, func() { sre.run(3, roll...).says("has taken back, to web") })

		restored := liveIn(l, "web")
		sre.run(0, append(roll, "--retry")...)
		require.Equal(t, after, templateOf(t, l, "web"))
		require.NotEqual(t, restored, liveIn(l, "web"))
		if terraform {
			require.Empty(t, filesWith(l.TerraformDir, "ignore_changes = all"))
		}
	})
}

func TestRollbackOfWhatKopsUpdatePublished(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
		awsCLI(t, l, "s3api", "put-bucket-versioning", "--bucket=lab-state", "--versioning-configuration=Status=Enabled")
		sre, before := newOperator(t, l), templateOf(t, l, "web")
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage, "--set=spec.kubelet.maxPods=50")
		publishByHand(t, l)
		old := liveIn(l, "web")
		l.BreakImage(lab.BrokenImage{Image: "app:1"})

		killed := sre.start("roll", "--yes").says("Finding image-cannot-run")
		require.NoError(t, killed.cmd.Process.Kill())
		killed.exits(-1)
		sre.run(0, "rollback", "--yes").says("Deployment default/shop is ready again")

		require.Equal(t, before, templateOf(t, l, "web"))
		require.Equal(t, old, liveIn(l, "web"))
		require.Equal(t, map[string]int{"shop": 3}, readyReplicas(t, l))
		requireUpgraded(t, l, "1.32.8")
	})
}

// publishByHand publishes the spec as the cluster's owners would without the tool.
func publishByHand(t *testing.T, l *lab.Lab) {
	t.Helper()
	if l.TerraformDir == "" {
		mustKops(t, l, "update", "cluster", "--yes")
		return
	}
	mustKops(t, l, "update", "cluster", "--target=terraform", "--out="+l.TerraformDir)
	mustTerraform(t, l, "apply", "-auto-approve")
}

func TestRollbackThatIsKilledBetweenItsWritesIsAborted(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, HashGrace: time.Hour, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
		sre := newOperator(t, l)
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.kubelet.maxPods=50")
		sre.run(0, "roll", "--yes")

		// The nodeupconfig is the first write, and this is the second.
		isHeld, drop := l.HoldWrite(map[bool]string{false: "CreateLaunchTemplateVersion", true: "UpdateAutoScalingGroup"}[terraform])
		killed := sre.start("rollback", "--yes")
		awaitCondition(t, "the first write", func() bool {
			return isHeld() && !strings.Contains(string(readObject(t, l, lab.ClusterName+"/igconfig/node/web/nodeupconfig.yaml")), "maxPods")
		})
		require.NoError(t, killed.cmd.Process.Kill())
		killed.exits(-1)
		drop()
		require.Contains(t, sre.start("status", "--watch").awaitEnd().stdout.String(), "URGENT")

		sre.run(0, "abort", "--yes")

		require.Equal(t, "1.32.8", kubeletOfAScaleUp(t, l, "web"), "the group can boot a node")
		require.NotContains(t, sre.run(0, "status").stdout.String(), "URGENT")
	})
}

func TestNodesThatWereLeftHalfReplaced(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 2}}})
	sre, targetGroup := newOperator(t, l), attachTargetGroup(t, l, "web")
	targets := func() string {
		return awsCLI(t, l, "elbv2", "describe-target-health", "--target-group-arn="+targetGroup, "--query=TargetHealthDescriptions[].Target.Id")
	}
	stopAtLastOldNode := func(flags ...string) (last string, release func()) {
		last = liveIn(l, "web")[0].ID
		sre.run(5, append(flags, "roll", "--yes", "--stop-after=verify-node-config")...)
		release = holdDrain(t, l, last)
		roll := sre.start("resume", "--yes").says("Waiting for pod default/holder to end")
		require.NoError(t, roll.cmd.Process.Signal(os.Interrupt))
		roll.exits(130)
		require.Len(t, liveIn(l, "web"), 3)
		require.NotContains(t, targets(), last)
		return last, release
	}
	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage)

	t.Log("a rollback keeps the node whose drain had begun, and registers it again")
	kept, release := stopAtLastOldNode()
	sre.run(0, "rollback", "--yes")
	require.Equal(t, kept, liveIn(l, "web")[0].ID)
	require.Len(t, liveIn(l, "web"), 2)
	require.Contains(t, targets(), kept)
	release()

	t.Log("a new run finishes a group in which only a detached node is old")
	last, release := stopAtLastOldNode("--retry")
	sre.run(0, "abort", "--yes")
	release()
	sre.run(0, "roll", "--yes", "--retry")
	require.Len(t, liveIn(l, "web"), 2)
	require.NotEqual(t, last, liveIn(l, "web")[0].ID)

	t.Log("so does an upgrade, after `kops rolling-update` has left one detached")
	left := liveIn(l, "web")[0].ID
	awsCLI(t, l, "ec2", "create-tags", "--resources="+left, "--tags=Key=kops.k8s.io/detached-from-asg,Value=web."+lab.ClusterName)
	awsCLI(t, l, "autoscaling", "detach-instances", "--auto-scaling-group-name=web."+lab.ClusterName, "--instance-ids="+left, "--no-should-decrement-desired-capacity")
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	sre.run(0, "--to=1.32.13", "--yes")
	require.Len(t, liveIn(l, "web"), 2)
	requireUpgraded(t, l, "1.32.13")
}

func TestAnAbortHalfwayThroughTheControlPlaneSaysSo(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3})
	sre := newOperator(t, l)
	upgrade := sre.start("--to=1.32.13", "--yes", "--bake=1h").says("the first wave must run")
	sre.run(0, "pause")
	upgrade.exits(5)

	require.Contains(t, sre.run(0, "abort", "--yes").stdout.String(), "Part of the control plane has reached 1.32.13")
	require.Contains(t, sre.run(0, "list").stdout.String(), "mixed: 1.32.8 and 1.32.13")
}

func TestRollbackOfAMixedGroup(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{
			{Name: "web", Size: 1, Set: []string{"spec.mixedInstancesPolicy.instances=m5.large", "spec.mixedInstancesPolicy.instances=c5.large"}},
		}})
		sre := newOperator(t, l)
		types := func() string {
			return awsCLI(t, l, "autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names=web."+lab.ClusterName,
				"--query=AutoScalingGroups[].MixedInstancesPolicy.LaunchTemplate.Overrides[].InstanceType")
		}
		before := types()
		require.Contains(t, before, "c5.large")
		mustKops(t, l, "edit", "instancegroup", "web", "--unset=spec.mixedInstancesPolicy.instances")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.mixedInstancesPolicy.instances=m6g.large", "--set=spec.machineType=m6g.large", "--set=spec.image=ami-0123456789abcdef1")
		sre.run(0, "roll", "--yes")
		require.Equal(t, "m6g.large", strings.TrimSpace(types()))

		sre.run(0, "rollback", "--yes")

		require.Equal(t, before, types())
		require.Equal(t, "amd64", architectureOf(t, l, "web"))
		requireUpgraded(t, l, "1.32.8")

		t.Log("nothing but the types")
		mustKops(t, l, "edit", "instancegroup", "web", "--unset=spec.mixedInstancesPolicy.instances")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.mixedInstancesPolicy.instances=m5.large", "--set=spec.machineType=m5.large", "--set=spec.image="+lab.FirstImage)
		sre.run(0, "roll", "--yes")
		mustKops(t, l, "edit", "instancegroup", "web", "--unset=spec.mixedInstancesPolicy.instances")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.mixedInstancesPolicy.instances=t3.small")
		sre.run(0, "roll", "--yes").says("The canaries are healthy")
		require.Equal(t, "t3.small", machineTypeOf(t, l, "web"))
		sre.run(0, "rollback", "--yes")
		require.Equal(t, []string{"m5.large", "m5.large"}, []string{strings.TrimSpace(types()), machineTypeOf(t, l, "web")})
		sre.run(3, "roll", "--yes").says("has taken back, to web")
	})
}

func TestAbortsLeaveAWayForwardAndAWayBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
		sre, before := newOperator(t, l), templateOf(t, l, "web")

		t.Log("an aborted upgrade does not publish what is pending for the workers")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage)
		sre.run(5, "--to=1.33.9", "--yes", "--stop-after="+map[bool]string{false: "update", true: "apply"}[terraform]+"-control-plane")
		sre.run(0, "abort", "--yes")
		require.Equal(t, before, templateOf(t, l, "web"))
		requireNoWrites(t, l, func() { sre.run(3, "--to=1.33.9", "--yes").says("--retry") })

		t.Log("a bad canary is aborted, and the nightly job does not bring it back")
		sre.run(5, "roll", "--yes", "--skip-group=web").says("left out: web")
		mend := l.BreakImage(lab.BrokenImage{Image: "aws-ebs-csi-driver", Architecture: "amd64"})
		sre.run(1, "resume", "--yes", "--group=web").says("image-cannot-run")
		sre.run(0, "abort", "--yes")
		require.Equal(t, before, templateOf(t, l, "web"))
		requireNoWrites(t, l, func() { sre.run(3, "roll", "--yes").says("--retry") })

		t.Log("a corrected revision, on Graviton, needs no --retry")
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image=ami-0123456789abcdef1", "--set=spec.machineType=m6g.large")
		sre.run(0, "roll", "--yes", "--allow-change=LaunchTemplate/web."+lab.ClusterName, "--allow-change=aws_launch_template.web-lab-k8s-local")
		require.Equal(t, "arm64", architectureOf(t, l, "web"))
		mend()

		sre.run(0, "rollback", "--yes")

		require.Equal(t, before, templateOf(t, l, "web"))
		require.Equal(t, "amd64", architectureOf(t, l, "web"))
		requireUpgraded(t, l, "1.32.8")
	})
}

// architectureOf joins those of a group's Nodes.
func architectureOf(t *testing.T, l *lab.Lab, group string) string {
	t.Helper()
	return kubectl(t, l, "get", "nodes", "--selector=kops.k8s.io/instancegroup="+group, "--output=jsonpath={.items[*].status.nodeInfo.architecture}")
}

// machineTypeOf is that of a group's first instance.
func machineTypeOf(t *testing.T, l *lab.Lab, group string) string {
	t.Helper()
	return strings.TrimSpace(awsCLI(t, l, "ec2", "describe-instances", "--instance-ids="+liveIn(l, group)[0].ID, "--query=Reservations[].Instances[].InstanceType"))
}
