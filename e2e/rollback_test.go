//go:build e2e

package e2e

import (
	"testing"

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
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.machineType=m5.xlarge", "--set=spec.rootVolume.size=200")
		roll := []string{"roll", "--yes", "--allow-change=LaunchTemplate/web." + lab.ClusterName, "--allow-change=aws_launch_template.web-lab-k8s-local"}
		sre.run(0, roll...)
		after, brought := templateOf(t, l, "web"), liveIn(l, "web")
		require.Contains(t, after, "m5.xlarge\t200")

		require.Contains(t, sre.run(0, "rollback", "--yes").stdout.String(), "machineType: m5.xlarge → ")

		require.Equal(t, before, templateOf(t, l, "web"))
		require.NotEqual(t, brought, liveIn(l, "web"))
		requireUpgraded(t, l, "1.32.8")
		require.Contains(t, sre.run(0, "list").stdout.String(), "1.32.8, rolled back")
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
		requireNoWrites(t, l, func() { sre.run(3, roll...).says("has taken back, to web") })

		restored := liveIn(l, "web")
		sre.run(0, append(roll, "--retry")...)
		require.Equal(t, after, templateOf(t, l, "web"))
		require.NotEqual(t, restored, liveIn(l, "web"))
	})
}

func TestRollbackOfWhatKopsUpdatePublished(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
	awsCLI(t, l, "s3api", "put-bucket-versioning", "--bucket=lab-state", "--versioning-configuration=Status=Enabled")
	sre, before := newOperator(t, l), templateOf(t, l, "web")
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage, "--set=spec.kubelet.maxPods=50")
	mustKops(t, l, "update", "cluster", "--yes")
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
