//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func kubectl(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	return mustRunIn(t, l, append(l.Env(), "KUBECONFIG="+l.Kubeconfig), "kubectl", args...)
}

func awsCLI(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	return strings.TrimSpace(mustRunIn(t, l, l.Env(), "aws", append(args, "--output=text")...))
}

func apply(t *testing.T, l *lab.Lab, manifest string) {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "manifest.yaml", manifest)
	kubectl(t, l, "apply", "--filename", filepath.Join(dir, "manifest.yaml"))
}

// helmAutoscaler is named and labelled as its chart and Argo CD would have it.
const helmAutoscaler = `apiVersion: v1
kind: Namespace
metadata: {name: scaling}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infra-aws
  namespace: scaling
  annotations: {argocd.argoproj.io/tracking-id: "infra:apps/Deployment:scaling/infra-aws"}
spec:
  replicas: 1
  selector: {matchLabels: {app: aws}}
  template:
    metadata: {labels: {app: aws}}
    spec:
      tolerations: [{operator: Exists}]
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      containers: [{name: aws, image: mirror.example.com/autoscaling/cluster-autoscaler:v1.33.0}]
`

func TestEagerAutoscalerAndGitOps(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1, MaxSize: 100, MaxSurge: "100%"}}})
	apply(t, l, helmAutoscaler)
	// Not every upgrade changes that addon's manifest.
	mustKops(t, l, "edit", "cluster", "--set", "spec.clusterAutoscaler.scaleDownDelayAfterAdd=7m0s")
	sre := newOperator(t, l)
	plan := sre.run(0, "plan", "--to", "1.33.9").stdout.String()
	require.Contains(t, plan, "kube-system/cluster-autoscaler is paused while")
	require.Contains(t, plan, "Argo CD (application infra) manages scaling/infra-aws")

	stopArgo := repeat(t, time.Second, func(ctx context.Context) error {
		_, err := l.Kubernetes.AppsV1().Deployments("scaling").Patch(ctx, "infra-aws", types.MergePatchType, []byte(`{"spec":{"replicas":1}}`), metav1.PatchOptions{})
		return err
	})
	sre.run(1, "--to", "1.33.9", "--yes", "--pause-autoscalers=early").
		says("Argo CD (application infra) keeps undoing the pause of scaling/infra-aws").says("argocd app set infra --sync-policy none")
	require.EqualValues(t, 1, autoscalerReplicas(t, l), "a new node would boot safely, so scale-up is back")
	stopArgo()

	// kops's addon manager resets the replicas of its own autoscaler when the first update changes the manifest.
	paused := sre.run(5, "resume", "--yes", "--stop-after=settle-addons").stderr.String()
	require.GreaterOrEqual(t, strings.Count(paused, "Scaling kube-system/cluster-autoscaler to 0"), 2)
	sre.run(0, "abort", "--yes")

	// Then the same again for a patch, with an autoscaler that wants more in every step.
	var added atomic.Int32
	upgrade := sre.start("--to", "1.33.10", "--yes").says("] snapshot:")
	step, inStep := 0, 0
	stopScaling := repeat(t, 4*time.Second, whileRunning(l, "scaling", "infra-aws", func(ctx context.Context) error {
		// Each step brings demand for three more. With no limit, kops might never see the group between two boots.
		if begun := strings.Count(upgrade.stderr.String(), "/12] "); begun != step {
			step, inStep = begun, 0
		}
		inStep++
		if inStep > 3 {
			return nil
		}
		added.Add(1)
		return l.ScaleUp(ctx, "nodes")
	}))
	upgrade.exits(0)
	stopScaling()
	require.NoError(t, l.WaitUntilSettled(t.Context()), "no stranded instance is left")
	require.Greater(t, added.Load(), int32(4))
	requireUpgraded(t, l, "1.33.10")
	require.Equal(t, "1", kubectl(t, l, "get", "deployment/infra-aws", "--namespace=scaling", "--output=jsonpath={.spec.replicas}"))
}

// Each of these pods needs a node to itself.
const oneEach = `apiVersion: apps/v1
kind: Deployment
metadata: {name: big}
spec:
  replicas: 2
  selector: {matchLabels: {app: big}}
  template:
    metadata: {labels: {app: big}}
    spec:
      containers: [{name: app, image: app:1, ports: [{containerPort: 80, hostPort: 80}]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: big}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: big}}}
`

// The first evicted pod has nowhere to go, and its budget blocks the second drain until a node is added.
func TestFullClusterNeedsAScaleUp(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}, {Name: "spare", Size: 0}}})
	apply(t, l, oneEach)
	sre := newOperator(t, l)
	sre.run(5, "--to", "1.32.13", "--yes", "--stop-after=settle-addons")
	// Tainting its replacements leaves the other group as the only place for those pods.
	mustKops(t, l, "edit", "instancegroup", "nodes", "--set", "spec.taints=dedicated=other:NoSchedule")
	repeat(t, 10*time.Second, whileRunning(l, "kube-system", "cluster-autoscaler", func(ctx context.Context) error {
		pods, err := l.Kubernetes.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
		if err != nil || !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }) {
			return err
		}
		return l.ScaleUp(ctx, "spare")
	}))

	sre.run(0, "resume", "--yes", "--accept-changes")

	require.NoError(t, l.WaitUntilSettled(t.Context()))
	requireUpgraded(t, l, "1.32.13")
	require.True(t, slices.ContainsFunc(l.Instances(), func(i lab.Instance) bool { return i.Group == "spare" }), "it needed a scale-up")
}

