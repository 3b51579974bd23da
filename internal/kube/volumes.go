package kube

import (
	"cmp"
	"path"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var volumes = resource[*corev1.PersistentVolumeList, *corev1.PersistentVolume, model.Volume]{
	name: "persistent volumes", describe: DescribeVolume,
	client: func(api *connection) listWatcher[*corev1.PersistentVolumeList] {
		return api.CoreV1().PersistentVolumes()
	},
}

// DescribeVolume returns nil for one that no claim is bound to.
func DescribeVolume(volume *corev1.PersistentVolume) *model.Volume {
	spec := volume.Spec
	if spec.ClaimRef == nil {
		return nil
	}
	described := &model.Volume{
		Claim: model.Ref{Namespace: spec.ClaimRef.Namespace, Name: spec.ClaimRef.Name}, Local: spec.Local != nil || spec.HostPath != nil,
	}
	if nodes := nodesOf(volume); nodes != nil {
		described.Affinity = nodeaffinity.NewLazyErrorNodeSelector(nodes)
	}
	return described
}

func nodesOf(volume *corev1.PersistentVolume) *corev1.NodeSelector {
	if affinity := volume.Spec.NodeAffinity; affinity != nil {
		return affinity.Required
	}
	// An old EBS volume has its zone only in a label, which the scheduler obeys too.
	zone := cmp.Or(volume.Labels[corev1.LabelTopologyZone], volume.Labels[corev1.LabelFailureDomainBetaZone])
	if zone == "" {
		return nil
	}
	inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}}}
}

func describeMounts(pod *corev1.Pod, described *model.Pod) {
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			described.Claims = append(described.Claims, volume.PersistentVolumeClaim.ClaimName)
		case volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault:
			described.DiskScratch = true
		case volume.HostPath != nil && holdsData(volume.HostPath) && isWritten(pod, volume.Name):
			described.HostData = true
		}
	}
}

// ofTheSystem matches what a pod mounts in order to reach its node, and not to keep anything.
var ofTheSystem = regexp.MustCompile(`^/$|^/(dev|etc|lib|proc|run|sys|tmp|usr|var/(run|lib/(kubelet|containerd|docker)))(/|$)|/logs?(/|$)|\.(sock|log)$`)

func holdsData(source *corev1.HostPathVolumeSource) bool {
	switch ptr.Deref(source.Type, corev1.HostPathUnset) {
	case corev1.HostPathSocket, corev1.HostPathCharDev:
		return false
	case corev1.HostPathBlockDev:
		return true
	}
	return !ofTheSystem.MatchString(path.Clean(source.Path))
}

func isWritten(pod *corev1.Pod, volume string) bool {
	writes := func(mount corev1.VolumeMount) bool { return mount.Name == volume && !mount.ReadOnly }
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(container corev1.Container) bool {
		return slices.ContainsFunc(container.VolumeMounts, writes)
	})
}
