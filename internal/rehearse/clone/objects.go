package clone

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
)

const revision = "deployment.kubernetes.io/revision"

func namespace(original *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metadata(original)}
}

func priorityClass(original *schedulingv1.PriorityClass) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{
		ObjectMeta: metadata(original), Value: original.Value, GlobalDefault: original.GlobalDefault, PreemptionPolicy: original.PreemptionPolicy,
	}
}

func node(original *corev1.Node) *corev1.Node {
	spec, status := original.Spec, original.Status
	kept := &corev1.Node{
		ObjectMeta: metadata(original),
		Spec:       corev1.NodeSpec{ProviderID: spec.ProviderID, PodCIDR: spec.PodCIDR, PodCIDRs: spec.PodCIDRs, Taints: spec.Taints, Unschedulable: spec.Unschedulable},
		Status: corev1.NodeStatus{
			Capacity: status.Capacity, Allocatable: status.Allocatable,
			NodeInfo: corev1.NodeSystemInfo{KubeletVersion: status.NodeInfo.KubeletVersion, Architecture: status.NodeInfo.Architecture},
		},
	}
	for _, c := range status.Conditions {
		kept.Status.Conditions = append(kept.Status.Conditions, corev1.NodeCondition{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime})
	}
	return kept
}

func claim(original *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	spec := original.Spec
	return &corev1.PersistentVolumeClaim{ObjectMeta: metadata(original), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: spec.AccessModes, Resources: spec.Resources, VolumeName: spec.VolumeName, StorageClassName: spec.StorageClassName, VolumeMode: spec.VolumeMode,
	}}
}

// volume keeps where a volume can be used, and nothing of where its data is: a driver's attributes can hold a password.
func volume(original *corev1.PersistentVolume) *corev1.PersistentVolume {
	spec := original.Spec
	kept := &corev1.PersistentVolume{ObjectMeta: metadata(original), Spec: corev1.PersistentVolumeSpec{
		Capacity: spec.Capacity, AccessModes: spec.AccessModes, NodeAffinity: spec.NodeAffinity, StorageClassName: spec.StorageClassName, VolumeMode: spec.VolumeMode,
	}}
	if spec.ClaimRef != nil {
		kept.Spec.ClaimRef = &corev1.ObjectReference{Namespace: spec.ClaimRef.Namespace, Name: spec.ClaimRef.Name}
	}
	if spec.AWSElasticBlockStore != nil {
		kept.Spec.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: spec.AWSElasticBlockStore.VolumeID}
	} else {
		kept.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "rehearsal.invalid", VolumeHandle: original.Name}
	}
	return kept
}

// revised keeps two revisions apart that differ only in what is not copied. Otherwise the Deployment would roll out again.
func revised(owner metav1.Object, original *corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	kept := template(original)
	metav1.SetMetaDataAnnotation(&kept.ObjectMeta, revision, owner.GetAnnotations()[revision])
	return kept
}

func deployment(original *appsv1.Deployment) *appsv1.Deployment {
	spec := original.Spec
	return &appsv1.Deployment{ObjectMeta: metadata(original), Spec: appsv1.DeploymentSpec{
		Replicas: spec.Replicas, Selector: spec.Selector, Strategy: spec.Strategy, Paused: spec.Paused, Template: revised(original, &spec.Template),
	}}
}

func replicaSet(original *appsv1.ReplicaSet) *appsv1.ReplicaSet {
	spec := original.Spec
	return &appsv1.ReplicaSet{ObjectMeta: metadata(original), Spec: appsv1.ReplicaSetSpec{
		Replicas: spec.Replicas, Selector: spec.Selector, Template: revised(original, &spec.Template),
	}}
}

// statefulSet and daemonSet update on delete, since their controllers would take the copied template for a new one.
func statefulSet(original *appsv1.StatefulSet) *appsv1.StatefulSet {
	spec := original.Spec
	kept := &appsv1.StatefulSet{ObjectMeta: metadata(original), Spec: appsv1.StatefulSetSpec{
		Replicas: spec.Replicas, Selector: spec.Selector, Template: template(&spec.Template), ServiceName: spec.ServiceName, Ordinals: spec.Ordinals,
		PodManagementPolicy: spec.PodManagementPolicy, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}}
	for i := range spec.VolumeClaimTemplates {
		kept.Spec.VolumeClaimTemplates = append(kept.Spec.VolumeClaimTemplates, *claim(&spec.VolumeClaimTemplates[i]))
	}
	return kept
}

func daemonSet(original *appsv1.DaemonSet) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metadata(original), Spec: appsv1.DaemonSetSpec{
		Selector: original.Spec.Selector, Template: template(&original.Spec.Template),
		UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
	}}
}

func (c *Cluster) addBudget(original *policyv1.PodDisruptionBudget) {
	if described := kube.DescribePDB(original); described.Observed && eviction.WhyNever(described, described.Expected) != "" {
		c.rigid = append(c.rigid, described)
	}
	status := policyv1.PodDisruptionBudgetStatus{DesiredHealthy: original.Status.DesiredHealthy, ExpectedPods: original.Status.ExpectedPods}
	c.Budgets = append(c.Budgets, &policyv1.PodDisruptionBudget{ObjectMeta: metadata(original), Spec: original.Spec, Status: status})
}

// dropOperatorBudgets leaves out those that an operator would act on, since none runs in the copy.
func (c *Cluster) dropOperatorBudgets() {
	for _, budget := range c.rigid {
		isLeftToOperator := func(object *corev1.Pod) bool {
			if object.Namespace != budget.Namespace {
				return false
			}
			pod := kube.DescribePod(object)
			return budget.Covers(pod) && eviction.IsOperators(budget, pod)
		}
		if budget.Managed || slices.ContainsFunc(c.Pods, isLeftToOperator) {
			c.OperatorBudgets = append(c.OperatorBudgets, budget.String())
			c.Budgets = slices.DeleteFunc(c.Budgets, func(kept *policyv1.PodDisruptionBudget) bool {
				return kept.Namespace == budget.Namespace && kept.Name == budget.Name
			})
		}
	}
}
