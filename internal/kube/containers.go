package kube

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// firstFailingContainer looks at init containers first: while one fails, the others only say that they wait.
func firstFailingContainer(pod *corev1.Pod) model.Container {
	for _, status := range pod.Status.InitContainerStatuses {
		done := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		if !done && !status.Ready {
			described := describeContainer(status, pod.Spec.InitContainers)
			described.Init = true
			return described
		}
	}
	var first model.Container
	for _, status := range pod.Status.ContainerStatuses {
		// A sidecar that is merely unready often waits for the container that crashes.
		if described := describeContainer(status, pod.Spec.Containers); !status.Ready && (first.Name == "" || first.Running && !described.Running) {
			first = described
		}
	}
	return first
}

func describeContainer(status corev1.ContainerStatus, containers []corev1.Container) model.Container {
	described := model.Container{Name: status.Name, Image: status.Image, Restarts: status.RestartCount, Running: status.State.Running != nil}
	// The status may name the image by its ID.
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name }); i >= 0 {
		described.Image = containers[i].Image
	}
	ended := status.State.Terminated
	if waiting := status.State.Waiting; waiting != nil {
		described.Reason, described.Message = waiting.Reason, waiting.Message
		if waiting.Reason == "CrashLoopBackOff" || waiting.Reason == "RunContainerError" {
			ended, described.Crashed = status.LastTerminationState.Terminated, true
		}
	}
	if ended != nil {
		described.Crashed, described.ExitCode = true, ended.ExitCode
		described.Reason, described.Message = cmp.Or(described.Reason, ended.Reason), cmp.Or(ended.Message, described.Message)
		if ended.Reason == "OOMKilled" {
			described.Reason = ended.Reason
		}
	}
	return described
}

// recentRestarts tells a pod that keeps crashing from one that did so long ago, even at a moment when it is Ready.
func recentRestarts(pod *corev1.Pod) (restarts int32) {
	const recent = 2 * time.Minute
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		running, ended := status.State.Running, status.State.Terminated
		hasLasted := running != nil && time.Since(running.StartedAt.Time) > recent
		hasSucceeded := ended != nil && ended.ExitCode == 0
		if !hasLasted && !hasSucceeded {
			restarts = max(restarts, status.RestartCount)
		}
	}
	return restarts
}

func imagesOf(pod *corev1.PodSpec) []string {
	var images []string
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			if !slices.Contains(images, containers[i].Image) {
				images = append(images, containers[i].Image)
			}
		}
	}
	return images
}

var flagWithValue = regexp.MustCompile(`--([\w-]+)=(\S+)`)

// flagsOf has the values of each flag, split at commas. Older releases of kops put the flags into one shell command.
func flagsOf(pod *corev1.Pod) map[string][]string {
	flags := map[string][]string{}
	for _, container := range pod.Spec.Containers {
		for _, match := range flagWithValue.FindAllStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " "), -1) {
			flags[match[1]] = append(flags[match[1]], strings.Split(match[2], ",")...)
		}
	}
	return flags
}
