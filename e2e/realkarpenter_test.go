//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// onePerNode makes an application run on Karpenter's nodes, each pod on one of its own.
func onePerNode(name string, replicas int) string {
	return strings.NewReplacer(
		"      containers:", "      nodeSelector: {karpenter.sh/nodepool: spot}\n      containers:",
		"        env:", "        ports: [{containerPort: 8080, hostPort: 8080}]\n        env:",
	).Replace(fmt.Sprintf(application, name, replicas))
}

// startRealKarpenter returns when the real Karpenter has launched a node for each replica of the shop.
func startRealKarpenter(t *testing.T, replicas int) *lab.Lab {
	t.Helper()
	l := startWithNodePool(t, lab.Options{Real: true})
	apply(t, l, onePerNode("shop", replicas))
	protect(t, l, "shop")
	awaitApplications(t, l)
	return l
}

// keepDemand has a pod wait for room at all times. Whenever it gets a node, that is deleted, as if it had been reclaimed.
func keepDemand(t *testing.T, l *lab.Lab) (stop func() (served int)) {
	apply(t, l, onePerNode("batch", 1))
	var served atomic.Int32
	stopDemand := repeat(t, 5*time.Second, func(ctx context.Context) error {
		pods, err := l.Kubernetes.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=batch"})
		if err != nil || len(pods.Items) != 1 || !isReady(&pods.Items[0]) {
			return err
		}
		served.Add(1)
		return l.Kubernetes.CoreV1().Nodes().Delete(ctx, pods.Items[0].Spec.NodeName, metav1.DeleteOptions{})
	})
	return func() int {
		stopDemand()
		kubectl(t, l, "delete", "deployment", "batch")
		return int(served.Load())
	}
}

func TestRealKarpenterOutrunsThePlainRecipe(t *testing.T) {
	needsRealNodes(t, 4)
	l := startRealKarpenter(t, 1)
	mustKops(t, l, "edit", "cluster", "--set=spec.kubernetesVersion=1.34.3")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")

	// Until the addon has been applied, what Karpenter launches cannot even boot.
	replicas := 1
	repeat(t, 20*time.Second, func(ctx context.Context) error {
		replicas++
		_, err := l.Kubernetes.AppsV1().Deployments("default").Patch(ctx, "shop", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{})
		return err
	})

	awaitBreach(t, l, lab.Skew, "of spot joined with kubelet 1.34.3 beside the 1.33.4 API server")
}

// drifting names the nodes that Karpenter is replacing or removing, of those that run the shop or have run it.
func drifting(ctx context.Context, l *lab.Lab, shopNodes []string) (names []string, err error) {
	nodes, err := l.Kubernetes.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.Items {
		// A Node outlasts its instance by some seconds, in which Karpenter may begin with the next.
		isLive := slices.ContainsFunc(liveIn(l, "spot"), func(i lab.Instance) bool { return i.ID == node.Name })
		if isLive && slices.Contains(shopNodes, node.Name) && strings.Contains(fmt.Sprint(node.Spec.Taints), "karpenter.sh/disrupted") {
			names = append(names, node.Name)
		}
	}
	return names, nil
}

func kubeletsIn(l *lab.Lab, group string) (versions []string) {
	for _, instance := range liveIn(l, group) {
		versions = append(versions, instance.Kubelet)
	}
	slices.Sort(versions)
	return versions
}

// Replicas that share a node, and have no budget, would be evicted at once. They prefer each other's node when they move too.
const together = `      nodeSelector: {karpenter.sh/nodepool: spot}
      affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: pair}}}}]}}
      containers:`

func TestRealKarpenter(t *testing.T) {
	needsRealNodes(t, 15)
	l := startRealKarpenter(t, 3)
	apply(t, l, strings.Replace(fmt.Sprintf(application, "pair", 2), "      containers:", together, 1))
	awaitApplications(t, l)
	pool := func() string {
		return kubectl(t, l, "get", "nodepool/spot", "--output=jsonpath={.metadata.uid} {.spec}")
	}
	before, sre := pool(), newOperator(t, l)
	var old []string
	for _, instance := range liveIn(l, "spot") {
		old = append(old, instance.ID)
	}
	oldLeft := func() int {
		return len(slices.DeleteFunc(liveIn(l, "spot"), func(i lab.Instance) bool { return !slices.Contains(old, i.ID) }))
	}
	var mostAtOnce atomic.Int32
	repeat(t, time.Second, func(ctx context.Context) error {
		names, err := drifting(ctx, l, old)
		mostAtOnce.Store(max(mostAtOnce.Load(), int32(len(names))))
		return err
	})
	stopCalling, stopDemand := callEach(t, l, "shop", "pair"), keepDemand(t, l)

	upgrade := sre.start("--to", "1.34.3", "--yes").says("] roll-nodes:")
	awaitCondition(t, "the first node to have drifted", func() bool { return upgrade.hasExited() || oldLeft() < len(old) })
	sre.run(0, "pause")
	upgrade.exits(5)
	atPause := oldLeft()
	require.Positive(t, atPause)
	time.Sleep(time.Minute)
	require.Equal(t, atPause, oldLeft(), "a pause stops the drift")

	resumed := sre.start("resume", "--yes").says("] validate:")
	require.Greater(t, stopDemand(), 2, "Karpenter has launched for waiting pods meanwhile")
	resumed.exits(0)
	requireUpgraded(t, l, "1.34.3")
	require.Equal(t, before, pool())
	require.EqualValues(t, 1, mostAtOnce.Load(), "drift is paced")

	sre.run(0, "rollback", "--yes")
	require.Equal(t, []string{"1.33.4"}, slices.Compact(kubeletsIn(l, "spot")))
	require.Equal(t, before, pool())
	require.Empty(t, l.Breaches())
	traffic := stopCalling()
	require.Empty(t, traffic["shop"].Failures)
	require.Empty(t, traffic["pair"].Failures)
	require.NotContains(t, kubectl(t, l, "get", "pdb", "--all-namespaces"), "kops-safe-upgrade")
}
