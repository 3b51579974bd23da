package kopsclient

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The file is what kops 1.36.2 printed in the lab.
func TestParseRecordedDryRun(t *testing.T) {
	report, err := os.ReadFile("testdata/dry-run-1.36.2-filtered.txt")
	require.NoError(t, err)
	changes, err := parseDryRun(string(report))
	require.NoError(t, err)
	require.Equal(t, model.Changes{
		{Address: "LaunchTemplate/control-plane-us-east-1a.masters.lab.k8s.local", Action: "update", Kind: model.Routine, Fields: []string{"UserData"}},
		{Address: "ManagedFile/cluster-completed.spec", Action: "update", Kind: model.Content, Fields: []string{"Contents"}},
		{Address: "ManagedFile/nodeupconfig-control-plane-us-east-1a", Action: "update", Kind: model.Content, Fields: []string{"Contents"}},
	}, changes)
}

func TestParseDryRunTellsDeletionsAndDriftApart(t *testing.T) {
	changes, err := parseDryRun("Will create resources:\n  AddonManifest/new\n  \tLocation\tsomewhere\n\n" +
		"Will modify resources:\n  ManagedFile/drift\n  \tContents            \n  \t    \t- image: a:1@sha256:abc\n  \t    \t+ image: a:1\n  \t    \tWill delete:\n\n" +
		"Items will be deleted only when the --prune flag is specified:\n  SecurityGroupRule    sg-1: port=22 protocol=tcp\n\n" +
		"Items will be deleted during update:\n  LaunchTemplate       stray\n\nMust specify --yes to apply changes\n")
	require.NoError(t, err)
	require.Equal(t, model.Changes{
		{Address: "AddonManifest/new", Action: "create", Kind: model.Content},
		{Address: "ManagedFile/drift", Action: "update", Kind: model.Routine, Fields: []string{"Contents"}},
		{Address: "SecurityGroupRule/sg-1: port=22 protocol=tcp", Action: "delete", Kind: model.Deferred},
		{Address: "LaunchTemplate/stray", Action: "delete", Kind: model.Destructive},
	}, changes)
}

func TestDryRunThatResizesAGroupNeedsLeave(t *testing.T) {
	changes, err := parseDryRun("Will modify resources:\n  AutoscalingGroup/a\n  \tMaxSize \t 40 -> 10\n\n" +
		"  AutoscalingGroup/b\n  \tTags \t {} -> {a: b}\n\nMust specify --yes to apply changes\n")
	require.NoError(t, err)
	require.Equal(t, []string{"update AutoscalingGroup/a (it would change the group's size limits or suspended processes)"}, changes.Refused(nil).Strings())
}

