package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A reportedFault is a podFault as it was last reported to the API server.
type reportedFault struct {
	podFault
	since    time.Time
	restarts int32
}

// restartsAfter follows the kubelet's back-off: at once, after 10 s, and then doubling up to 5 minutes.
func restartsAfter(elapsed time.Duration) (restarts int32) {
	for wait, next := time.Second, 10*time.Second; elapsed >= wait; wait, next = next, min(2*next, 5*time.Minute) {
		elapsed -= wait
		restarts++
	}
	return restarts
}

func (f *faults) reportedFor(pod types.UID) reportedFault {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.reported[pod]
}

func (f *faults) record(pod types.UID, s reportedFault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reported[pod] = s
}

// syncPod starts a pod, or reports why it is not Ready. network is what is wrong with its machine's pod network.
func (l *Lab) syncPod(ctx context.Context, pod *corev1.Pod, s *system, c causes, network podFault) error {
	was, pending := l.faults.reportedFor(pod.UID), pod.Status.Phase == corev1.PodPending
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	var now podFault
	switch {
	case !pending && was.kind != crashing:
		if pod.Status.StartTime != nil {
			now = c.whileRunning(pod, pod.Status.StartTime.Add(time.Second)) // The API keeps whole seconds.
		}
	case !pod.Spec.HostNetwork && network.kind != healthy:
		now = network
	default:
		now = c.atStart(&pod.Spec, static, s)
	}
	if now.kind == healthy && pod.Labels["k8s-app"] == addonPod {
		now = l.faults.ofAddonPod()
	}

	next := reportedFault{podFault: now, since: was.since}
	if now != was.podFault {
		next.since = time.Now()
	}
	if now.kind == crashing {
		next.restarts = restartsAfter(time.Since(next.since))
	}
	var err error
	switch {
	case now.kind == healthy && (pending || was.kind != healthy):
		if !static && l.fleet.watching() && time.Since(pod.CreationTimestamp.Time) < l.options.PodDelay {
			return nil
		}
		err = l.startPod(ctx, pod, s.node)
	case next != was:
		err = l.reportFault(ctx, pod, s.node, next)
	}
	if err == nil && next != was {
		l.faults.record(pod.UID, next)
	}
	return err
}

// reportFault writes the status and the event that a kubelet would.
func (l *Lab) reportFault(ctx context.Context, pod *corev1.Pod, node *corev1.Node, s reportedFault) error {
	pod = pod.DeepCopy()
	since, status := metav1.NewTime(s.since), &pod.Status
	if status.StartTime == nil {
		status.StartTime = &since
	}
	status.HostIP = node.Status.Addresses[0].Address

	reached := s.kind == sandboxless
	statusOf := func(c corev1.Container, init bool) corev1.ContainerStatus {
		cs := corev1.ContainerStatus{Name: c.Name, Image: c.Image}
		switch {
		case c.Name == s.container:
			reached = init
			s.describe(&cs, *status.StartTime)
		case reached && len(pod.Spec.InitContainers) > 0:
			cs.State.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
		case reached:
			cs.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		case init:
			cs.Ready, cs.State.Terminated = true, &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: since, FinishedAt: since}
		default:
			cs.Ready, cs.State.Running = true, &corev1.ContainerStateRunning{StartedAt: *status.StartTime}
		}
		return cs
	}
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, c := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, statusOf(c, true))
	}
	initialized := corev1.ConditionTrue
	if reached && len(pod.Spec.InitContainers) > 0 {
		initialized = corev1.ConditionFalse
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, statusOf(c, false))
	}
	if !reached && s.kind != unconfigured {
		status.Phase = corev1.PodRunning
	}
	status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: *status.StartTime},
		{Type: corev1.PodInitialized, Status: initialized, LastTransitionTime: *status.StartTime},
		{Type: corev1.ContainersReady, Status: corev1.ConditionFalse, Reason: "ContainersNotReady", LastTransitionTime: since},
		{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "ContainersNotReady", LastTransitionTime: since},
	}
	if _, err := l.Kubernetes.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
		return err
	}
	if s.restarts > 0 {
		return nil // The event was written at the first crash.
	}
	_, err := l.Kubernetes.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: s.reason, Message: s.message,
		Source: corev1.EventSource{Component: "kubelet", Host: node.Name}, FirstTimestamp: since, LastTimestamp: since, Count: 1,
	}, metav1.CreateOptions{})
	return err
}

// describe fills in the status of the container that is faulty.
func (s reportedFault) describe(status *corev1.ContainerStatus, started metav1.Time) {
	switch now := metav1.Now(); s.kind {
	case crashing:
		status.RestartCount = s.restarts
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off restarting failed container=" + s.container}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: s.exitCode, StartedAt: now, FinishedAt: now}
	case unconfigured:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: strings.TrimPrefix(s.message, "Error: ")}
	default:
		status.Started, status.State.Running = new(true), &corev1.ContainerStateRunning{StartedAt: started}
	}
}

// syncNetwork returns what is wrong with a machine's pod network, and keeps its Node's Ready condition in step.
func (l *Lab) syncNetwork(api *apiSession, s *system, c causes, pods []*corev1.Pod) (podFault, error) {
	name := s.node.Name
	network, ready := c.ofNetwork(s)
	if network.kind != healthy && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == name && isNetworkAgent(&pod.Spec) && isRunning(pod) && l.faults.reportedFor(pod.UID).kind == healthy
	}) {
		network, ready = podFault{}, true // Its agent started before the trouble did.
	}
	// Only the kubelets' loop uses this map.
	if l.faults.withoutNetwork[name] == !ready {
		return network, nil
	}
	node, err := api.nodes.Get(name)
	if err != nil {
		return network, err
	}
	node = node.DeepCopy()
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}
	if !ready {
		condition.Status, condition.Reason, condition.Message = corev1.ConditionFalse, "KubeletNotReady", noCNI
	}
	condition.LastHeartbeatTime, condition.LastTransitionTime = metav1.Now(), metav1.Now()
	node.Status.Conditions = []corev1.NodeCondition{condition}
	if _, err := l.Kubernetes.CoreV1().Nodes().UpdateStatus(api.ctx, node, metav1.UpdateOptions{}); err != nil {
		return network, fmt.Errorf("updating node %s: %w", name, err)
	}
	l.faults.withoutNetwork[name] = !ready
	return network, nil
}
