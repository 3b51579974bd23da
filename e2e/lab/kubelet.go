package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// runKubelets plays every machine's kubelet, and the cloud controller that
// removes the Nodes of terminated instances. A pass reads only from caches, so
// it is free when there is nothing to do, and what fails is tried again.
func (l *Lab) runKubelets(api *apiSession) {
	for sleep(api.ctx, tick) {
		systems := map[string]*system{}
		var errs []error
		up, pods, networks := l.fleet.systems(), api.allPods(), map[string]podFault{}
		causes := l.currentCauses(api, up)
		for _, s := range up {
			if !l.options.Strict && s.role == ControlPlane && s.apiServer.Minor() > api.minor {
				continue // it joins after the restart that it is about to cause
			}
			systems[s.node.Name] = s
			errs = append(errs, l.register(api, s))
			network, err := l.syncNetwork(api, s, causes, pods)
			networks[s.node.Name], errs = network, append(errs, err)
		}
		for _, node := range api.allNodes() {
			if l.fleet.hasEnded(node.Name) {
				errs = append(errs, l.Kubernetes.CoreV1().Nodes().Delete(api.ctx, node.Name, metav1.DeleteOptions{}))
			}
		}
		for _, pod := range pods {
			s := systems[pod.Spec.NodeName]
			switch {
			case l.fleet.hasEnded(pod.Spec.NodeName), s != nil && l.hasStopped(pod):
				errs = append(errs, l.removePod(api.ctx, pod))
			case s != nil && pod.DeletionTimestamp == nil:
				errs = append(errs, l.syncPod(api.ctx, pod, s, causes, networks[s.node.Name]))
			}
		}
		for _, err := range errs {
			// These three only mean that a cache lags.
			stale := apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err)
			if err != nil && !stale && !errors.Is(err, context.Canceled) {
				l.debug.Printf("kubelet: %v", err)
			}
		}
	}
}

// register creates the Node once, and its mirror pods whenever they are missing.
func (l *Lab) register(api *apiSession, s *system) error {
	name := s.node.Name
	if !l.fleet.hasJoined(name) {
		_, err := l.Kubernetes.CoreV1().Nodes().Create(api.ctx, s.node.DeepCopy(), metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		l.fleet.markJoined(name)
	}
	node, err := api.nodes.Get(name)
	if err != nil {
		return err
	}
	for _, pod := range s.staticPods {
		if _, err := api.pods.Pods(pod.Namespace).Get(pod.Name + "-" + name); err == nil {
			continue
		}
		if _, err := l.Kubernetes.CoreV1().Pods(pod.Namespace).Create(api.ctx, mirrorPod(node, pod), metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// hasStopped lets a deleted pod of a strict lab use the first seconds of its grace period.
func (l *Lab) hasStopped(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp == nil || !l.options.Strict {
		return pod.DeletionTimestamp != nil
	}
	const longestStop = 3 * time.Second
	grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
	return time.Until(pod.DeletionTimestamp.Time) <= max(0, grace-longestStop)
}

func (l *Lab) removePod(ctx context.Context, pod *corev1.Pod) error {
	return l.Kubernetes.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
}

// startPod reports a pod as running and ready. No container is run.
func (l *Lab) startPod(ctx context.Context, pod *corev1.Pod, node *corev1.Node) error {
	pod = pod.DeepCopy()
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime = corev1.PodRunning, &now
	status.HostIP = node.Status.Addresses[0].Address
	status.PodIP = status.HostIP
	if !pod.Spec.HostNetwork {
		n := l.podsStarted.Add(1)
		status.PodIP = fmt.Sprintf("100.96.%d.%d", n/250%250, n%250+1)
	}
	status.Conditions, status.InitContainerStatuses, status.ContainerStatuses = nil, nil, nil
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true,
			State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}},
		})
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	_, err := l.Kubernetes.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func isRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}
