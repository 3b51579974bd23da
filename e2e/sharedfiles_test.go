//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// startWithBadTag has a lab in which no image with the tag "bad" runs.
func startWithBadTag(t *testing.T, terraform bool) (*lab.Lab, *operator) {
	t.Helper()
	l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
	l.BreakImage(lab.BrokenImage{Image: ":bad"})
	sre := newOperator(t, l)
	if terraform {
		// kops learns the load balancer's name only after the first apply, which changes the control plane.
		sre.run(0, "roll", "--yes")
	}
	return l, sre
}

// imagesOf returns the distinct images of the pods of kube-system whose names begin so.
func imagesOf(t *testing.T, l *lab.Lab, prefix string) (images []string) {
	t.Helper()
	pods, err := l.Kubernetes.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, pod := range pods.Items {
		if strings.HasPrefix(pod.Name, prefix) && pod.DeletionTimestamp == nil {
			images = append(images, pod.Spec.Containers[0].Image)
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}

func TestASettingOfEtcdIsCorrectedAndRolledBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l, sre := startWithBadTag(t, terraform)
		const field, image = "spec.etcdClusters[0].manager.image", "registry.k8s.io/etcd-manager/etcd-manager-slim"
		before, workers := imagesOf(t, l, "etcd-manager-main"), liveIn(l, "web")

		mustKops(t, l, "edit", "cluster", "--set="+field+"="+image+":bad")
		sre.run(1, "roll", "--yes", "--validation-timeout=1m").says("etcd-manager-main")
		mustKops(t, l, "edit", "cluster", "--set="+field+"="+image+":good")
		sre.run(0, "resume", "--yes", "--accept-changes", "--validation-timeout=15m")
		require.Equal(t, []string{image + ":good"}, imagesOf(t, l, "etcd-manager-main"))

		sre.run(2, "rollback", "--control-plane", "--yes").says("Revert spec.etcdClusters")
		mustKops(t, l, "edit", "cluster", "--unset=spec.etcdClusters[0].manager")
		sre.run(0, "rollback", "--control-plane", "--yes")

		require.Equal(t, before, imagesOf(t, l, "etcd-manager-main"))
		require.Equal(t, workers, liveIn(l, "web"))
		requireUpgraded(t, l, "1.32.8")
	})
}

func TestABrokenAddonIsCorrectedAndRolledBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		slow(t)
		l, sre := startWithBadTag(t, terraform)
		const field = "spec.kubeDNS.coreDNSImage"
		dns := func() []string {
			return slices.DeleteFunc(imagesOf(t, l, "coredns-"), func(image string) bool { return strings.Contains(image, "autoscaler") })
		}
		before := dns()
		breakAndRevert := func(maxPods string) {
			mustKops(t, l, "edit", "cluster", "--set="+field+"=registry.k8s.io/coredns/coredns:bad", "--set=spec.kubelet.maxPods="+maxPods)
			sre.run(1, "roll", "--yes", "--validation-timeout=1m", "--drain-timeout=1m").says("coredns")
			mustKops(t, l, "edit", "cluster", "--unset="+field)
		}

		breakAndRevert("77")
		sre.run(0, "resume", "--yes", "--accept-changes", "--validation-timeout=15m")
		require.Equal(t, before, dns())

		breakAndRevert("88")
		sre.run(0, "rollback", "--control-plane", "--yes")
		require.Equal(t, before, dns())
		requireUpgraded(t, l, "1.32.8")
	})
}