const karpenterGroup = `apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: spot, labels: {kops.k8s.io/cluster: lab.k8s.local}}
spec: {role: Node, manager: Karpenter, image: %s, machineType: m5.large, subnets: [us-east-1a]}
`

// startWithKarpenter has the stand-in keep two nodes in the pool.
func startWithKarpenter(t *testing.T, terraform bool) (*lab.Lab, *karpenter) {
	t.Helper()
	l := startWithNodePool(t, lab.Options{Terraform: terraform})
	controller := startKarpenter(t, l, "spot", 2)
	require.NoError(t, l.WaitUntilSettled(t.Context()))
	return l, controller
}

// startWithNodePool adds kops's Karpenter, with one generated NodePool, to a cluster.
func startWithNodePool(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	options.KubernetesVersion, options.Set = "1.33.4", []string{
		"spec.serviceAccountIssuerDiscovery.discoveryStore=s3://" + lab.Bucket + "/discovery",
		"spec.serviceAccountIssuerDiscovery.enableAWSOIDCProvider=true", "spec.iam.useServiceAccountExternalPermissions=true",
		"spec.cloudProvider.aws.nodeTerminationHandler.enabled=false", "spec.karpenter.enabled=true",
	}
	l := startLab(t, options)
	image, _, _ := strings.Cut(strings.SplitN(mustKops(t, l, "get", "instancegroup", "nodes", "--output=yaml"), "image: ", 2)[1], "\n")
	file := filepath.Join(t.TempDir(), "group.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, karpenterGroup, image), 0o600))
	mustKops(t, l, "create", "--filename", file)
	if options.Terraform {
		mustKops(t, l, "update", "cluster", "--target=terraform", "--out="+l.TerraformDir, "--create-kube-config=false")
		mustTerraform(t, l, "apply", "-auto-approve")
	} else {
		mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	}
	return l
}

func TestKarpenter(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l, controller := startWithKarpenter(t, terraform)
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
		pool := func() string {
			return kubectl(t, l, "get", "nodepool/spot", "--output=jsonpath={.metadata.uid} {.spec}")
		}
		before := pool()
		// With versioning on, every manifest that is ever published can be read afterwards.
		_, err := l.AWS.S3.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
			Bucket: new(lab.Bucket), VersioningConfiguration: &s3types.VersioningConfiguration{Status: s3types.BucketVersioningStatusEnabled},
		})
		require.NoError(t, err)

		upgrade := newOperator(t, l).start("--to", "1.34.3", "--yes").says("] roll-control-plane:")
		controller.resize(3)
		upgrade.says(`"reasons":["Drifted"]`).exits(0)

		requireUpgraded(t, l, "1.34.3")
		require.Equal(t, before, pool(), "the pool is the same object, with the same spec")
		require.Len(t, liveInstances(l, lab.Worker), 4)
		manifests, err := l.AWS.S3.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: new(lab.Bucket), Prefix: new(lab.ClusterName + "/addons/karpenter.sh/")})
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(manifests.Versions), 2)
		for _, version := range manifests.Versions {
			manifest := readVersion(t, l, *version.Key, version.VersionId)
			require.True(t, strings.Contains(string(manifest), "\nkind: NodePool\n"), "a published manifest lacks the NodePool")
		}
	})
}

// Under kops 1.34 and 1.35 the user writes the pool and its class. Such a pair works the same under a later kops.
func TestKarpenterWithOwnNodeClass(t *testing.T) {
	slow(t)
	t.Parallel()
	l, _ := startWithKarpenter(t, false)
	copyAsOwn := func(kind string) {
		generated := kubectl(t, l, "get", kind+"/spot", "--output=jsonpath={.apiVersion}|{.kind}|{.spec}")
		parts := strings.SplitN(strings.ReplaceAll(generated, `"name":"spot"`, `"name":"own"`), "|", 3)
		apply(t, l, fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":"own"},"spec":%s}`, parts[0], parts[1], parts[2]))
	}
	copyAsOwn("ec2nodeclass")
	copyAsOwn("nodepool")
	startKarpenter(t, l, "own", 1)
	sre := newOperator(t, l)

	sre.run(5, "--to", "1.33.5", "--yes").says("Set spec.userData of EC2NodeClass own to the contents of s3://lab-state/lab.k8s.local/igconfig/node/spot/nodeupscript.sh").says("SCALING IS PAUSED")
	script := readObject(t, l, lab.ClusterName+"/igconfig/node/spot/nodeupscript.sh")
	patch, err := json.Marshal(map[string]map[string]string{"spec": {"userData": string(script)}})
	require.NoError(t, err)
	kubectl(t, l, "patch", "ec2nodeclass/own", "--type=merge", "--patch", string(patch))
	sre.run(0, "resume", "--yes")

	requireUpgraded(t, l, "1.33.5")
}
