package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/kops/pkg/flagbuilder"
	"sigs.k8s.io/yaml"
)

var errNotPublished = errors.New("not in the state store yet")

// newNode is the Node as the kubelet, kops-controller and the cloud controller
// leave it between them.
func newNode(m *machine, config *nodeupConfig, kubelet *version.Version) *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname:           m.ID,
		corev1.LabelOSStable:           "linux",
		corev1.LabelArchStable:         m.Architecture,
		corev1.LabelInstanceTypeStable: m.Type,
		corev1.LabelTopologyRegion:     Region,
		corev1.LabelTopologyZone:       m.Zone,
	}
	maps.Copy(labels, config.KubeletConfig.NodeLabels)
	var taints []corev1.Taint
	for _, taint := range config.KubeletConfig.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    quantity.MustParse("4"),
		corev1.ResourceMemory: quantity.MustParse("16Gi"),
		corev1.ResourcePods:   quantity.MustParse("110"),
	}
	now := metav1.Now()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.ID, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///" + m.Zone + "/" + m.ID, Taints: taints},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: m.Address},
				{Type: corev1.NodeHostName, Address: m.ID + ".ec2.internal"},
			},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion:  "v" + kubelet.String(),
				OperatingSystem: "linux",
				Architecture:    m.Architecture,
				OSImage:         "Ubuntu 24.04 LTS",
			},
		},
	}
}

// staticPods returns the mirror pods that the machine's kubelet would publish.
func staticPods(m *machine, config *nodeupConfig, s *snapshot) ([]*corev1.Pod, error) {
	var pods []*corev1.Pod
	add := func(name, priorityClass string, containers ...corev1.Container) {
		if containers[0].Image != "" {
			pods = append(pods, mirrorPod(m.ID, name, priorityClass, containers))
		}
	}
	const clusterCritical, nodeCritical = "system-cluster-critical", "system-node-critical"

	flags, err := flagbuilder.BuildFlagsList(&config.APIServerConfig.KubeAPIServer)
	if err != nil {
		return nil, err
	}
	apiServer := []corev1.Container{{Name: "kube-apiserver", Image: config.APIServerConfig.KubeAPIServer.Image, Args: flags}}
	for _, manifest := range config.StaticManifests {
		if manifest.Key == "kube-apiserver-healthcheck" {
			sidecar, err := readManifest(s, manifest.Path)
			if err != nil {
				return nil, err
			}
			apiServer = append(apiServer, sidecar.Spec.Containers...)
		}
	}
	add("kube-apiserver", clusterCritical, apiServer...)
	add("kube-controller-manager", clusterCritical,
		corev1.Container{Name: "kube-controller-manager", Image: config.ControlPlaneConfig.KubeControllerManager.Image})
	add("kube-scheduler", clusterCritical,
		corev1.Container{Name: "kube-scheduler", Image: config.ControlPlaneConfig.KubeScheduler.Image})
	add("kube-proxy", nodeCritical, corev1.Container{Name: "kube-proxy", Image: config.KubeProxy.Image})

	for _, location := range append(config.EtcdManifests, config.ChannelsManifest) {
		if location == "" {
			continue // before kops 1.36 the addon applier is not a pod
		}
		pod, err := readManifest(s, location)
		if err != nil {
			return nil, err
		}
		add(pod.Name, pod.Spec.PriorityClassName, pod.Spec.Containers...)
	}
	return pods, nil
}

// readManifest keeps of each container only what needs no volume or feature gate.
func readManifest(s *snapshot, location string) (*corev1.Pod, error) {
	content := s.object(location)
	if content == nil {
		return nil, fmt.Errorf("%s: %w", location, errNotPublished)
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(content, &pod); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	for i, c := range pod.Spec.Containers {
		pod.Spec.Containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command, Args: c.Args}
	}
	return &pod, nil
}

func mirrorPod(node, name, priorityClass string, containers []corev1.Container) *corev1.Pod {
	hash := fmt.Sprintf("%.16x", sha256.Sum256([]byte(name+node)))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:      name + "-" + node,
			Namespace: metav1.NamespaceSystem,
			Labels:    map[string]string{"k8s-app": name},
			Annotations: map[string]string{
				corev1.MirrorPodAnnotationKey: hash,
				"kubernetes.io/config.hash":   hash,
				"kubernetes.io/config.source": "file",
			},
		},
		Spec: corev1.PodSpec{
			NodeName:          node,
			HostNetwork:       true,
			PriorityClassName: priorityClass,
			Containers:        containers,
		},
	}
}
