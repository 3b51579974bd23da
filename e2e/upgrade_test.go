//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// startProduction starts a cluster with three control-plane nodes, several groups, an autoscaler and a protected workload.
func startProduction(t *testing.T, terraform bool) *lab.Lab {
	t.Helper()
	l := startLab(t, lab.Options{
		Terraform: terraform, ControlPlaneNodes: 3, ClusterAutoscaler: true,
		Workers: []lab.WorkerGroup{{Name: "batch", Size: 1}, {Name: "idle", Size: 0}, {Name: "web", Size: 2}},
	})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
	return l
}

// inBothModes runs a scenario in direct and in terraform mode, side by side.
func inBothModes(t *testing.T, scenario func(t *testing.T, terraform bool)) {
	t.Parallel()
	for name, terraform := range map[string]bool{"direct": false, "terraform": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, terraform)
		})
	}
}

func TestUpgrade(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		l := startProduction(t, terraform)
		sre := newOperator(t, l)
		steps := []string{
			"preflight", "snapshot", "set-version", "update-control-plane", "apply-control-plane", "roll-control-plane", "settle-addons",
			"pause-autoscalers", "update-nodes", "apply-nodes", "verify-node-config", "roll-nodes", "resume-autoscalers", "validate",
		}
		if !terraform {
			steps = slices.DeleteFunc(steps, func(id string) bool { return strings.HasPrefix(id, "apply-") })
		}

		requireNoWrites(t, l, func() {
			require.Equal(t, "none", sre.run(0, "status", "--output=json").json().State)
			plan := sre.run(0, "--output=json", "plan", "--to", "v1.33.9", "--state", lab.StateStore+"/").json()
			require.Equal(t, steps, plan.stepIDs())
			require.Equal(t, "pass", plan.results()["planned-changes"])
		})

		// The pod keeps the control plane half replaced while the other commands run.
		b := memberOf(l, "b").ID
		upgrade := sre.start("--to", "1.33.9", "--yes").says("] set-version:")
		release := holdDrain(t, l, b)
		upgrade.says("Draining " + b)
		require.NoError(t, l.ScaleUp(t.Context(), "web"))
		watch := sre.start("status", "--watch")
		require.Equal(t, "running", sre.run(0, "status", "--output=json").json().State)
		require.Contains(t, sre.run(4, "--to", "1.33.9", "--yes").stderr.String(), "another run has locked the cluster")
		release()
		upgrade.says("Scaling kube-system/cluster-autoscaler to 0").exits(0)
		require.Contains(t, watch.says("Step roll-nodes").exits(0).stdout.String(), "the upgrade from 1.32.8 to 1.33.9 is done")

		requireUpgraded(t, l, "1.33.9")
		requireNoneReplacedTwice(t, l, "1.33.9")
		require.Len(t, liveInstances(l, lab.Worker), 4)
		require.EqualValues(t, 2, autoscalerReplicas(t, l))
		require.Contains(t, mustKops(t, l, "rolling-update", "cluster"), "No rolling-update required")
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		} else {
			require.Contains(t, mustKops(t, l, "update", "cluster"), "No changes need to be applied")
		}

		requireNoWrites(t, l, func() {
			status := sre.run(0, "status", "--output=json").json()
			require.Equal(t, []string{"done", "1.32.8", "1.33.9"}, []string{status.State, status.From, status.To})
			require.Equal(t, steps, status.stepIDs())
			require.Contains(t, sre.run(0, "--to", "1.33.9", "--yes").stdout.String(), "nothing to do")
			require.Contains(t, sre.run(0, "report").stdout.String(), "| web | 1.33.9 | roll-nodes | 3 of 3 |")
			page := sre.run(0, "report", "--format=html").stdout.String()
			for _, instance := range l.Instances() {
				require.True(t, instance.Terminated.IsZero() || strings.Contains(page, instance.ID), "the report has %s", instance.ID)
			}
		})
	})
}

func TestRollsLeftToKops(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3, OutsideVPC: true})
	a, worker := memberOf(l, "a").ID, liveInstances(l, lab.Worker)[0].ID

	newOperator(t, l).withShortPauses().run(0, "--to", "1.32.13", "--yes", "--parallel=0").
		says(`Draining the node: "` + a).says("Terminating " + a).says(`Stopping instance "` + worker)

	requireUpgraded(t, l, "1.32.13")
	requireNoneReplacedTwice(t, l, "1.32.13")
}

// With one control-plane node the API is down for a while.
func TestSingleControlPlane(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{KubernetesVersion: "1.33.4", ClusterAutoscaler: true, OutsideVPC: true})

	newOperator(t, l).start("--to", "1.34.3", "--yes").says("the only control-plane node").exits(0)

	requireUpgraded(t, l, "1.34.3")
	requireNoneReplacedTwice(t, l, "1.34.3")
	require.Contains(t, mustKops(t, l, "update", "cluster"), "No changes need to be applied")
}

