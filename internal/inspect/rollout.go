package inspect

import corev1 "k8s.io/api/core/v1"

// Contest is a pod that no node takes, and a node that it may be kept from. The objects are whole, and may hold secrets.
type Contest struct {
	Waiting *corev1.Pod
	Node    *corev1.Node
	// Residents are the node's pods that have not ended.
	Residents []*corev1.Pod
}
