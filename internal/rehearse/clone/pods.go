package clone

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// keptAnnotations are read by Kubernetes or by the engine. Any other may hold anything, as last-applied-configuration does.
var keptAnnotations = []string{
	corev1.MirrorPodAnnotationKey, corev1.PodDeletionCost, model.DoNotDisrupt, "cluster-autoscaler.kubernetes.io/safe-to-evict",
	revision, "deployment.kubernetes.io/desired-replicas", "deployment.kubernetes.io/max-replicas",
	"pv.kubernetes.io/bind-completed", "scheduler.alpha.kubernetes.io/node-selector",
	"scheduler.alpha.kubernetes.io/defaultTolerations", "scheduler.alpha.kubernetes.io/tolerationsWhitelist",
}

func metadata(object metav1.Object) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Labels: object.GetLabels()}
	for _, key := range keptAnnotations {
		if value, isSet := object.GetAnnotations()[key]; isSet {
			metav1.SetMetaDataAnnotation(&kept, key, value)
		}
	}
	// A mirror pod's owner is its Node.
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && !metav1.HasAnnotation(kept, corev1.MirrorPodAnnotationKey) {
		kept.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	return kept
}

func pod(original *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{ObjectMeta: metadata(original), Spec: podSpec(&original.Spec), Status: corev1.PodStatus{Phase: original.Status.Phase}}
	kept.Spec.Priority, kept.Spec.PreemptionPolicy = original.Spec.Priority, original.Spec.PreemptionPolicy
	kept.Spec.SchedulingGates, kept.Spec.ActiveDeadlineSeconds = original.Spec.SchedulingGates, original.Spec.ActiveDeadlineSeconds
	forgetLabelKeys(&kept.Spec)
	for _, condition := range original.Status.Conditions {
		if condition.Type == corev1.PodReady {
			kept.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: condition.Status}}
		}
	}
	if isStarting(kube.DescribePod(original)) {
		return Running(kept, true)
	}
	return kept
}

// isStarting holds for a pod that will be Ready long before a real run would need it. A busy cluster always has some.
func isStarting(pod *model.Pod) bool {
	const longestStart = 5 * time.Minute
	isSound := !pod.Failing.Crashed && pod.Failing.Restarts == 0 && slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, pod.Failing.Reason)
	return pod.Node != "" && !pod.Ready && isSound && time.Since(pod.Since) < longestStart
}

// forgetLabelKeys is for a pod, into whose selectors the API server has merged those keys. It would refuse to do so again.
func forgetLabelKeys(spec *corev1.PodSpec) {
	forget := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		for i := range required {
			required[i].MatchLabelKeys, required[i].MismatchLabelKeys = nil, nil
		}
		for i := range preferred {
			preferred[i].PodAffinityTerm.MatchLabelKeys, preferred[i].PodAffinityTerm.MismatchLabelKeys = nil, nil
		}
	}
	if spec.Affinity != nil && spec.Affinity.PodAffinity != nil {
		forget(spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, spec.Affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if spec.Affinity != nil && spec.Affinity.PodAntiAffinity != nil {
		forget(spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	for i := range spec.TopologySpreadConstraints {
		spec.TopologySpreadConstraints[i].MatchLabelKeys = nil
	}
}

func template(original *corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	kept := metadata(original)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: kept.Labels, Annotations: kept.Annotations}, Spec: podSpec(&original.Spec)}
}

func podSpec(spec *corev1.PodSpec) corev1.PodSpec {
	kept := corev1.PodSpec{
		InitContainers: containers(spec.InitContainers), Containers: containers(spec.Containers), Resources: spec.Resources,
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
		TopologySpreadConstraints: spec.TopologySpreadConstraints, SchedulerName: spec.SchedulerName, PriorityClassName: spec.PriorityClassName,
		HostNetwork: spec.HostNetwork, HostPID: spec.HostPID, HostIPC: spec.HostIPC, HostUsers: spec.HostUsers, OS: spec.OS,
		SecurityContext: spec.SecurityContext, RuntimeClassName: spec.RuntimeClassName,
		// No container runs, so an evicted pod is gone at once.
		TerminationGracePeriodSeconds: new(int64(0)), AutomountServiceAccountToken: new(false),
	}
	if kept.SecurityContext != nil {
		kept.SecurityContext.WindowsOptions = nil
	}
	for _, v := range spec.Volumes {
		source := corev1.VolumeSource{PersistentVolumeClaim: v.PersistentVolumeClaim, HostPath: v.HostPath}
		if source != (corev1.VolumeSource{}) {
			kept.Volumes = append(kept.Volumes, corev1.Volume{Name: v.Name, VolumeSource: source})
		}
	}
	return kept
}

// containers have no variable, command, argument, probe or hook.
func containers(originals []corev1.Container) (kept []corev1.Container) {
	for _, c := range originals {
		if c.SecurityContext != nil {
			c.SecurityContext.WindowsOptions = nil
		}
		kept = append(kept, corev1.Container{
			Name: c.Name, Image: c.Image, Ports: c.Ports, RestartPolicy: c.RestartPolicy, SecurityContext: c.SecurityContext,
			Resources: corev1.ResourceRequirements{Requests: c.Resources.Requests, Limits: c.Resources.Limits},
		})
	}
	return kept
}
