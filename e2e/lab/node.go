package lab

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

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
