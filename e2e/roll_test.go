//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// liveIn returns the instances of a worker group that have not been terminated.
func liveIn(l *lab.Lab, group string) []lab.Instance {
	return slices.DeleteFunc(liveInstances(l, lab.Worker), func(i lab.Instance) bool { return i.Group != group })
}

// imageOf is what a group launches. After a rollback through terraform, that is not its template's latest version.
func imageOf(t *testing.T, l *lab.Lab, group string) string {
	t.Helper()
	return strings.Fields(templateOf(t, l, group))[0]
}

// kubeletOfAScaleUp adds a node to a group, and returns the version that it boots.
func kubeletOfAScaleUp(t *testing.T, l *lab.Lab, group string) string {
	t.Helper()
	require.NoError(t, l.ScaleUp(t.Context(), group))
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	instances := liveIn(l, group)
	return instances[len(instances)-1].Kubelet
}

func TestMonthlyRollAndABadImage(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		if terraform {
			slow(t)
		}
		// The group that gets the bad image is at both its minimum and its maximum size.
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "batch", Size: 1}, {Name: "db", Size: 1, MaxSize: 1}, {Name: "web", Size: 1}}})
		sre := newOperator(t, l)
		mustKops(t, l, "edit", "instancegroup", "batch", "--set=spec.image="+lab.LaterImage)
		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.kubelet.maxPods=50")
		before, firstImage := l.Instances(), imageOf(t, l, "db")
		changed := []string{"batch", "web"}
		if terraform {
			// kops first rendered before the load balancer existed, so its name is still pending for the control plane.
			published := awsCLI(t, l, "s3", "cp", "s3://lab-state/"+lab.ClusterName+"/igconfig/control-plane/control-plane-us-east-1a/nodeupconfig.yaml", "-")
			require.Contains(t, published, "APIServerConfig:")
			require.NotContains(t, published, "ApiserverAdditionalIPs:")
			changed = append(changed, "control-plane-us-east-1a")
		}

		t.Log(sre.run(0, "roll", "--yes").stdout.String())

		for i, instance := range l.Instances()[:len(before)] {
			require.Equal(t, slices.Contains(changed, instance.Group), !instance.Terminated.IsZero(), "%s of %s", before[i].ID, instance.Group)
		}
		require.Equal(t, lab.LaterImage, imageOf(t, l, "batch"))
		require.Contains(t, sre.run(0, "report").stdout.String(), "roll at 1.32.8")

		t.Log("an image on which a DaemonSet cannot run")
		mustKops(t, l, "edit", "instancegroup", "db", "--set=spec.image="+lab.LaterImage)
		l.BreakImage(lab.BrokenImage{Image: "aws-ebs-csi-driver"})
		old := liveInstances(l, lab.Worker)
		sre.run(1, "roll", "--yes").says("image-cannot-run")
		require.Regexp(t, `lab.k8s.local +1.32.8 +1.37.0 +- +the roll at 1.32.8 is unfinished`, sre.with("KOPS_CLUSTER_NAME=", "PATH=").run(0, "list").stdout.String())
		requireNoWrites(t, l, func() { sre.run(2, "rollback").says("Add --yes") })

		shown := sre.run(0, "rollback", "--yes").stdout.String()

		t.Log(shown)
		require.Contains(t, shown, "To keep db as it was, revert in the spec: image: "+lab.LaterImage+" → "+firstImage)
		require.Equal(t, old, liveInstances(l, lab.Worker))
		require.Equal(t, firstImage, imageOf(t, l, "db"))
		require.Equal(t, "1\t1\t"+liveIn(l, "db")[0].ID, awsCLI(t, l, "autoscaling", "describe-auto-scaling-groups",
			"--auto-scaling-group-names=db."+lab.ClusterName, "--query=AutoScalingGroups[].[MaxSize, DesiredCapacity, Instances[0].InstanceId]"))
		requireUpgraded(t, l, "1.32.8")
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
	})
}

func TestGroupLeftOutThenRollbackThenForward(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "db", Size: 1}, {Name: "web", Size: 1}}})
		sre := newOperator(t, l)

		stopped := sre.run(5, "--to=1.33.9", "--yes", "--skip-group=db", "--output=json").json()
		require.Equal(t, []string{"db"}, stopped.GroupsLeft)
		require.False(t, stopped.ScalingPaused)
		require.True(t, strings.HasSuffix(stopped.Error.Next, " --group db"), stopped.Error.Next)
		require.NotRegexp(t, "scale-down-disabled|scheduled-for-update", kubectl(t, l, "get", "nodes", "--output=yaml"))
		require.Contains(t, kubectl(t, l, "get", "deployment/cluster-autoscaler", "--namespace=kube-system", "--output=yaml"), ":db."+lab.ClusterName)
		require.Equal(t, "1.33.9", liveIn(l, "web")[0].Kubelet)
		require.Equal(t, "1.32.8", kubeletOfAScaleUp(t, l, "db"))

		sre.run(0, "resume", "--yes", "--group=db")
		requireUpgraded(t, l, "1.33.9")
		requireNoneReplacedTwice(t, l, "1.33.9")

		t.Log("a rollback, which is killed once")
		killed := sre.start("rollback", "--yes").says("Draining ")
		require.NoError(t, killed.cmd.Process.Kill())
		killed.exits(-1)
		t.Log(sre.run(0, "resume", "--yes").stdout.String())
		require.Equal(t, "rollback", sre.run(0, "status", "--output=json").json().Kind)
		require.Equal(t, "1.32.8", kubeletOfAScaleUp(t, l, "web"))
		for _, worker := range liveInstances(l, lab.Worker) {
			require.Equal(t, "1.32.8", worker.Kubelet)
		}
		require.Len(t, liveInstances(l, lab.Worker), 4)
		require.Equal(t, "1.33.9", liveInstances(l, lab.ControlPlane)[0].Kubelet)
		require.EqualValues(t, 1, autoscalerReplicas(t, l))

		sre.run(3, "--to=1.33.9", "--yes").says("--retry")
		sre.run(0, "--to=1.33.9", "--yes", "--retry")
		requireUpgraded(t, l, "1.33.9")
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
	})
}

func TestRollToANewerKops(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		needsOlderKops(t)
		l := startLab(t, lab.Options{Terraform: terraform, KopsVersion: "1.32.0", KubernetesVersion: "1.31.9"})
		sre, before := newOperator(t, l).withKops("1.36.2"), len(l.Instances())
		if terraform {
			sre.with("KOPS_SAFE_UPGRADE_SKIP_CHECK=iam-permissions").addMatcher("1.31.9")
		}
		sre.bridgeIAM("1.31.9")

		sre.run(0, "roll", "--yes")

		requireUpgraded(t, l, "1.31.9")
		for _, instance := range l.Instances()[:before] {
			require.NotZero(t, instance.Terminated, "%s of %s was not replaced", instance.ID, instance.Group)
		}
	})
}
