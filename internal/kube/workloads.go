package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var (
	deployments = resource[*appsv1.DeploymentList, *appsv1.Deployment, model.Workload]{
		name: "Deployments", describe: describeDeployment,
		client: func(api *connection) listWatcher[*appsv1.DeploymentList] {
			return api.AppsV1().Deployments(metav1.NamespaceAll)
		},
	}
	statefulSets = resource[*appsv1.StatefulSetList, *appsv1.StatefulSet, model.Workload]{
		name: "StatefulSets", describe: describeStatefulSet,
		client: func(api *connection) listWatcher[*appsv1.StatefulSetList] {
			return api.AppsV1().StatefulSets(metav1.NamespaceAll)
		},
	}
	daemonSets = resource[*appsv1.DaemonSetList, *appsv1.DaemonSet, model.DaemonSet]{
		name: "DaemonSets", describe: describeDaemonSet,
		client: func(api *connection) listWatcher[*appsv1.DaemonSetList] {
			return api.AppsV1().DaemonSets(metav1.NamespaceAll)
		},
	}
)

func describeDeployment(deployment *appsv1.Deployment) *model.Workload {
	described := &model.Workload{Replicas: int(ptr.Deref(deployment.Spec.Replicas, 1)), MaxUnavailable: 1}
	if update := deployment.Spec.Strategy.RollingUpdate; update != nil && update.MaxUnavailable != nil {
		// An eviction cannot surge, so one replica has to be allowed whatever the strategy says.
		if n, err := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, described.Replicas, false); err == nil {
			described.MaxUnavailable = max(1, n)
		}
	}
	return described
}

func describeStatefulSet(set *appsv1.StatefulSet) *model.Workload {
	ordered := set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	return &model.Workload{Replicas: int(ptr.Deref(set.Spec.Replicas, 1)), MaxUnavailable: 1, Ordered: ordered}
}

func describeDaemonSet(set *appsv1.DaemonSet) *model.DaemonSet {
	if set.DeletionTimestamp != nil {
		return nil
	}
	pod := set.Spec.Template.Spec
	return &model.DaemonSet{
		Ref: refTo(set), Images: imagesOf(&pod), Architecture: pod.NodeSelector[corev1.LabelArchStable],
		Node: pod.NodeName, Placement: placementOf(&corev1.Pod{Spec: pod}),
	}
}

func placementOf(pod *corev1.Pod) model.Placement {
	return model.Placement{Affinity: nodeaffinity.GetRequiredNodeAffinity(pod), Tolerations: pod.Spec.Tolerations}
}
