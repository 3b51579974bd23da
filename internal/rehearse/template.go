package rehearse

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// template is what a group launches under a configuration.
func (r *rehearsal) template(group model.GroupView, version model.Version, config inspect.Config) machines.Template {
	boot, spec := config.Groups[group.Name], r.Spec.Groups[group.Name]
	template := machines.Template{
		Version: version, Image: cmp.Or(boot.MachineImage, group.Template.Image), Sizes: r.Sizes, Labels: boot.Labels, Taints: boot.Taints,
		Freed: corev1.ResourceList{}, Autoscaled: r.hasAutoscaler(model.ClusterAutoscaler) && ptr.Deref(spec.Autoscale, true),
	}
	template.Architecture = r.Architectures[template.Image]
	if spec.MixedInstancesPolicy == nil || len(group.Instances) == 0 {
		template.InstanceType = cmp.Or(boot.InstanceType, group.Template.InstanceType)
	} else if listed := spec.MixedInstancesPolicy.Instances; len(listed) > 0 && r.hasOtherTypes(group, listed) {
		template.InstanceType = slices.MinFunc(listed, func(a, b string) int {
			first, second := r.Sizes[a], r.Sizes[b]
			return cmp.Or(first.Memory().Cmp(*second.Memory()), first.Cpu().Cmp(*second.Cpu()))
		})
	}
	for _, subnet := range r.Spec.Cluster.Subnets {
		if slices.Contains(spec.Subnets, subnet.Name) && !slices.Contains(template.Zones, subnet.Zone) {
			template.Zones = append(template.Zones, subnet.Zone)
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		freed := reserved(r.Published.Groups[group.Name], name)
		freed.Sub(reserved(boot, name))
		template.Freed[name] = freed
	}
	if maxPods, err := strconv.ParseInt(boot.Settings["kubelet.maxPods"].String(), 10, 32); err == nil {
		template.MaxPods = new(int32(maxPods))
	}
	return template
}

// hasOtherTypes reports whether a group has a node of an instance type that it will not launch again.
func (r *rehearsal) hasOtherTypes(group model.GroupView, listed []string) bool {
	return slices.ContainsFunc(group.Instances, func(instance model.Instance) bool {
		node, _ := r.View.NodeOf(instance)
		instanceType := node.Labels[corev1.LabelInstanceTypeStable]
		return instanceType != "" && !slices.Contains(listed, instanceType)
	})
}

// reserved is what the kubelet keeps from pods.
func reserved(boot inspect.GroupConfig, name corev1.ResourceName) (total resource.Quantity) {
	for _, field := range []string{"kubelet.kubeReserved.", "kubelet.systemReserved."} {
		if amount, err := resource.ParseQuantity(boot.Settings[field+string(name)].String()); err == nil {
			total.Add(amount)
		}
	}
	return total
}

func (r *rehearsal) hasAutoscaler(kind model.AutoscalerKind) bool {
	return slices.ContainsFunc(r.Autoscalers, func(a model.Autoscaler) bool { return a.Kind == kind && a.Replicas > 0 })
}
