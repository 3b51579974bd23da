package clone

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
)

type updater[Object any] interface {
	creator[Object]
	Update(context.Context, Object, metav1.UpdateOptions) (Object, error)
}

// untracked is for objects whose status changes with every pod. The API server spends much of such a write on
// managedFields, unless they have been cleared.
func untracked[Object metav1.Object, Client updater[Object]](clientFor func(string) Client) func(string) creator[Object] {
	return func(namespace string) creator[Object] { return untrackedCreator[Object]{clientFor(namespace)} }
}

type untrackedCreator[Object metav1.Object] struct{ updater[Object] }

func (c untrackedCreator[Object]) Create(ctx context.Context, object Object, options metav1.CreateOptions) (Object, error) {
	created, err := c.updater.Create(ctx, object, options)
	if err != nil {
		return created, err
	}
	created.SetManagedFields([]metav1.ManagedFieldsEntry{{}})
	return c.Update(ctx, created, metav1.UpdateOptions{})
}

// namespaces also gives their labels to those that the API server makes itself.
type namespaces struct{ typedcorev1.NamespaceInterface }

func (n namespaces) Create(ctx context.Context, namespace *corev1.Namespace, options metav1.CreateOptions) (*corev1.Namespace, error) {
	created, err := n.NamespaceInterface.Create(ctx, namespace, options)
	if apierrors.IsAlreadyExists(err) {
		return n.Update(ctx, namespace, metav1.UpdateOptions{})
	}
	return created, err
}

// quotasWithStatus are in force from the start. Admission ignores a quota until its controller has filled in the status.
type quotasWithStatus struct {
	typedcorev1.ResourceQuotaInterface
}

func (q quotasWithStatus) Create(ctx context.Context, quota *corev1.ResourceQuota, options metav1.CreateOptions) (*corev1.ResourceQuota, error) {
	created, err := q.ResourceQuotaInterface.Create(ctx, quota, options)
	if err != nil {
		return created, err
	}
	created.Status = quota.Status
	return q.UpdateStatus(ctx, created, metav1.UpdateOptions{})
}

type podsWithStatus struct{ typedcorev1.PodInterface }

func (p podsWithStatus) Create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
	created, err := p.PodInterface.Create(ctx, pod, options)
	if err != nil || pod.Spec.NodeName == "" {
		return created, err
	}
	reported := Running(created, kube.DescribePod(pod).Ready)
	// A pod that cannot start stays Pending, since the eviction API then asks no budget.
	reported.Status.Phase = cmp.Or(pod.Status.Phase, corev1.PodRunning)
	return p.UpdateStatus(ctx, reported, metav1.UpdateOptions{})
}

// Running returns the pod as its kubelet would report it.
func Running(pod *corev1.Pod, isReady bool) *corev1.Pod {
	// The engine gives a pod that has only just turned unready minutes to recover. In the copy, none does.
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour))}
	if isReady {
		ready.Status = corev1.ConditionTrue
	}
	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{ready}
	return pod
}
