package machines

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
)

// Template is what a group launches.
type Template struct {
	Version model.Version
	// Architecture is empty if the image is not known, and InstanceType if the group mixes several.
	Image, Architecture, InstanceType string
	// Sizes has the processors, memory and GPUs of instance types.
	Sizes map[string]corev1.ResourceList
	// Freed is how much less the kubelet reserves than it does today.
	Freed   corev1.ResourceList
	MaxPods *int32
	Zones   []string
	Labels  map[string]string
	Taints  []corev1.Taint
	// Autoscaled is set if cluster-autoscaler may add to the group.
	Autoscaled bool
}

var ofZone = regexp.MustCompile(`^(topology|failure-domain)\..*/(region|zone|zone-id)$`)

func zoneLabelsOf(nodes []*corev1.Node) map[string]map[string]string {
	zones := map[string]map[string]string{}
	for _, node := range nodes {
		zone := node.Labels[corev1.LabelTopologyZone]
		if zones[zone] == nil {
			zones[zone] = map[string]string{}
		}
		for key, value := range node.Labels {
			if ofZone.MatchString(key) {
				zones[zone][key] = value
			}
		}
	}
	return zones
}

// labelsOfZone makes up those of a zone that has no node yet from the other zones'.
func (f *Fleet) labelsOfZone(zone string) map[string]string {
	labels := map[string]string{corev1.LabelTopologyZone: zone}
	for other, known := range f.zoneLabels {
		for key, value := range known {
			if value == other {
				labels[key] = zone
			} else if other == zone || strings.HasSuffix(key, "/region") {
				labels[key] = value
			}
		}
	}
	return labels
}

// nextNode takes from an old node only its hardware, and the labels that are sure to be set again.
func (f *Fleet) nextNode(g *group, zone string) *corev1.Node {
	template, name := g.template, fmt.Sprintf("new-%s-%d", strings.ToLower(strings.ReplaceAll(g.Name, "_", "-")), f.launched+1)
	// It is a label's value too.
	name = strings.TrimLeft(name[max(0, len(name)-63):], "-.")
	// These are the kubelet's and kops's defaults, for a group that has no node today.
	like := &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("110"), corev1.ResourceEphemeralStorage: resource.MustParse("128Gi"),
	}}}
	if len(g.originals) > 0 {
		like = g.originals[f.launched%len(g.originals)]
	}
	machine := placement.Machine{
		Registration: model.Registration{Labels: template.Labels, Taints: template.Taints},
		Architecture: template.Architecture, InstanceType: template.InstanceType,
	}
	labels := machine.Replacing(like.Labels).Labels
	maps.DeleteFunc(labels, func(key, _ string) bool { return ofZone.MatchString(key) })
	maps.Copy(labels, f.labelsOfZone(zone))
	labels[corev1.LabelHostname] = name
	allocatable := template.allocatable(like)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: corev1.NodeSpec{
			ProviderID: "aws:///" + zone + "/" + name,
			Taints:     model.Where(template.Taints, func(taint corev1.Taint) bool { return !model.IsStartupTaint(taint.Key) }),
		},
		Status: corev1.NodeStatus{
			Capacity: allocatable, Allocatable: allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v" + template.Version.String(), Architecture: labels[corev1.LabelArchStable]},
		},
	}
}

func (t Template) allocatable(like *corev1.Node) corev1.ResourceList {
	allocatable := like.Status.Allocatable.DeepCopy()
	was, is := t.Sizes[like.Labels[corev1.LabelInstanceTypeStable]], t.Sizes[t.InstanceType]
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		amount := allocatable[name]
		if is != nil && (was != nil || like.Name == "") {
			amount.Add(is[name])
			amount.Sub(was[name])
		}
		amount.Add(t.Freed[name])
		if amount.Sign() < 0 {
			amount.Set(0)
		}
		allocatable[name] = amount
	}
	// With as many GPUs as before, the old node knows best, since a device plugin may share each among several pods.
	if gpus := is[model.GPU]; is != nil && !gpus.Equal(was[model.GPU]) {
		allocatable[model.GPU] = gpus
	}
	if t.MaxPods != nil {
		allocatable[corev1.ResourcePods] = *resource.NewQuantity(int64(*t.MaxPods), resource.DecimalSI)
	}
	return allocatable
}

var versioned = []string{model.KubeAPIServer, model.KubeControllerManager, model.KubeScheduler}

func (g *group) staticPodsOn(node string) (pods []*corev1.Pod) {
	for _, original := range g.staticPods {
		pod := original.DeepCopy()
		pod.Name, pod.UID, pod.Spec.NodeName = strings.TrimSuffix(pod.Name, pod.Spec.NodeName)+node, "", node
		for i, container := range pod.Spec.Containers {
			if slices.Contains(versioned, container.Name) {
				pod.Spec.Containers[i].Image = model.ParseImage(container.Image).Repository + ":v" + g.template.Version.String()
			}
		}
		pods = append(pods, pod)
	}
	return pods
}
