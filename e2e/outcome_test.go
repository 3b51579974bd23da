//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// requireUpgraded judges the end of an upgrade by what the lab sees, and not by what the tool says.
func requireUpgraded(t *testing.T, l *lab.Lab, version string) {
	t.Helper()
	requireAllAt(t, l, version)
	require.Empty(t, l.Breaches())
}

func requireAllAt(t *testing.T, l *lab.Lab, version string) {
	t.Helper()
	nodes, err := l.Kubernetes.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, nodes.Items)
	for _, node := range nodes.Items {
		require.Equal(t, "v"+version, node.Status.NodeInfo.KubeletVersion, node.Name)
		require.False(t, node.Spec.Unschedulable, "%s is cordoned", node.Name)
		require.NotContains(t, fmt.Sprint(node.Spec.Taints), "kops.k8s.io", node.Name)
		require.NotContains(t, fmt.Sprint(node.Annotations), "scale-down-disabled", node.Name)
	}
}

// requireNoneReplacedTwice holds if no instance that had reached the version was terminated.
func requireNoneReplacedTwice(t *testing.T, l *lab.Lab, version string) {
	t.Helper()
	for _, instance := range l.Instances() {
		if instance.Kubelet == version {
			require.Zero(t, instance.Terminated, "%s of %s was replaced although it ran %s", instance.ID, instance.Group, version)
		}
	}
}

func autoscalerReplicas(t *testing.T, l *lab.Lab) int32 {
	t.Helper()
	deployment, err := l.Kubernetes.AppsV1().Deployments("kube-system").Get(t.Context(), "cluster-autoscaler", metav1.GetOptions{})
	require.NoError(t, err)
	return *deployment.Spec.Replicas
}

// requireNoWrites runs look, and requires that nothing in AWS or in the terraform directory changed.
func requireNoWrites(t *testing.T, l *lab.Lab, look func()) {
	t.Helper()
	writes, files := len(l.Writes()), fingerprints(t, l.TerraformDir)
	look()
	require.Empty(t, l.Writes()[writes:])
	require.Equal(t, files, fingerprints(t, l.TerraformDir))
}

// fingerprints has the content and time of each file in a directory, which may be "".
func fingerprints(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	if dir == "" {
		return files
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = fmt.Sprintf("%x %s", sha256.Sum256(content), info.ModTime())
		return err
	}))
	return files
}
