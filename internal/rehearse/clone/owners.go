package clone

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// absentOwners is the API version of every owner that is not in the copy. No server has it, so the garbage collector
// never finds out that they are absent.
const absentOwners = "rehearsal.invalid/v1"

// HasAbsentOwner reports whether a pod's controller is one that the copy does not run: an operator, or a Job's.
func HasAbsentOwner(pod *corev1.Pod) bool {
	return len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].APIVersion == absentOwners
}

// dropStrays removes what refers to something that has gone while the lists were read.
func (c *Cluster) dropStrays() {
	nodes, claims := map[string]bool{"": true}, map[model.Ref]bool{}
	for _, node := range c.Nodes {
		nodes[node.Name] = true
	}
	for _, claim := range c.Claims {
		claims[model.Ref{Namespace: claim.Namespace, Name: claim.Name}] = true
	}
	c.Pods = slices.DeleteFunc(c.Pods, func(pod *corev1.Pod) bool { return !nodes[pod.Spec.NodeName] })
	c.Volumes = slices.DeleteFunc(c.Volumes, func(v *corev1.PersistentVolume) bool {
		return v.Spec.ClaimRef == nil || !claims[model.Ref{Namespace: v.Spec.ClaimRef.Namespace, Name: v.Spec.ClaimRef.Name}]
	})
}

func (c *Cluster) templates() map[types.UID]*corev1.PodSpec {
	templates := map[types.UID]*corev1.PodSpec{}
	for _, set := range c.ReplicaSets {
		templates[set.UID] = &set.Spec.Template.Spec
	}
	for _, set := range c.StatefulSets {
		templates[set.UID] = &set.Spec.Template.Spec
	}
	for _, set := range c.DaemonSets {
		templates[set.UID] = &set.Spec.Template.Spec
	}
	return templates
}

type revisionLabel struct{ key, value string }

// awaitsRollout holds for a pod of an earlier template. What differs from the present one is then no sign of a webhook.
func (c *Cluster) awaitsRollout(pod *corev1.Pod) bool {
	latest := c.latest[pod.OwnerReferences[0].UID]
	return pod.Labels[latest.key] != latest.value
}

// findUnjudged also takes out of the pods what would only work with the things that it finds.
func (c *Cluster) findUnjudged() {
	templates := c.templates()
	var ownerless []*model.Pod
	for _, pod := range c.Pods {
		described := kube.DescribePod(pod)
		var template *corev1.PodSpec
		if len(pod.OwnerReferences) > 0 {
			template = templates[pod.OwnerReferences[0].UID]
		}
		if described.Controller != "" && template == nil {
			ownerless = append(ownerless, described)
		}
		isComparable := template != nil && !c.awaitsRollout(pod)
		switch {
		case described.Controller != "" && described.Controller != model.KindJob && template == nil:
			c.Unjudged[described.Owner()] = "its operator does not run in the copy"
		case pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != corev1.DefaultSchedulerName:
			c.Unjudged[described.Owner()] = "it has the scheduler " + pod.Spec.SchedulerName
		case !isComparable || described.Pinned() || isPlacedAlike(&pod.Spec, template):
		case pod.Spec.RuntimeClassName != nil:
			c.Unjudged[described.Owner()] = "its RuntimeClass changes where its pods may run"
		case len(c.MutatingWebhooks) > 0:
			c.Unjudged[described.Owner()] = "a webhook seems to change where its pods may run"
		}
		if isComparable && len(c.MutatingWebhooks) > 0 {
			c.compareRequests(described.Owner(), &pod.Spec, template)
		}
		pod.Spec.SchedulerName, pod.Spec.RuntimeClassName = "", nil
	}
	for _, template := range templates {
		template.SchedulerName, template.RuntimeClassName = "", nil
	}
	for _, deployment := range c.Deployments {
		deployment.Spec.Template.Spec.SchedulerName, deployment.Spec.Template.Spec.RuntimeClassName = "", nil
	}
	c.fixBudgetsOver(ownerless)
}

// compareRequests finds what a sidecar injector or a VerticalPodAutoscaler has changed. A successor in the copy has only its template.
func (c *Cluster) compareRequests(owner model.Owner, pod, template *corev1.PodSpec) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		switch has, written := requested(pod, name), requested(template, name); {
		case has < written:
			c.Unjudged[owner] = cmp.Or(c.Unjudged[owner], "a webhook seems to lower its requests")
		case has > written && !slices.Contains(c.Enlarged, owner):
			c.Enlarged = append(c.Enlarged, owner)
		}
	}
}

// requested is in thousandths. A limit stands in for a missing request, as it does when a pod is created.
func requested(spec *corev1.PodSpec, name corev1.ResourceName) (total int64) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		amount, isSet := container.Resources.Requests[name]
		if !isSet {
			amount = container.Resources.Limits[name]
		}
		total += amount.MilliValue()
	}
	return total
}

func isPlacedAlike(pod, template *corev1.PodSpec) bool {
	// Admission gives every pod the tolerations for a node that is down.
	own := func(spec *corev1.PodSpec) []corev1.Toleration {
		return model.Where(spec.Tolerations, func(t corev1.Toleration) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	}
	nodeAffinity := func(spec *corev1.PodSpec) *corev1.NodeAffinity {
		return ptr.Deref(spec.Affinity, corev1.Affinity{}).NodeAffinity
	}
	same := equality.Semantic.DeepEqual
	return same(own(pod), own(template)) && same(pod.NodeSelector, template.NodeSelector) && same(nodeAffinity(pod), nodeAffinity(template))
}

// fixBudgetsOver gives a budget the number that the cluster has worked out, if the copy lacks the owner whose size that takes.
func (c *Cluster) fixBudgetsOver(pods []*model.Pod) {
	for _, budget := range c.Budgets {
		if budget.Status.ExpectedPods > 0 && slices.ContainsFunc(pods, kube.DescribePDB(budget).Covers) {
			budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = new(intstr.FromInt32(budget.Status.DesiredHealthy)), nil
		}
	}
}

// Replicas has the size of each Deployment, StatefulSet and other ReplicaSet.
func (c *Cluster) Replicas() map[model.Owner]int {
	replicas := map[model.Owner]int{}
	add := func(kind model.Kind, meta metav1.ObjectMeta, size *int32) {
		replicas[model.Owner{Kind: kind, Ref: model.Ref{Namespace: meta.Namespace, Name: meta.Name}}] = int(ptr.Deref(size, 1))
	}
	for _, deployment := range c.Deployments {
		add(model.KindDeployment, deployment.ObjectMeta, deployment.Spec.Replicas)
	}
	for _, set := range c.ReplicaSets {
		add(model.KindReplicaSet, set.ObjectMeta, set.Spec.Replicas)
	}
	for _, set := range c.StatefulSets {
		add(model.KindStatefulSet, set.ObjectMeta, set.Spec.Replicas)
	}
	return replicas
}
