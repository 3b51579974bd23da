package placement

import (
	"cmp"
	"maps"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const futureName = "new-node"

// setAgain matches the labels that the kubelet, AWS's controllers and well-known agents give every new node.
var setAgain = regexp.MustCompile(`^((beta\.)?kubernetes\.io/(os|arch|instance-type)|node\.kubernetes\.io/instance-type|` +
	`node-role\.kubernetes\.io/spot-worker|k8s\.io/cloud-provider-aws|(topology|failure-domain)\..*/(region|zone|zone-id)|` +
	`(feature\.node\.kubernetes\.io|nvidia\.com|(vpc|k8s)\.amazonaws\.com)/.*)$`)

// Machine is what a group launches, as kops renders it.
type Machine struct {
	model.Registration
	// Architecture and InstanceType are empty if they are not known, and then stay as they are.
	Architecture, InstanceType string
}

// Replacing returns the node that would take the place of one with these labels, in the same zone. kops gives it no label
// that its nodeupconfig lacks, not even the name of its group.
func (m Machine) Replacing(old labels.Set) *model.Node {
	next := labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: futureName}
	for key, value := range old {
		if setAgain.MatchString(key) {
			next[key] = value
		}
	}
	maps.Copy(next, m.Labels)
	if architecture := cmp.Or(m.Architecture, next[corev1.LabelArchStable]); architecture != "" {
		next[corev1.LabelArchStable], next["beta.kubernetes.io/arch"] = architecture, architecture
	}
	if instanceType := cmp.Or(m.InstanceType, next[corev1.LabelInstanceTypeStable]); instanceType != "" {
		next[corev1.LabelInstanceTypeStable], next[corev1.LabelInstanceType] = instanceType, instanceType
	}
	return &model.Node{Name: futureName, Labels: next, Taints: Lasting(m.Taints)}
}

// Lasting returns the taints that keep pods off a node once it has started.
func Lasting(taints []corev1.Taint) []corev1.Taint {
	return model.Where(taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !model.IsStartupTaint(taint.Key)
	})
}