func TestOnlyWhatIsKnownIsRoutineInADryRun(t *testing.T) {
	for entry, refusal := range map[string]string{
		"create|EBSVolume/a.etcd-main.c":                                         "new, empty volume",
		"create|NetworkLoadBalancer/api.c":                                       "new address",
		"create|VPC/c":                                                           "another network",
		"create|Keypair/kubernetes-ca":                                           "does not create it",
		"create|NoSuchTaskYet/x":                                                 "does not create it",
		"create|MirrorKeystore/mirror":                                           "",
		"create|IAMRolePolicy/additional.nodes.c":                                "",
		"modify|IAMRolePolicy/masters.c|PolicyDocument|":                         "",
		"modify|IAMRolePolicy/additional.masters.c|PolicyDocument|":              "does not change PolicyDocument",
		"modify|IAMRole/masters.c|RolePolicyDocument|":                           "does not change RolePolicyDocument",
		"modify|ManagedFile/keys.json|Contents|":                                 "does not change Contents",
		"modify|ManagedFile/kops-version.txt|PublicACL| false -> true":           "does not change PublicACL",
		"modify|EBSVolume/a.etcd-main.c|SizeGB| 20 -> 10":                        "does not change SizeGB",
		"modify|LaunchTemplate/a|ImageID| ami-1 -> ami-2":                        "",
		"modify|LaunchTemplate/a|InstanceType| m5.large -> t3.nano":              "does not change InstanceType",
		"modify|LaunchTemplate/a|Tags| {a: 1, b: 2} -> {c: 3, b: 2, a: 1}":       "",
		"modify|LaunchTemplate/a|Tags| {empty: , b: 2} -> {c: 3, b: 2, empty: }": "",
		"modify|LaunchTemplate/a|Tags| {a: 1, b: 2} -> {a: 1}":                   "does not change Tags",
		"modify|AutoscalingGroup/a|WarmPool| <nil> -> id:a":                      "",
		"modify|AutoscalingGroup/a|LoadBalancers| [id:api, id:my] -> [id:api]":   "it would detach id:my",
		"modify|AutoscalingGroup/a|TargetGroups| [id:api, id:my] -> [id:api]":    "",
		"modify|AutoscalingGroup/a|TargetGroups| [id:api] -> [id:api, id:my]":    "does not change TargetGroups",
		"modify|TargetGroup/kops-controller-c|HealthCheckProtocol| TCP -> HTTPS": "",
		"modify|TargetGroup/tcp-c|HealthCheckProtocol| TCP -> HTTPS":             "does not change HealthCheckProtocol",
		"modify|LaunchTemplate/a":                                                "does not update it",
	} {
		parts := strings.Split(entry, "|")
		report := "Will " + parts[0] + " resources:\n  " + parts[1] + "\n"
		if len(parts) > 2 {
			report += "  \t" + parts[2] + "  \t" + parts[3] + "\n"
		}
		changes, err := parseDryRun(report + "\nMust specify --yes to apply changes\n")
		require.NoError(t, err)
		refused := strings.Join(changes.Refused(nil).Strings(), "")
		require.Equal(t, refusal == "", refused == "", "%s: %s", entry, refused)
		require.Contains(t, refused, refusal, entry)
		require.Empty(t, changes.Refused([]string{parts[1]}), entry)
	}
}

func TestAnEditThatWasUndoneIsNoChangeOfContent(t *testing.T) {
	changes, err := parseDryRun("Will modify resources:\n  ManagedFile/cluster-completed.spec\n  \tContents\n  \t \t+   generation: 5\n  \t \t-   generation: 3\n\n" +
		"Must specify --yes to apply changes\n")
	require.NoError(t, err)
	require.Equal(t, model.Routine, changes[0].Kind)
}

func TestDryRunThatIsNotUnderstoodIsRefused(t *testing.T) {
	for _, report := range []string{"", "Will modify resources:\n  VPC/x\n", "Will replace resources:\n  VPC/x\nMust specify --yes to apply changes\n"} {
		_, err := parseDryRun(report)
		require.Error(t, err, report)
	}
}

func TestOnlyKopssFinalErrorDecidesOnARetry(t *testing.T) {
	const earlier = "I0101 10:00:00.000000 1 instancegroups.go:5] Cluster did not validate, will retry: connection refused"
	for last, transient := range map[string]bool{
		"Error: error listing nodes: dial tcp 192.0.2.1:443: connect: connection refused":               true,
		"Error: error listing nodes: Unauthorized":                                                      true,
		"Error: operation error S3: GetObject, https response error StatusCode: 503":                    true,
		`Error: failed to drain node "a": unexpected EOF, global timeout reached: 15m0s`:                false,
		`Error: error validating cluster: cluster did not validate within a duration of "15m0s"`:        false,
		"Error: operation error EC2: DescribeImages, api error UnauthorizedOperation":                   false,
		"Error: StatusCode: 400, api error ExpiredToken: The provided token has expired, with a EOF":    true,
		"Error: failed to refresh cached credentials, operation error STS: AssumeRole, StatusCode: 503": true,
		"Error: deadline exceeded executing task VPC/a. Example error: request send failed":             true,
		"Error: deadline exceeded executing task VPC/a. Example error: api error InvalidParameter":      false,
	} {
		var report errorReport
		report.add(earlier)
		report.add(last)
		require.Equal(t, transient, fault.IsTransient(report.err("rolling-update", errors.New("exit status 1"))), last)
	}
	report := errorReport{text: "api error ExpiredToken"}
	require.ErrorContains(t, report.err("update", nil), "the AWS credentials have expired")
}

