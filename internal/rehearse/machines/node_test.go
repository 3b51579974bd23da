package machines

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func size(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func TestANewNodeFollowsTheTemplateAndNotTheOldNode(t *testing.T) {
	old := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "old", Labels: map[string]string{
			"by-hand": "yes", "pool": "old", "nvidia.com/gpu.present": "true", "topology.topolvm.io/node": "old",
			corev1.LabelHostname: "old", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "large",
			corev1.LabelTopologyZone: "a", corev1.LabelTopologyRegion: "r", "topology.ebs.csi.aws.com/zone": "a", "topology.k8s.aws/zone-id": "az1",
		}},
		Spec:   corev1.NodeSpec{Taints: []corev1.Taint{{Key: "by-hand"}}},
		Status: corev1.NodeStatus{Allocatable: size("7900m", "31Gi")},
	}
	view := model.NewView([]model.GroupView{{Group: model.Group{Name: "web"}, ScalingGroup: model.ScalingGroup{Instances: []model.Instance{{ID: "i-1", Zone: "a"}}}}},
		[]model.Node{{Name: "old", InstanceID: "i-1"}})
	fleet := NewFleet(view, nil, []*corev1.Node{old}, nil)
	fleet.Publish("web", Template{
		Architecture: "arm64", InstanceType: "small", Sizes: map[string]corev1.ResourceList{"large": size("8", "32Gi"), "small": size("2", "8Gi")},
		Freed: size("-100m", "0"), MaxPods: new(int32(29)), Zones: []string{"b"}, Labels: map[string]string{"pool": "new"},
		Taints: []corev1.Taint{{Key: "dedicated"}, {Key: "node.cilium.io/agent-not-ready"}},
	})

	node := fleet.FutureNodes()[0]

	require.Equal(t, map[string]string{
		"pool": "new", "nvidia.com/gpu.present": "true", corev1.LabelHostname: "new-web-1", corev1.LabelOSStable: "linux",
		corev1.LabelArchStable: "arm64", "beta.kubernetes.io/arch": "arm64", corev1.LabelInstanceTypeStable: "small", "beta.kubernetes.io/instance-type": "small",
		corev1.LabelTopologyZone: "b", corev1.LabelTopologyRegion: "r", "topology.ebs.csi.aws.com/zone": "b",
	}, node.Labels)
	require.Equal(t, []corev1.Taint{{Key: "dedicated"}}, node.Spec.Taints)
	room := node.Status.Allocatable
	require.Equal(t, []string{"1800m", "7Gi", "29"}, []string{room.Cpu().String(), room.Memory().String(), room.Pods().String()})
}

func TestGPUsAndDiskOfANewNode(t *testing.T) {
	sizes := map[string]corev1.ResourceList{"plain": size("4", "16Gi"), "gpu": {model.GPU: resource.MustParse("1")}}
	sliced := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "old", Labels: map[string]string{corev1.LabelInstanceTypeStable: "gpu"}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{model.GPU: resource.MustParse("4")}},
	}
	next := func(instanceType string, originals ...*corev1.Node) corev1.ResourceList {
		return (&Fleet{}).nextNode(&group{template: Template{InstanceType: instanceType, Sizes: sizes}, originals: originals}, "a").Status.Allocatable
	}
	gpus := func(room corev1.ResourceList) int64 { return room.Name(model.GPU, resource.DecimalSI).Value() }

	require.Equal(t, []int64{4, 0, 1}, []int64{gpus(next("gpu", sliced)), gpus(next("plain", sliced)), gpus(next("gpu"))})
	fromZero := next("plain")
	require.Positive(t, fromZero.StorageEphemeral().Value())
}

func TestAReplacementStaysInItsZoneOnlyIfBalanceDemandsIt(t *testing.T) {
	next := func(vacated string, members ...string) string {
		g := &group{template: Template{Zones: []string{"a", "b", "c"}}, vacated: vacated}
		for _, zone := range members {
			g.Instances = append(g.Instances, model.Instance{Zone: zone})
		}
		return g.nextZone()
	}
	require.Equal(t, "a", next("a", "b", "c"))
	require.Equal(t, "c", next("a", "b"))
	require.Equal(t, "b", next("a"))
}
