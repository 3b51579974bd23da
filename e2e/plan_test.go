//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var toNextMinor = []string{"--to", "1.33.9"}

// refusal is the reason why a plan does not take a change as routine.
func (d document) refusal(address string) string {
	for _, change := range d.Changes {
		if change.Address == address {
			return change.Reason
		}
	}
	return ""
}

func (d document) message(id string) string {
	message, _ := d.says(id)
	return message
}

// addMatcher saves the override that a blocked plan prints for the health check of kops-controller.
func (o *operator) addMatcher(version string) {
	o.t.Helper()
	shown := o.run(3, "plan", "--to", version).stdout.String()
	override := regexp.MustCompile("Save this as (\\S+), beside kubernetes.tf: `([^`]+)`").FindStringSubmatch(shown)
	require.NotNil(o.t, override, shown)
	writeFile(o.t, o.lab.TerraformDir, override[1], override[2])
}

func TestPlanForATicketAndAPullRequest(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{ClusterAutoscaler: true})
	sre, key := newOperator(t, l), lab.ClusterName+"/config"
	putObject(t, l, key, regexp.MustCompile(`(?m)^  configBase: .*\n`).ReplaceAllString(string(readObject(t, l, key)), ""))

	t.Log("a stored spec with no configBase, and a worker that joins meanwhile")
	planning := sre.start("plan", "--to", "1.33.9").says("Nothing is written")
	require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
	shown := planning.exits(0).stdout.String()
	t.Log(shown)
	require.Regexp(t, `^READY, with [12] findings? to read`, shown, "the second is there while that worker has yet to join")
	require.Less(t, strings.Count(shown, "\n"), 60)

	dir, stored := t.TempDir(), mustKops(t, l, "get", "cluster", "-o", "yaml")
	group := mustKops(t, l, "get", "instancegroup", "nodes", "-o", "yaml")
	writeFile(t, dir, "cluster.yaml", strings.Replace(stored, "kubernetesVersion: 1.32.8", "kubernetesVersion: 1.33.9", 1))
	writeFile(t, dir, "groups.yaml", "---\n"+group+"  kubelet:\n    maxPods: 50\n---\n"+mustKops(t, l, "get", "instancegroup", groupIn("a"), "-o", "yaml"))
	writeFile(t, dir, "bigger.yaml", strings.Replace(group, "m5.large", "m5.xlarge", 1))
	writeFile(t, dir, "smaller.yaml", group+"  rootVolumeSize: 20\n")
	writeFile(t, dir, "other.yaml", strings.ReplaceAll(group, lab.ClusterName, "other.k8s.local"))
	sre.dir = dir
	requireNoWrites(t, l, func() {
		page := sre.run(0, "plan", "--spec=cluster.yaml", "--spec=groups.yaml", "--format=markdown").stdout.String()
		t.Log(page)
		for _, part := range []string{"Kubernetes 1.32.8 to 1.33.9", "**Point of no return:**", "**Way back:**", "| kubelet.maxPods | unset → 50 | nodes |"} {
			require.Contains(t, page, part)
		}
		require.Contains(t, sre.run(0, "plan", "--to=1.33.9", "--spec=bigger.yaml").stdout.String(), "machineType: m5.large → m5.xlarge")
		plan := sre.run(3, "plan", "--to=1.33.9", "--spec=smaller.yaml", "--output=json").json()
		require.Equal(t, "it is not routine to change rootVolume.size", plan.refusal("LaunchTemplate/nodes."+lab.ClusterName))
		sre.run(2, "plan", "--spec=other.yaml").says(`belongs to the cluster "other.k8s.local"`)
	})
}

const crashLoopUnderABudget = `apiVersion: apps/v1
kind: Deployment
metadata: {name: broken}
spec:
  replicas: 2
  selector: {matchLabels: {app: broken}}
  template:
    metadata: {labels: {app: broken}}
    spec: {containers: [{name: app, image: broken-app:1}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: broken}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: broken}}}
`

