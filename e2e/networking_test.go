//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// olderAddon is an addon at a version before the one that the lab's kops ships.
type olderAddon struct {
	field, version string
	// workloads run its images.
	workloads []string
}

var (
	olderCilium  = olderAddon{"spec.networking.cilium.version", "v1.18.2", []string{"cilium", "cilium-operator"}}
	olderCalico  = olderAddon{"spec.networking.calico.version", "v3.31.1", []string{"calico-node", "calico-kube-controllers"}}
	olderHandler = olderAddon{"spec.cloudProvider.aws.nodeTerminationHandler.version", "v1.25.1", []string{"aws-node-termination-handler"}}
)

// The new pods of cilium-operator and of the termination handler cannot start beside the old ones, and Cilium marks
// every node when it is applied.
func TestKopsDefaultCluster(t *testing.T) {
	t.Parallel()
	upgradeWithAddons(t, lab.Options{Networking: "cilium", AddonDelay: 45 * time.Second}, olderCilium, olderHandler)
}

func TestThreeControlPlaneNodesWithCilium(t *testing.T) {
	slow(t)
	t.Parallel()
	upgradeWithAddons(t, lab.Options{Networking: "cilium", ControlPlaneNodes: 3, AddonDelay: 45 * time.Second}, olderCilium, olderHandler)
}

func TestThreeControlPlaneNodesWithCalico(t *testing.T) {
	slow(t)
	t.Parallel()
	upgradeWithAddons(t, lab.Options{Networking: "calico", ControlPlaneNodes: 3}, olderCalico, olderHandler)
}

func TestFailingAddonBlocksEarlyAndStaysWaived(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{})
	l.BreakCustomAddon()
	sre := newOperator(t, l)

	requireNoWrites(t, l, func() {
		require.Equal(t, []string{"addons-applied"}, sre.run(3, "--to", "1.33.9", "--yes", "--output=json").json().withResult("fail"))
	})
	sre.run(0, "--to", "1.33.9", "--yes", "--skip-check=addons-applied", "--validation-timeout=2m").says("kops-channels is not ready, so")

	requireUpgraded(t, l, "1.33.9")
}

// upgradeWithAddons builds a cluster with older addons and then unpins them, so that they change as under a newer kops.
func upgradeWithAddons(t *testing.T, options lab.Options, addons ...olderAddon) {
	unpin := []string{"edit", "cluster"}
	for _, addon := range addons {
		options.Set = append(options.Set, addon.field+"="+addon.version)
		unpin = append(unpin, "--unset", addon.field)
	}
	l := startLab(t, options)
	mustKops(t, l, unpin...)
	eachPodOf(t, l, addons, func(pod corev1.Pod, older string) { require.Contains(t, pod.Spec.Containers[0].Image, older) })

	newOperator(t, l).run(0, "--to", "1.33.9", "--yes")

	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
	eachPodOf(t, l, addons, func(pod corev1.Pod, older string) {
		require.NotContains(t, pod.Spec.Containers[0].Image, older, pod.Name)
		require.Equal(t, corev1.PodRunning, pod.Status.Phase, pod.Name)
	})
}

// eachPodOf requires that each workload of the addons has a pod.
func eachPodOf(t *testing.T, l *lab.Lab, addons []olderAddon, visit func(pod corev1.Pod, olderVersion string)) {
	t.Helper()
	all, err := l.Kubernetes.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, addon := range addons {
		for _, workload := range addon.workloads {
			pods := slices.DeleteFunc(slices.Clone(all.Items), func(pod corev1.Pod) bool { return workloadOf(pod) != workload })
			require.NotEmpty(t, pods, workload)
			for _, pod := range pods {
				visit(pod, addon.version)
			}
		}
	}
}

func workloadOf(pod corev1.Pod) string {
	return strings.TrimSuffix(strings.TrimSuffix(pod.GenerateName, "-"), "-"+pod.Labels["pod-template-hash"])
}
