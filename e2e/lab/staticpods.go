package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/flagbuilder"
	"sigs.k8s.io/yaml"
)

var errNotPublished = errors.New("not in the state store yet")

// staticPods returns a machine's manifests, with what its nodeupconfig and the state store say of them.
func staticPods(config *nodeupConfig, s *snapshot) (pods []*corev1.Pod, err error) {
	server, plane := &config.APIServerConfig.KubeAPIServer, &config.ControlPlaneConfig
	const clusterCritical, nodeCritical = "system-cluster-critical", "system-node-critical"
	for _, c := range []struct {
		name, priorityClass, image string
		// settings is any of kops's types whose fields are tagged as flags.
		settings any
	}{
		{"kube-apiserver", clusterCritical, server.Image, server},
		{"kube-controller-manager", clusterCritical, plane.KubeControllerManager.Image, &plane.KubeControllerManager},
		{"kube-scheduler", clusterCritical, plane.KubeScheduler.Image, &plane.KubeScheduler},
		{"kube-proxy", nodeCritical, config.KubeProxy.Image, &config.KubeProxy},
	} {
		if c.image == "" {
			continue
		}
		flags, err := flagbuilder.BuildFlagsList(c.settings)
		if err != nil {
			return nil, err
		}
		pods = append(pods, &corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Name: c.name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": c.name}},
			Spec:       corev1.PodSpec{HostNetwork: true, PriorityClassName: c.priorityClass, Containers: []corev1.Container{{Name: c.name, Image: c.image, Args: flags}}},
		})
	}
	for _, manifest := range config.StaticManifests {
		if manifest.Key != "kube-apiserver-healthcheck" {
			continue
		}
		sidecar, err := readManifest(s, manifest.Path)
		if err != nil {
			return nil, err
		}
		spec := &pods[0].Spec
		spec.Containers, spec.Volumes = append(spec.Containers, sidecar.Spec.Containers...), sidecar.Spec.Volumes
	}
	for _, location := range append(config.EtcdManifests, config.ChannelsManifest) {
		if location == "" {
			continue // before kops 1.36 the addon applier is not a pod
		}
		pod, err := readManifest(s, location)
		if err != nil {
			return nil, err
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

func readManifest(s *snapshot, location string) (*corev1.Pod, error) {
	content := s.object(location)
	if content == nil {
		return nil, fmt.Errorf("%s: %w", location, errNotPublished)
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(content, &pod); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return &pod, nil
}

// mirrorPod is what a simulated kubelet publishes. It keeps of each container only what needs no volume or feature gate.
func mirrorPod(node *corev1.Node, manifest *corev1.Pod) *corev1.Pod {
	var containers []corev1.Container
	for _, c := range manifest.Spec.Containers {
		containers = append(containers, corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command, Args: c.Args})
	}
	hash := fmt.Sprintf("%.16x", sha256.Sum256([]byte(manifest.Name+node.Name)))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:      manifest.Name + "-" + node.Name,
			Namespace: metav1.NamespaceSystem,
			Labels:    map[string]string{"k8s-app": manifest.Name},
			Annotations: map[string]string{
				corev1.MirrorPodAnnotationKey: hash,
				"kubernetes.io/config.hash":   hash,
				"kubernetes.io/config.source": "file",
			},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node.Name, HostNetwork: true, PriorityClassName: manifest.Spec.PriorityClassName, Containers: containers},
	}
}