// As in TestChecksBlockAndTheirFixesClear, each fault proves the fix of the one before. The upgrade proves the last.
func TestPlanFindsWhatWouldStopARunLate(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{})
	sre := newOperator(t, l)
	editServers := func(flags ...string) {
		mustKops(t, l, append([]string{"edit", "instancegroup", groupIn("a")}, flags...)...)
	}
	clears := func(id, says string, alsoFails ...string) document {
		t.Helper()
		plan := sre.blocked(append(alsoFails, id), toNextMinor...)
		require.Contains(t, plan.message(id), says)
		sre.followFix(plan, id)
		return plan
	}

	t.Log("an etcd volume has another name")
	const volumeName = "a.etcd-main." + lab.ClusterName
	volume := awsCLI(t, l, "ec2", "describe-volumes", "--filters=Name=tag:Name,Values="+volumeName, "--query=Volumes[].VolumeId")
	awsCLI(t, l, "ec2", "create-tags", "--resources="+volume, "--tags=Key=Name,Value=etcd")
	require.Contains(t, clears("etcd-volumes", volume, "planned-changes").refusal("EBSVolume/"+volumeName), "a new, empty volume")

	t.Log("a machine type that the zone does not offer")
	editServers("--set=spec.machineType=p3dn.24xlarge")
	clears("instance-launch", "does not offer in us-east-1a", "planned-changes")

	t.Log("the default key for EBS is disabled")
	key := awsCLI(t, l, "kms", "create-key", "--query=KeyMetadata.KeyId")
	awsCLI(t, l, "ec2", "modify-ebs-default-kms-key-id", "--kms-key-id="+key)
	awsCLI(t, l, "kms", "disable-key", "--key-id="+key)
	clears("instance-launch", key+" is Disabled")

	t.Log("user data over the limit")
	object := lab.ClusterName + "/instancegroup/" + groupIn("a")
	original := string(readObject(t, l, object))
	putObject(t, l, object, original+"  additionalUserData:\n  - {name: extra.sh, type: text/x-shellscript, content: "+strings.Repeat("x", 16_000)+"}\n")
	require.Contains(t, sre.blocked([]string{"instance-launch"}, toNextMinor...).message("instance-launch"), "EC2's limit is 16384")
	putObject(t, l, object, original)

	t.Log("no vCPU is left for the surge")
	awsCLI(t, l, "service-quotas", "request-service-quota-increase", "--service-code=ec2", "--quota-code=L-1216C47A", "--desired-value=4")
	clears("vcpu-quota", "4 of its 4 are in use")

	t.Log("an API version that the target lacks")
	mustKops(t, l, "edit", "cluster", "--set=spec.kubeAPIServer.runtimeConfig=resource.k8s.io/v1alpha2=true")
	clears("removed-names", "resource.k8s.io/v1alpha2")

	t.Log("another issuer, which was published and never rolled")
	mustKops(t, l, "edit", "cluster", "--set=spec.kubeAPIServer.serviceAccountIssuer=https://issuer.example.com")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	clears("trust-settings", "→ https://issuer.example.com")

	t.Log("a spec that kops refuses is said once")
	original = string(readObject(t, l, lab.ClusterName+"/config"))
	putObject(t, l, lab.ClusterName+"/config", strings.Replace(original, "  networkCIDR: ", "  networkCIDR: nonsense # ", 1))
	shown := sre.run(3, "plan", "--to", "1.33.9").stdout.String()
	t.Log(shown)
	require.Contains(t, shown, "BLOCKED by 1 check.")
	require.Len(t, regexp.MustCompile(`(?m)^.*nonsense`).FindAllString(shown, -1), 1)
	putObject(t, l, lab.ClusterName+"/config", original)

	t.Log("every pod under a budget crashes")
	l.BreakImage(lab.BrokenImage{Image: "broken-app", Everywhere: true})
	apply(t, l, crashLoopUnderABudget)
	kubectl(t, l, "wait", "pod", "--selector=app=broken", "--for=create")
	kubectl(t, l, "wait", "pod", "--selector=app=broken", "--for=jsonpath={.status.containerStatuses[0].restartCount}=2", "--timeout=5m")
	clears("disruption-budgets", "no pod under the PodDisruptionBudget default/broken is ready")

	sre.run(0, "--to", "1.33.9", "--yes")
	requireUpgraded(t, l, "1.33.9")
}

