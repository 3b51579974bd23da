package placement_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
)

const topoLVM = "topology.topolvm.io/node"

var dedicated = corev1.Taint{Key: "dedicated", Value: "db", Effect: corev1.TaintEffectNoSchedule}

func node(name, zone string, taints ...corev1.Taint) *model.Node {
	return &model.Node{Name: name, Taints: taints, Labels: labels.Set{corev1.LabelHostname: name, topoLVM: name, corev1.LabelTopologyZone: zone, "pool": "db"}}
}

func volumeAt(key, value string) *model.Volume {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}
	return &model.Volume{Affinity: nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}})}
}

func selecting(wanted labels.Set, tolerations ...corev1.Toleration) *model.Pod {
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: wanted}})
	return &model.Pod{Claims: []string{"data"}, Placement: &model.Placement{Affinity: affinity, Tolerations: tolerations}}
}

func TestAccepts(t *testing.T) {
	inA := model.Volumes{{Name: "data"}: volumeAt(corev1.LabelTopologyZone, "a")}
	for name, c := range map[string]struct {
		node    *model.Node
		pod     *model.Pod
		accepts bool
	}{
		"a pod that asks nothing":        {node("n", "b"), &model.Pod{}, true},
		"a taint":                        {node("n", "a", dedicated), &model.Pod{}, false},
		"a taint that is tolerated":      {node("n", "a", dedicated), selecting(nil, corev1.Toleration{Key: "dedicated", Value: "db"}), true},
		"its group, and its zone":        {node("n", "a"), selecting(labels.Set{"pool": "db"}), true},
		"its group, in another zone":     {node("n", "b"), selecting(labels.Set{"pool": "db"}), false},
		"its zone, but in another group": {node("n", "a"), selecting(labels.Set{"pool": "web"}), false},
	} {
		require.Equal(t, c.accepts, placement.Accepts(c.node, c.pod, inA), name)
	}
}

func TestIsOnDiskOf(t *testing.T) {
	for name, c := range map[string]struct {
		volume *model.Volume
		ends   bool
	}{
		"local":                      {&model.Volume{Local: true}, true},
		"tied to the hostname":       {volumeAt(corev1.LabelHostname, "n"), true},
		"tied by its driver's label": {volumeAt(topoLVM, "n"), true},
		"of another node":            {volumeAt(topoLVM, "other"), false},
		"zonal":                      {volumeAt(corev1.LabelTopologyZone, "a"), false},
		"a network file system":      {&model.Volume{}, false},
	} {
		require.Equal(t, c.ends, placement.IsOnDiskOf(node("n", "a"), c.volume), name)
	}
}

func TestAFutureNodeHasWhatIsRendered(t *testing.T) {
	old := labels.Set{"kops.k8s.io/instancegroup": "db", "by-hand": "yes", corev1.LabelTopologyZone: "a", corev1.LabelArchStable: "amd64"}
	starting := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
	machine := placement.Machine{Architecture: "arm64"}
	machine.Labels, machine.Taints = map[string]string{"pool": "db"}, []corev1.Taint{starting, dedicated}

	next := machine.Replacing(old)

	require.Equal(t, labels.Set{
		"pool": "db", corev1.LabelTopologyZone: "a", corev1.LabelOSStable: "linux", corev1.LabelHostname: next.Name,
		corev1.LabelArchStable: "arm64", "beta.kubernetes.io/arch": "arm64",
	}, next.Labels)
	require.Equal(t, []corev1.Taint{dedicated}, next.Taints)
}
