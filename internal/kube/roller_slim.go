package kube

import (
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

func slimNode(node *corev1.Node) *live.Node {
	described := describeNode(node)
	slim := &live.Node{
		Name: node.Name, InstanceID: described.InstanceID, Labels: node.Labels,
		Ready: described.Ready, ServesAPI: described.ServesAPI, Cordoned: described.Cordoned, Marked: described.Tainted,
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeNetworkUnavailable && condition.Status == corev1.ConditionTrue {
			slim.Ready = false
		}
	}
	for _, taint := range node.Spec.Taints {
		switch {
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
		// Kubernetes, Cilium and the CSI drivers all name their start-up taints so.
		case strings.HasSuffix(taint.Key, "not-ready"), taint.Key == "node.cloudprovider.kubernetes.io/uninitialized":
			slim.Ready = false
		case !strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			slim.Taints = append(slim.Taints, taint)
		}
	}
	return slim
}

func slimPod(pod *corev1.Pod) *live.Pod {
	slim := &live.Pod{
		Name: refTo(pod), UID: live.UID(pod.UID), Node: pod.Spec.NodeName, Labels: pod.Labels, Created: pod.CreationTimestamp.Time,
		Static:      metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey),
		Terminating: pod.DeletionTimestamp != nil,
		Finished:    pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
		Ready:       isReady(pod),
	}
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		slim.Owner = live.Owner{Kind: live.Kind(controller.Kind), Name: live.Name{Namespace: pod.Namespace, Name: controller.Name}}
		// A Deployment names its ReplicaSets after itself and this label, which saves watching them.
		if name, found := strings.CutSuffix(controller.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && controller.Kind == "ReplicaSet" {
			slim.Owner.Kind, slim.Owner.Name.Name = live.Deployment, name
		}
	}
	switch pod.Spec.PriorityClassName {
	case "system-cluster-critical":
		slim.Priority = live.ClusterCritical
	case "system-node-critical":
		slim.Priority = live.NodeCritical
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			slim.Claims = append(slim.Claims, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return slim
}

// sharedLabels lets the pods of one controller use one copy of their labels, which are most of a slim pod.
type sharedLabels map[live.Owner]labels.Set

func (s sharedLabels) slimPod(pod *corev1.Pod) (live.UID, *live.Pod) {
	// Jobs come and go without end.
	const maxOwners = 20_000
	if len(s) > maxOwners {
		clear(s)
	}
	slim := slimPod(pod)
	if maps.Equal(s[slim.Owner], slim.Labels) {
		slim.Labels = s[slim.Owner]
	}
	s[slim.Owner] = slim.Labels
	return slim.UID, slim
}

// slimVolume returns nil for a volume that no pod can be using, or that any zone can mount.
func slimVolume(volume *corev1.PersistentVolume) (string, *live.Volume) {
	claim := volume.Spec.ClaimRef
	if claim == nil || volume.Spec.NodeAffinity == nil && volume.Spec.AWSElasticBlockStore == nil {
		return volume.Name, nil
	}
	return volume.Name, &live.Volume{Claim: live.Name{Namespace: claim.Namespace, Name: claim.Name}}
}

func slimDeployment(deployment *appsv1.Deployment) (live.Owner, *live.Workload) {
	slim := &live.Workload{Replicas: int(ptr.Deref(deployment.Spec.Replicas, 1)), MaxUnavailable: 1}
	if update := deployment.Spec.Strategy.RollingUpdate; update != nil && update.MaxUnavailable != nil {
		// An eviction cannot surge, so one replica has to be allowed whatever the strategy says.
		if n, err := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, slim.Replicas, false); err == nil {
			slim.MaxUnavailable = max(1, n)
		}
	}
	return live.Owner{Kind: live.Deployment, Name: refTo(deployment)}, slim
}

func slimStatefulSet(set *appsv1.StatefulSet) (live.Owner, *live.Workload) {
	return live.Owner{Kind: live.StatefulSet, Name: refTo(set)}, &live.Workload{Replicas: int(ptr.Deref(set.Spec.Replicas, 1)), MaxUnavailable: 1}
}

func slimBudget(budget *policyv1.PodDisruptionBudget) (live.Name, *live.Budget) {
	selector := selectorOrNothing(budget.Spec.Selector)
	status := budget.Status
	slim := &live.Budget{Selector: selector, Slack: int(status.ExpectedPods - status.DesiredHealthy)}
	if status.ObservedGeneration >= budget.Generation {
		slim.Allowed = int(status.DisruptionsAllowed)
	}
	return refTo(budget), slim
}

func slimDaemon(set *appsv1.DaemonSet) *live.Daemon {
	spec := set.Spec.Template.Spec
	return &live.Daemon{Node: spec.NodeName, Affinity: nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}), Tolerations: spec.Tolerations}
}

func slimDaemonSet(set *appsv1.DaemonSet) (live.Name, *live.Daemon) {
	if set.DeletionTimestamp != nil {
		return refTo(set), nil
	}
	return refTo(set), slimDaemon(set)
}