func TestStopBetweenThePhases(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l := startLab(t, lab.Options{Terraform: terraform, ClusterAutoscaler: true})
		sre := newOperator(t, l)
		mustKops(t, l, "edit", "instancegroup", "nodes", "--set=spec.image="+lab.LaterImage, "--set=spec.kubelet.maxPods=50")
		require.Contains(t, sre.run(0, "plan", "--to=1.33.9", "--output=json").json().Settings, setting{Name: "kubelet.maxPods", Cause: "edit", To: "50"})
		workers := func() string {
			return awsCLI(t, l, "ec2", "describe-launch-template-versions", "--launch-template-name=nodes."+lab.ClusterName) +
				string(readObject(t, l, lab.ClusterName+"/igconfig/node/nodes/nodeupconfig.yaml"))
		}
		before := workers()

		t.Log("a hook refuses, and a fault comes before the resume")
		sre.run(1, "--to=1.33.9", "--yes", "--hook=before-control-plane=false")
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "ledger", Replicas: 1, MinAvailable: 1}))
		sre = sre.with("KOPS_SAFE_UPGRADE_HOOK=before-control-plane=true")
		sre.run(3, "resume", "--yes").says("disruption-budgets")
		require.Equal(t, "1.32.8", liveInstances(l, lab.ControlPlane)[0].Kubelet)
		sre.followFix(sre.run(3, "plan", "--output=json").json(), "disruption-budgets")

		require.False(t, sre.run(5, "resume", "--yes", "--stop-after=settle-addons", "--output=json").json().ScalingPaused)
		require.Equal(t, before, workers())
		require.Contains(t, kubectl(t, l, "get", "deployment/cluster-autoscaler", "--namespace=kube-system", "--output=yaml"), ":nodes."+lab.ClusterName)
		require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
		require.NoError(t, l.WaitUntilSettled(t.Context()))
		require.Equal(t, "1.32.8", liveInstances(l, lab.Worker)[1].Kubelet)
		requireNoWrites(t, l, func() {
			shown := sre.run(0, "plan").stdout.String()
			t.Log(shown)
			for _, part := range []string{"Steps left to 1.33.9", "checks passed", "kubelet.maxPods: unset → 50", "→ " + lab.LaterImage, "It has passed"} {
				require.Contains(t, shown, part)
			}
		})

		t.Log("someone edits the spec, and undoes that")
		mustKops(t, l, "edit", "cluster", "--set=spec.kubelet.logLevel=4")
		sre.run(3, "resume", "--yes").says("spec.kubelet.logLevel")
		mustKops(t, l, "edit", "cluster", "--unset=spec.kubelet.logLevel")
		sre.run(0, "resume", "--yes")

		requireUpgraded(t, l, "1.33.9")
		require.Contains(t, workers(), lab.LaterImage)
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
	})
}

