package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// EvictPod asks the eviction API to delete a pod. One that is gone, or whose name another has taken, needs no eviction.
// A refusal is model.ErrEvictionRefused.
func (c *Client) EvictPod(ctx context.Context, namespace, name, uid string) error {
	request := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: namespace, Name: name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(uid)},
	}
	var refusal error
	err := c.do(ctx, "evicting "+namespace+"/"+name, func(api *connection) error {
		// The client would sit out ten of a budget's "retry after 10 s".
		err := api.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
			MaxRetries(0).Body(request).Do(ctx).Error()
		if err == nil || apierrors.IsNotFound(err) {
			return nil
		}
		// A budget is consulted before the UID is, so any refusal may be about a successor.
		if pod, getErr := api.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(getErr) || getErr == nil && string(pod.UID) != uid {
			return nil
		}
		refusal = asRefusal(namespace+"/"+name, err)
		if refusal != nil {
			err = nil
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// RestartUnreadyPod is EvictPod, but for one gap in the eviction API. That lets an unready pod go only if its budget
// needs at least one healthy pod, so it refuses the only replica under "maxUnavailable: 1" for as long as it is unready.
// Such a budget holds whatever becomes of the pod, which is then deleted, provided that it is still not Ready. So is one
// that a webhook refuses: the pod that fails may be that webhook's own.
func (c *Client) RestartUnreadyPod(ctx context.Context, namespace, name, uid string) error {
	refusal := c.EvictPod(ctx, namespace, name, uid)
	if !errors.Is(refusal, model.ErrEvictionRefused) {
		return refusal
	}
	err := c.do(ctx, "restarting "+namespace+"/"+name, func(api *connection) error {
		pod, err := api.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && string(pod.UID) != uid {
			refusal = nil
			return nil
		}
		if err != nil {
			return err
		}
		described := describePod(pod)
		needed := described.Ready
		_, err = pdbs(namespace).each(ctx, api, func(object *policyv1.PodDisruptionBudget) {
			budget := describePDB(object)
			needed = needed || budget.Covers(described) && !eviction.NeedsNoPod(budget)
		})
		if err != nil || needed {
			return err
		}
		refusal = nil
		unchanged := &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}
		return api.CoreV1().Pods(namespace).Delete(ctx, name, metav1.DeleteOptions{Preconditions: unchanged})
	})
	return cmp.Or(err, refusal)
}

// asRefusal returns nil for an error that says nothing of the pod, such as a busy server's own "too many requests".
func asRefusal(pod string, err error) error {
	kind, reason := model.ErrEvictionRefused, err.Error()
	cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		reason = "its namespace is being deleted"
	case byBudget:
		reason = cause.Message
	// A webhook may deny with any status. Strimzi's answers 500.
	case strings.Contains(reason, "denied the request"):
		kind = model.ErrEvictionDenied
	// Admission comes before the eviction, so the pod stays.
	case strings.Contains(reason, "failed calling webhook"):
		kind = model.ErrEvictionUnchecked
	case !strings.Contains(reason, "disruption budget") && !strings.Contains(reason, "PodDisruptionBudget"):
		return nil
	}
	return fmt.Errorf("%w for %s: %s", kind, pod, reason)
}