func TestPatchWithBastionAPIServerGroupAndWarmPool(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, withAPIServerGroup(t, lab.Options{Bastion: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1, WarmPool: 1}}}))
	// The upgrade alone would leave the bastion's template as it is.
	mustKops(t, l, "edit", "instancegroup", "bastions", "--set", "spec.machineType=m5.xlarge")
	before := len(l.Instances())

	newOperator(t, l).run(0, "--to", "1.32.13", "--yes", "--allow-change=LaunchTemplate/bastions."+lab.ClusterName)

	requireUpgraded(t, l, "1.32.13")
	for _, instance := range l.Instances()[:before] {
		require.NotZero(t, instance.Terminated, "%s of %s was not replaced", instance.ID, instance.Group)
	}
	require.Len(t, liveInstances(l, lab.Bastion), 1)
	require.Contains(t, mustKops(t, l, "rolling-update", "cluster"), "No rolling-update required")
	for _, write := range l.Writes() {
		require.NotContains(t, write.String(), "AuthorizeSecurityGroupIngress", "a filtered update must not open SSH")
	}

	// A rule that someone added by hand is deleted only on request.
	groups, err := l.AWS.EC2.DescribeSecurityGroups(t.Context(), &ec2.DescribeSecurityGroupsInput{
		Filters: []ec2types.Filter{{Name: new("group-name"), Values: []string{"nodes." + lab.ClusterName}}},
	})
	require.NoError(t, err)
	_, err = l.AWS.EC2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: groups.SecurityGroups[0].GroupId, IpProtocol: new("tcp"), FromPort: new(int32(22)), ToPort: new(int32(22)), CidrIp: new("192.0.2.0/24"),
	})
	require.NoError(t, err)
	require.Contains(t, newOperator(t, l).run(0, "--to", "1.32.13", "--yes").stdout.String(), "nothing to do")
	require.Empty(t, l.Breaches())
	newOperator(t, l).run(0, "--to", "1.32.13", "--yes", "--prune").says("To be pruned: SecurityGroupRule/")
	awaitBreach(t, l, lab.Destroyed, "")
	require.Len(t, l.Breaches(), 1)
}

// The newer kops changes NodeLocal DNS, which marks every node as stale, and so must be applied before the control plane is replaced.
// It also changes the node termination handler, whose rollout cannot finish by itself on a single control-plane node.
func TestUpgradeWithNewerKops(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		needsOlderKops(t)
		l := startLab(t, lab.Options{
			Terraform: terraform, KopsVersion: "1.32.0", KubernetesVersion: "1.31.9", AddonDelay: 75 * time.Second,
			Set: []string{"spec.kubeDNS.nodeLocalDNS.enabled=true"},
		})
		sre := newOperator(t, l).withKops("1.36.2")
		if terraform {
			sre.with("KOPS_SAFE_UPGRADE_SKIP_CHECK=iam-permissions").addMatcher("1.32.5")
		}
		sre.bridgeIAM("1.32.5")
		requireNoWrites(t, l, func() { sre.run(2, "--to", "1.32.5").says("Add --yes") })

		sre.run(0, "--to", "1.32.5", "--yes").says("Waiting for the addons that mark every node")

		requireUpgraded(t, l, "1.32.5")
		requireNoneReplacedTwice(t, l, "1.32.5")
		require.Contains(t, mustRunIn(t, l, sre.env, "kops", "rolling-update", "cluster"), "No rolling-update required")
		require.Equal(t, "fail", newOperator(t, l).run(3, "plan", "--to", "1.32.6", "--output=json").json().results()["kops-version"])
	})
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{})
	sre := newOperator(t, l)
	upgrade := func(more ...string) []string { return append([]string{"--to", "1.33.9", "--yes"}, more...) }

	requireNoWrites(t, l, func() {
		for says, run := range map[string]*process{
			`"1.33.x" is not a Kubernetes version`:      sre.run(2, "--to", "1.33.x", "--yes"),
			"there is no cluster named other.k8s.local": sre.run(2, upgrade("--name", "other.k8s.local")...),
			"the bucket nowhere does not exist":         sre.run(2, upgrade("--state", "s3://nowhere")...),
			`the kops binary "/no/kops" was not found`:  sre.run(2, upgrade("--kops", "/no/kops")...),
			"no usable AWS credentials":                 sre.with("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=").run(2, upgrade()...),
			"has no unfinished run":                     sre.run(2, "resume", "--yes"),
			`no worker group "nods"`:                    sre.run(2, upgrade("--group", "nods")...),
			"no recorded run to roll back":              sre.run(2, "rollback", "--yes"),
			"roll takes no --to":                        sre.run(2, upgrade("roll")...),
			"--group names no group":                    sre.run(2, "roll", "--yes", "--group="),
		} {
			require.Regexp(t, `^Error: [^\n]+\. [^\n]+\n$`, run.stderr.String(), "one line, with a cause and a fix")
			require.Contains(t, run.stderr.String(), says)
		}

		sre.run(2, "--to", "1.34.5", "--yes").says("--via 1.33.PATCH")
		require.Equal(t, "fail", sre.run(3, "--to", "1.32.2", "--yes", "--output=json").json().results()["version-path"])
		require.Equal(t, "fail", sre.run(3, "plan", "--to", "1.38.1", "--via", "1.33.9,1.34.5,1.35.1,1.36.1,1.37.1", "--output=json").json().results()["kops-version"])
		// The lab's proxy refuses everything once the name is not the load balancer's.
		cutOff := sre.run(3, upgrade("--api-server", "https://elsewhere.invalid", "--output=json")...).json()
		require.Equal(t, "fail", cutOff.results()["api-access"])
		require.Equal(t, "unknown", cutOff.results()["cluster-validates"])
	})
}
