package kube

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// PodReports reads every pod that has not ended, a page at a time, and returns those that keep accepts.
func (c *Client) PodReports(ctx context.Context, keep func(model.PodReport) bool) ([]model.PodReport, error) {
	return eachPod(ctx, c, metav1.NamespaceAll, unfinishedPods, func(pod *corev1.Pod) (model.PodReport, bool) {
		report := reportOnPod(pod)
		return report, keep(report)
	})
}

func reportOnPod(pod *corev1.Pod) model.PodReport {
	report := model.PodReport{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, Labels: pod.Labels,
		Workload:    pod.Name,
		Static:      metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey),
		Critical:    pod.Spec.PriorityClassName == "system-node-critical" || pod.Spec.PriorityClassName == "system-cluster-critical",
		HostNetwork: pod.Spec.HostNetwork, Pending: pod.Status.Phase == corev1.PodPending,
		Finalizers: pod.Finalizers,
	}
	if report.Static {
		report.Workload = strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
	} else if owner := metav1.GetControllerOf(pod); owner != nil {
		report.Controller, report.Workload = owner.Kind, strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	}
	if pod.DeletionTimestamp != nil {
		report.DueGone = pod.DeletionTimestamp.Time
	}
	var readyChanged, scheduled time.Time
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady:
			report.Ready = condition.Status == corev1.ConditionTrue
			readyChanged = condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			report.Unschedulable = condition.Message
		case condition.Type == corev1.PodScheduled:
			scheduled = condition.LastTransitionTime.Time
		}
	}
	report.Since = cmp.Or(readyChanged, scheduled, pod.CreationTimestamp.Time)
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		report.Images = append(report.Images, container.Image)
		if report.Static && container.Name == report.Workload {
			report.Version = model.ImageVersion(container.Image)
		}
	}
	if report.Static && report.Workload == model.KubeAPIServer {
		report.ServiceRange = serviceRangeOf(pod)
	}
	if !report.Ready {
		report.Failing = firstFailingContainer(pod)
	}
	return report
}

// firstFailingContainer looks at init containers first: while one fails, the others only say that they wait.
func firstFailingContainer(pod *corev1.Pod) model.ContainerReport {
	for _, status := range pod.Status.InitContainerStatuses {
		done := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		if !done && !status.Ready {
			report := reportOnContainer(status, pod.Spec.InitContainers)
			report.Init = true
			return report
		}
	}
	var first model.ContainerReport
	for _, status := range pod.Status.ContainerStatuses {
		// A sidecar that is merely unready often waits for the container that crashes.
		if report := reportOnContainer(status, pod.Spec.Containers); !status.Ready && (first.Name == "" || first.Running && !report.Running) {
			first = report
		}
	}
	return first
}

func reportOnContainer(status corev1.ContainerStatus, containers []corev1.Container) model.ContainerReport {
	report := model.ContainerReport{Name: status.Name, Image: status.Image, Restarts: status.RestartCount, Running: status.State.Running != nil}
	// The status may name the image by its ID.
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name }); i >= 0 {
		report.Image = containers[i].Image
	}
	ended := status.State.Terminated
	if waiting := status.State.Waiting; waiting != nil {
		report.Reason, report.Message = waiting.Reason, waiting.Message
		if waiting.Reason == "CrashLoopBackOff" || waiting.Reason == "RunContainerError" {
			ended, report.Crashed = status.LastTerminationState.Terminated, true
		}
	}
	if ended != nil {
		report.Crashed, report.ExitCode = true, ended.ExitCode
		report.Reason, report.Message = cmp.Or(report.Reason, ended.Reason), cmp.Or(ended.Message, report.Message)
		if ended.Reason == "OOMKilled" {
			report.Reason = ended.Reason
		}
	}
	return report
}
