// Package clone copies a cluster's objects into a rehearsal. Each is built anew from the fields that scheduling, admission
// and eviction read, so a field that could hold a secret is never carried along by default.
package clone

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The largest cluster that is rehearsed.
const (
	MaxNodes = 600
	MaxPods  = 20_000
	// maxObjects bounds all kinds together.
	maxObjects = 100_000
)

// Cluster is what is kept of a cluster. Its objects still have the cluster's UIDs.
type Cluster struct {
	Namespaces      []*corev1.Namespace
	PriorityClasses []*schedulingv1.PriorityClass
	Nodes           []*corev1.Node
	Claims          []*corev1.PersistentVolumeClaim
	Volumes         []*corev1.PersistentVolume
	Deployments     []*appsv1.Deployment
	ReplicaSets     []*appsv1.ReplicaSet
	StatefulSets    []*appsv1.StatefulSet
	DaemonSets      []*appsv1.DaemonSet
	Pods            []*corev1.Pod
	Budgets         []*policyv1.PodDisruptionBudget
	Quotas          []*corev1.ResourceQuota
	LimitRanges     []*corev1.LimitRange

	// Of webhooks only the names of their configurations are kept.
	MutatingWebhooks, ValidatingWebhooks []string
	// Unjudged says, for a workload whose pods something outside the copy places, what that is.
	Unjudged map[model.Owner]string
	// Enlarged has the workloads whose pods ask for more than their template does.
	Enlarged []model.Owner
	// OperatorBudgets were left out: they allow nothing until their operator has moved the pod.
	OperatorBudgets []string

	seen map[types.UID]bool
	// rigid has the budgets that allow no eviction even with every pod ready.
	rigid []*model.PDB
	// latest has, for a StatefulSet or DaemonSet, the label of the pods that were made from its present template.
	latest map[types.UID]revisionLabel
}

// Source lists a cluster's objects.
type Source func(ctx context.Context, visit func(runtime.Object) error) error

// Read keeps no object as it came. It stops as soon as the cluster turns out to be too large.
func Read(ctx context.Context, source Source) (*Cluster, error) {
	c := &Cluster{Unjudged: map[model.Owner]string{}, seen: map[types.UID]bool{}, latest: map[types.UID]revisionLabel{}}
	if err := source(ctx, c.add); err != nil {
		return nil, err
	}
	c.dropStrays()
	c.dropOperatorBudgets()
	c.findUnjudged()
	return c, nil
}

func (c *Cluster) add(object runtime.Object) error {
	meta, ok := object.(metav1.Object)
	// A volume or a claim that is being deleted stays for as long as a pod uses it.
	if !ok || c.seen[meta.GetUID()] || meta.GetDeletionTimestamp() != nil && !isStorage(object) {
		return nil
	}
	switch o := object.(type) {
	case *corev1.Namespace:
		c.Namespaces = append(c.Namespaces, namespace(o))
	case *schedulingv1.PriorityClass:
		c.PriorityClasses = append(c.PriorityClasses, priorityClass(o))
	case *corev1.Node:
		c.Nodes = append(c.Nodes, node(o))
	case *corev1.PersistentVolumeClaim:
		c.Claims = append(c.Claims, claim(o))
	case *corev1.PersistentVolume:
		c.Volumes = append(c.Volumes, volume(o))
	case *appsv1.Deployment:
		c.Deployments = append(c.Deployments, deployment(o))
	case *appsv1.ReplicaSet:
		// Most are a Deployment's history.
		if ptr.Deref(o.Spec.Replicas, 1) == 0 && o.Status.Replicas == 0 {
			return nil
		}
		c.ReplicaSets = append(c.ReplicaSets, replicaSet(o))
	case *appsv1.StatefulSet:
		c.StatefulSets = append(c.StatefulSets, statefulSet(o))
		c.latest[o.UID] = revisionLabel{appsv1.StatefulSetRevisionLabel, o.Status.UpdateRevision}
	case *appsv1.DaemonSet:
		c.DaemonSets = append(c.DaemonSets, daemonSet(o))
		c.latest[o.UID] = revisionLabel{"pod-template-generation", o.Annotations[appsv1.DeprecatedTemplateGeneration]}
	case *corev1.Pod:
		c.Pods = append(c.Pods, pod(o))
	case *policyv1.PodDisruptionBudget:
		c.addBudget(o)
	case *corev1.ResourceQuota:
		c.Quotas = append(c.Quotas, &corev1.ResourceQuota{ObjectMeta: metadata(o), Spec: o.Spec, Status: o.Status})
	case *corev1.LimitRange:
		c.LimitRanges = append(c.LimitRanges, &corev1.LimitRange{ObjectMeta: metadata(o), Spec: o.Spec})
	case *admissionv1.MutatingWebhookConfiguration:
		c.MutatingWebhooks = append(c.MutatingWebhooks, o.Name)
	case *admissionv1.ValidatingWebhookConfiguration:
		c.ValidatingWebhooks = append(c.ValidatingWebhooks, o.Name)
	}
	c.seen[meta.GetUID()] = true
	return c.checkSize()
}

func isStorage(object runtime.Object) bool {
	switch object.(type) {
	case *corev1.PersistentVolume, *corev1.PersistentVolumeClaim:
		return true
	}
	return false
}

func (c *Cluster) checkSize() error {
	var limit string
	switch {
	case len(c.Nodes) > MaxNodes:
		limit = model.Count(MaxNodes, "node")
	case len(c.Pods) > MaxPods:
		limit = model.Count(MaxPods, "pod")
	case len(c.seen) > maxObjects:
		limit = model.Count(maxObjects, "object")
	default:
		return nil
	}
	return fault.New(fault.Usage, "the cluster has more than %s, which is too large to rehearse on one machine", limit).
		WithFix("Use `kops-safe-upgrade plan`, which has no such limit, and rehearse a smaller cluster with the same spec.")
}
