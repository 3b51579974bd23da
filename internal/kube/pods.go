package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// pods leaves out those that have ended.
func pods(namespace string) resource[*corev1.PodList, *corev1.Pod, model.Pod] {
	return resource[*corev1.PodList, *corev1.Pod, model.Pod]{
		name: "pods", selector: metav1.ListOptions{FieldSelector: unfinished}, describe: replicas{}.describePod,
		client: func(api *connection) listWatcher[*corev1.PodList] { return api.CoreV1().Pods(namespace) },
	}
}

// Pods reads every pod that has not ended, a page at a time, and returns those that keep accepts.
func (c *Client) Pods(ctx context.Context, keep func(*model.Pod) bool) ([]model.Pod, error) {
	return pods(metav1.NamespaceAll).list(ctx, c, keep)
}

// PodsOn lists those of one node.
func (c *Client) PodsOn(ctx context.Context, node string) ([]model.Pod, error) {
	onNode := pods(metav1.NamespaceAll)
	onNode.selector.FieldSelector += "," + fields.OneTermEqualSelector("spec.nodeName", node).String()
	return onNode.list(ctx, c, nil)
}

// StaticPods lists the pods in kube-system whose k8s-app label is one of components.
func (c *Client) StaticPods(ctx context.Context, components []string) ([]model.Pod, error) {
	named := pods(metav1.NamespaceSystem)
	named.selector.LabelSelector = "k8s-app in (" + strings.Join(components, ",") + ")"
	return named.list(ctx, c, nil)
}

// replicas lets the pods of one controller use one copy of their labels, images and placement, which are most of a pod's size.
type replicas map[model.Owner]replica

type replica struct {
	labels    labels.Set
	images    []string
	placement *model.Placement
}

func (r replicas) describePod(pod *corev1.Pod) *model.Pod {
	// Jobs come and go without end.
	const maxOwners = 20_000
	if len(r) > maxOwners {
		clear(r)
	}
	described := describePod(pod)
	owner := described.Owner()
	if last := r[owner]; maps.Equal(last.labels, described.Labels) && slices.Equal(last.images, described.Images) {
		described.Labels, described.Images, described.Placement = last.labels, last.images, last.placement
	}
	r[owner] = replica{described.Labels, described.Images, described.Placement}
	return described
}

func describePod(pod *corev1.Pod) *model.Pod {
	described := &model.Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, Labels: pod.Labels, Workload: pod.Name,
		Static: metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey), HostNetwork: pod.Spec.HostNetwork,
		NodeCritical:   pod.Spec.PriorityClassName == "system-node-critical",
		Ends:           pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure,
		DoNotDisrupt:   pod.Annotations[model.DoNotDisrupt] == "true",
		NotSafeToEvict: pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false",
		Images:         imagesOf(&pod.Spec), Finalizers: pod.Finalizers, DeleteBy: ptr.Deref(pod.DeletionTimestamp, metav1.Time{}).Time,
	}
	described.Critical = described.NodeCritical || pod.Spec.PriorityClassName == "system-cluster-critical"
	described.ToleratesCordon = slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(klog.Logger{}, &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}, false)
	})
	if described.Static {
		described.Workload = strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
		describeComponent(pod, described)
	} else if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		// A Deployment names its ReplicaSets after itself and this label, which saves watching them.
		described.Controller, described.Workload = model.Kind(owner.Kind), strings.TrimSuffix(owner.Name, "-"+pod.Labels[model.RevisionLabel])
	}
	described.GracePeriod = time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	// Nearly every pod has tolerations for a node that is down.
	isOwn := func(t corev1.Toleration) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") }
	if !described.Pinned() && (pod.Spec.NodeSelector != nil || pod.Spec.Affinity != nil || slices.ContainsFunc(pod.Spec.Tolerations, isOwn)) {
		described.Placement = new(placementOf(pod))
	}
	describeMounts(pod, described)
	describeStatus(pod, described)
	return described
}

func describeComponent(pod *corev1.Pod, described *model.Pod) {
	// The API server's pod has a second container, whose image carries the version of kops.
	for _, container := range pod.Spec.Containers {
		if container.Name == described.Workload {
			described.Version = model.ImageVersion(container.Image)
		}
	}
	if described.Workload != model.KubeAPIServer && described.Workload != model.KubeControllerManager {
		return
	}
	flags := flagsOf(pod)
	if ranges := flags["service-cluster-ip-range"]; described.Workload == model.KubeAPIServer && len(ranges) > 0 {
		described.ServiceRange = ranges[0]
	}
	maps.DeleteFunc(flags, func(name string, _ []string) bool { return model.TrustFlags[name] == "" })
	described.TrustFlags = flags
}

func describeStatus(pod *corev1.Pod, described *model.Pod) {
	var readyChanged, scheduled time.Time
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady:
			described.Ready, readyChanged = condition.Status == corev1.ConditionTrue, condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			described.Unschedulable = condition.Message
		case condition.Type == corev1.PodScheduled:
			scheduled = condition.LastTransitionTime.Time
		}
	}
	described.Pending, described.Since = pod.Status.Phase == corev1.PodPending, cmp.Or(readyChanged, scheduled, pod.CreationTimestamp.Time)
	described.Restarts = recentRestarts(pod)
	if !described.Ready {
		described.Failing = firstFailingContainer(pod)
	}
}