func TestDecodeToleratesOtherReleasesOfKops(t *testing.T) {
	const config = `metadata: {name: c.example.com}
spec:
  cloudProvider: aws
  kubernetesVersion: v1.30.8
  fieldOfTheFuture: true
  sshAccess: {changed: type}
  subnets: [{zone: us-gov-west-1a}]
  etcdClusters: [{name: main, etcdMembers: [{instanceGroup: master-a}]}]
`
	cluster, err := decodeCluster("c.example.com", []byte(config), []file{
		{body: []byte("metadata: {name: spot}\nspec: {role: Node, manager: Karpenter}")},
		{body: []byte("metadata: {name: master-a}\nspec: {role: Master}")},
	})
	require.NoError(t, err)
	require.Equal(t, []string{"aws", "us-gov-west-1", "1.30.8"}, []string{cluster.Cloud, cluster.Region, cluster.Version.String()})
	require.Equal(t, []model.Group{
		{Name: "master-a", Role: model.ControlPlane, ASG: "master-a.masters.c.example.com", Etcd: []string{"main"}},
		{Name: "spot", Role: model.Worker, ASG: "spot.c.example.com", Karpenter: true},
	}, cluster.Groups)

	for _, group := range []string{"metadata: {name: ../x}\nspec: {role: Node}", "metadata: {name: x}\nspec: {role: Etcd}", "- a list"} {
		_, err := decodeCluster("c.example.com", []byte(config), []file{{body: []byte(group)}})
		require.Error(t, err, group)
	}
}

func TestAGroupInheritsEachRollingUpdateSettingThatItLacks(t *testing.T) {
	cluster, err := decodeCluster("c", []byte("spec: {kubernetesVersion: 1.30.8, rollingUpdate: {maxSurge: 25%, drainAndTerminate: false}}"),
		[]file{{body: []byte("metadata: {name: web}\nspec: {role: Node, rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}")}})
	require.NoError(t, err)
	require.Equal(t, model.RollingUpdate{DrainAndTerminate: new(false), MaxSurge: new(intstr.FromInt(0)), MaxUnavailable: new(intstr.FromString("10%"))},
		cluster.Groups[0].RollingUpdate)
}

func TestRenderingThatPublishesIsRefused(t *testing.T) {
	for flags, refused := range map[string]bool{"": false, "-ImageDigest": false, "Foo, -TerraformManagedFiles": true, "-TerraformManagedFiles,+TerraformManagedFiles": false} {
		t.Setenv("KOPS_FEATURE_FLAGS", flags)
		require.Equal(t, refused, CheckRenderIsLocal() != nil, flags)
	}
}

func TestRecordedEnvironmentHoldsNoSecret(t *testing.T) {
	t.Setenv("S3_SECRET_ACCESS_KEY", "hunter2")
	recorded := RenderEnvironment("run")["S3_SECRET_ACCESS_KEY"]
	require.Regexp(t, `^sha256:[0-9a-f]{24}$`, recorded)
	require.NotEqual(t, recorded, RenderEnvironment("another run")["S3_SECRET_ACCESS_KEY"])
}

func TestStateStoreFromKopssOwnFile(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, content := range []string{"kops_state_store: s3://b\n", "\ufeffKOPS_STATE_STORE: \"s3://b\"\r\nother: 1\r\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(home, ".kops.yaml"), []byte(content), 0o600))
		store, err := ConfiguredStateStore()
		require.NoError(t, err)
		require.Equal(t, "s3://b", store)
	}
}

func TestChannelGivesOneReleasedPatchAMinor(t *testing.T) {
	file := filepath.Join(t.TempDir(), "channel")
	require.NoError(t, os.WriteFile(file, []byte(`spec:
  kubernetesVersions: [{recommendedVersion: 1.32.0-rc.1}, {recommendedVersion: 1.31.9}, {recommendedVersion: 1.31.2}, {recommendedVersion: 1.30.13}]`), 0o600))
	versions, err := RecommendedVersions(t.Context(), "file://"+file, nil)
	require.NoError(t, err)
	require.Equal(t, []model.Version{{Major: 1, Minor: 31, Patch: 9}, {Major: 1, Minor: 30, Patch: 13}}, versions)

	_, err = RecommendedVersions(t.Context(), "none", nil)
	require.ErrorContains(t, err, "no channel")
}
