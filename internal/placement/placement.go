// Package placement is the one judge of where a pod can run. It goes by selectors, taints, node affinity and volumes,
// and leaves room and the pod's neighbours to the scheduler.
package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Check is the ID of the plan's check, whose waiver holds for the engine and the rehearsal too.
const Check = "pod-placement"

// asksNothing stands for a pod that has no selector, affinity or toleration.
var asksNothing model.Placement

// Accepts reports whether the pod could run on the node, once that is ready and has room.
func Accepts(node *model.Node, pod *model.Pod, volumes model.Volumes) bool {
	isOutOfReach := func(volume *model.Volume) bool { return !reaches(node, volume) }
	if slices.ContainsFunc(volumes.Of(pod), isOutOfReach) {
		return false
	}
	return cmp.Or(pod.Placement, &asksNothing).Fits(node)
}

func reaches(node *model.Node, volume *model.Volume) bool {
	if volume.Affinity == nil {
		return true
	}
	// An affinity that cannot be parsed matches nothing.
	matches, _ := volume.Affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}})
	return matches
}

// IsTiedTo reports whether the pod asks for this very node, so that not even its twin would do.
func IsTiedTo(node *model.Node, pod *model.Pod, volumes model.Volumes) bool {
	if pod.Placement == nil && len(pod.Claims) == 0 {
		return false
	}
	return Accepts(node, pod, volumes) && !Accepts(twinOf(node), pod, volumes)
}

// IsOnDiskOf reports whether the volume ends with the node. A CSI driver shows that only by naming the node in the
// volume's affinity, under a label of its own choice.
func IsOnDiskOf(node *model.Node, volume *model.Volume) bool {
	if volume.Local {
		return true
	}
	if volume.Affinity == nil {
		return false
	}
	return reaches(node, volume) && !reaches(twinOf(node), volume)
}

// twinOf is the same node under another name.
func twinOf(node *model.Node) *model.Node {
	twin := &model.Node{Name: futureName, Labels: labels.Set{}, Taints: node.Taints}
	names := []string{node.Name, node.InstanceID, node.Labels[corev1.LabelHostname]}
	for key, value := range node.Labels {
		if value != "" && slices.Contains(names, value) {
			value = futureName
		}
		twin.Labels[key] = value
	}
	return twin
}

// IsZonal reports whether the pod has a volume that not every node can mount.
func IsZonal(pod *model.Pod, volumes model.Volumes) bool {
	return slices.ContainsFunc(volumes.Of(pod), func(volume *model.Volume) bool { return volume.Affinity != nil })
}

// Fix says how to give a pod a place.
func Fix(pod *model.Pod, volumes model.Volumes) string {
	if IsZonal(pod, volumes) {
		return "The volume of the claim " + model.Brief(pod.Claims) + " is tied to a zone or a node. Give each zone that has volumes an instance group of its own."
	}
	return "Give a group the labels and taints that it needs, in spec.nodeLabels and spec.taints, or change its nodeSelector, affinity or tolerations."
}
