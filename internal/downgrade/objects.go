package downgrade

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// The objects stay untyped, since a type of ours would drop the very fields that a later Kubernetes has added.

// isOfNoConcern holds for what will never run again, and for what belongs to Kubernetes itself.
func isOfNoConcern(object *unstructured.Unstructured) bool {
	switch object.GetKind() {
	case "Pod":
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		_, isStatic := object.GetAnnotations()[corev1.MirrorPodAnnotationKey]
		return isStatic || phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed)
	case "Job":
		_, isComplete, _ := unstructured.NestedString(object.Object, "status", "completionTime")
		return isComplete
	case "ReplicaSet":
		replicas, _, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
		return replicas == 0 && metav1.GetControllerOf(object) != nil
	// The older server takes this range from its flags.
	case "ServiceCIDR":
		return object.GetName() == "kubernetes"
	}
	return false
}

// siblings lets one pod stand for all that were made from the same template.
type siblings map[string]bool

func (s siblings) hasOneOf(object *unstructured.Unstructured) bool {
	owner := metav1.GetControllerOf(object)
	if object.GetKind() != "Pod" || owner == nil || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "DaemonSet", "Job"}, owner.Kind) {
		return false
	}
	template := string(owner.UID) + object.GetLabels()[appsv1.ControllerRevisionHashLabelKey]
	defer func() { s[template] = true }()
	return s[template]
}

// asNew leaves out what a server has filled in, and no server would accept in a new object.
func asNew(stored *unstructured.Unstructured) *unstructured.Unstructured {
	object := stored.DeepCopy()
	delete(object.Object, "status")
	delete(object.Object, "metadata")
	object.SetNamespace(stored.GetNamespace())
	object.SetName(stored.GetName())
	object.SetLabels(stored.GetLabels())
	object.SetAnnotations(stored.GetAnnotations())
	spec, _ := object.Object["spec"].(map[string]any)
	switch object.GetKind() {
	case "Job":
		spec["manualSelector"] = true
	case "Service":
		if spec["clusterIP"] != corev1.ClusterIPNone {
			delete(spec, "clusterIP")
			delete(spec, "clusterIPs")
		}
	case "Pod":
		delete(spec, "ephemeralContainers")
		unmergeLabelKeys(spec["affinity"])
	}
	return object
}

// unmergeLabelKeys takes from each term of an affinity the expressions that were made from its matchLabelKeys, and would be made again.
func unmergeLabelKeys(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			unmergeLabelKeys(item)
		}
	case map[string]any:
		matching, _ := value["matchLabelKeys"].([]any)
		mismatching, _ := value["mismatchLabelKeys"].([]any)
		selector, _ := value["labelSelector"].(map[string]any)
		if expressions, exist := selector["matchExpressions"].([]any); exist {
			selector["matchExpressions"] = slices.DeleteFunc(expressions, func(expression any) bool {
				return slices.Contains(slices.Concat(matching, mismatching), expression.(map[string]any)["key"])
			})
		}
		for _, child := range value {
			unmergeLabelKeys(child)
		}
	}
}
