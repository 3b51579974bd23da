package lab

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func isUninitialized(taint corev1.Taint) bool {
	return taint.Key == "node.cloudprovider.kubernetes.io/uninitialized"
}

// runCloudController does for real nodes what the cloud controller and kops-controller would. What fails is tried again.
func (l *Lab) runCloudController(api *apiSession) {
	nodes := l.Kubernetes.CoreV1().Nodes()
	for sleep(api.ctx, tick) {
		for _, s := range l.fleet.systems() {
			node, err := api.nodes.Get(s.node.Name)
			if err != nil {
				continue
			}
			if !l.fleet.hasJoined(node.Name) {
				l.fleet.markJoined(node.Name)
			}
			if slices.ContainsFunc(node.Spec.Taints, isUninitialized) {
				node = node.DeepCopy()
				maps.Copy(node.Labels, s.node.Labels)
				node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isUninitialized)
				_, _ = nodes.Update(api.ctx, node, metav1.UpdateOptions{})
			}
		}
		for _, node := range api.allNodes() {
			if l.fleet.hasEnded(node.Name) && node.DeletionTimestamp == nil {
				_ = nodes.Delete(api.ctx, node.Name, metav1.DeleteOptions{})
			}
		}
	}
}
