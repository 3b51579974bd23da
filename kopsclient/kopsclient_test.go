package kopsclient

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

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