func TestTerraformWouldUndoWhatWasDoneByHand(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true})
	sre := newOperator(t, l)

	t.Log("the health check is as a kops before 1.36 left it")
	groups := awsCLI(t, l, "elbv2", "describe-target-groups", "--query=TargetGroups[?starts_with(TargetGroupName, 'kops-controller')].[TargetGroupArn, VpcId]")
	ofController, vpc, _ := strings.Cut(groups, "\t")
	awsCLI(t, l, "elbv2", "modify-target-group", "--target-group-arn="+ofController, "--health-check-protocol=TCP")
	sre.addMatcher("1.33.9")

	t.Log("a target group is attached to the control plane")
	attached := awsCLI(t, l, "elbv2", "create-target-group", "--name=by-hand", "--protocol=TCP", "--port=443", "--vpc-id="+vpc, "--query=TargetGroups[].TargetGroupArn")
	servers := "--auto-scaling-group-name=" + groupIn("a") + ".masters." + lab.ClusterName
	awsCLI(t, l, "autoscaling", "attach-load-balancer-target-groups", servers, "--target-group-arns="+attached)
	require.Equal(t, "it would detach "+attached,
		sre.blocked([]string{"planned-changes"}, toNextMinor...).refusal("aws_autoscaling_group."+groupIn("a")+"-masters-lab-k8s-local"))
	object := lab.ClusterName + "/instancegroup/" + groupIn("a")
	putObject(t, l, object, string(readObject(t, l, object))+"  externalLoadBalancers: [{targetGroupArn: "+attached+"}]\n")

	sre.run(0, "--to", "1.33.9", "--yes")

	requireUpgraded(t, l, "1.33.9")
	require.Contains(t, awsCLI(t, l, "autoscaling", "describe-load-balancer-target-groups", servers), attached)
	mustTerraform(t, l, "plan", "-detailed-exitcode")
}

func TestHealthyClustersNeedNoWaiver(t *testing.T) {
	slow(t)
	t.Parallel()
	irsa := []string{
		"spec.serviceAccountIssuerDiscovery.discoveryStore=s3://" + lab.Bucket + "/discovery",
		"spec.serviceAccountIssuerDiscovery.enableAWSOIDCProvider=true", "spec.iam.useServiceAccountExternalPermissions=true",
		"spec.cloudProvider.aws.nodeTerminationHandler.enabled=false",
	}
	addons := []string{
		"spec.certManager.enabled=true", "spec.metricsServer.enabled=true", "spec.metricsServer.insecure=true",
		"spec.kubeDNS.nodeLocalDNS.enabled=true", "spec.nodeProblemDetector.enabled=true",
	}
	mixed := []lab.WorkerGroup{{Name: "arm", Size: 1, ARM: true}, {Name: "mixed", Size: 1, Set: []string{
		"spec.mixedInstancesPolicy.instances=m5.large", "spec.mixedInstancesPolicy.instances=c5.large", "spec.mixedInstancesPolicy.onDemandAboveBase=0",
	}}}
	warm := []lab.WorkerGroup{{Name: "nodes", Size: 1, WarmPool: 1, Set: []string{"spec.warmPool.enableLifecycleHook=true"}}}
	for name, options := range map[string]lab.Options{
		"amazonvpc": {Networking: "amazonvpc"}, "calico": {Networking: "calico"}, "cilium": {Networking: "cilium"},
		"cilium-eni": {Networking: "cilium-eni"}, "cilium-etcd": {Networking: "cilium-etcd"}, "flannel": {Networking: "flannel-vxlan"},
		"kindnet": {Networking: "kindnet"}, "kube-router": {Networking: "kube-router"}, "kubenet": {Networking: "kubenet"},
		"private":         {Bastion: true, ControlPlaneNodes: 3},
		"irsa":            {Set: irsa},
		"mixed":           {Workers: mixed},
		"warm-pool":       {Workers: warm},
		"addons":          {Set: addons, ClusterAutoscaler: true, ControlPlaneNodes: 3, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 3}}},
		"terraform-mixed": {Terraform: true, Networking: "cilium", Bastion: true, Set: irsa, Workers: slices.Concat(mixed, warm)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plan := newOperator(t, startLab(t, options)).run(0, "plan", "--to", "1.33.9", "--output=json").json()
			require.Subset(t, []string{"single-control-plane"}, plan.withResult("warn"), "%+v", plan.Checks)
			require.Subset(t, []string{"mirror-files"}, plan.withResult("unknown"), "%+v", plan.Checks)
		})
	}
}
