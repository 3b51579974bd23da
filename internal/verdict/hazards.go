package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// hazard says what a change would do to the cluster, where that is known, and how to be rid of it.
// It shows no value but the name of a load balancer and the settings of a health check.
func (r Resource) hazard(unusual []string) (reason, fix string) {
	is := func(types ...string) bool { return slices.Contains(types, r.Type) }
	touches := func(roots ...string) bool {
		return slices.ContainsFunc(unusual, func(path string) bool { return isUnder(path, roots...) })
	}
	isNew := r.Action == "create" || r.Action == "replace"
	switch {
	case is("EBSVolume", "aws_ebs_volume") && isNew:
		return "an etcd member would get a new, empty volume", "If that member has a volume, follow the fix of the check etcd-volumes."
	case is("NetworkLoadBalancer", "ClassicLoadBalancer", "aws_lb", "aws_elb") && isNew:
		return "a new load balancer has a new address, which clients and nodes do not know",
			"Make that change separately from the upgrade. kops replaces a load balancer from before 1.29 in order to give it a security group."
	case is("VPC", "Subnet", "aws_vpc", "aws_subnet") && isNew:
		return "the cluster would get another network", "Check that the spec, and any terraform state, are this cluster's."
	case is("aws_lb_target_group") && r.lacksMatcher():
		return "AWS refuses an HTTP health check with no matcher, so the apply would fail halfway", r.matcherOverride()
	case !is("AutoscalingGroup", "aws_autoscaling_group"):
	case len(r.detached()) > 0:
		return "it would detach " + model.Brief(r.detached()),
			"To keep what was attached by hand, add it to spec.externalLoadBalancers of that instance group."
	// Lowering a limit that someone raised by hand makes AWS terminate instances, with no drain.
	case touches("MinSize", "MaxSize", "SuspendProcesses", "min_size", "max_size", "desired_capacity", "suspended_processes"):
		return "it would change the group's size limits or suspended processes", ""
	}
	return "", ""
}

// detached leaves out kops's TargetGroups, since kops detaches those only with --prune.
func (r Resource) detached() (names []string) {
	for _, path := range []string{"LoadBalancers", "load_balancers", "target_group_arns"} {
		if field := r.Fields[path]; !field.Opaque {
			names = append(names, field.Lost()...)
		}
	}
	return names
}

// lacksMatcher holds where terraform's provider would send an empty one, as it does for kops 1.36 and 1.37.
func (r Resource) lacksMatcher() bool {
	protocol := r.Fields["health_check.protocol"]
	return r.Action == "update" && protocol.Changes() && len(r.Fields["health_check.matcher"].After) == 0 &&
		slices.ContainsFunc(protocol.After, func(name string) bool { return strings.HasPrefix(name, "HTTP") })
}

// matcherOverride repeats what kops sets, since an override replaces a nested block whole. JSON fits on one line.
func (r Resource) matcherOverride() string {
	settings := []string{`"matcher":"200-399"`}
	for _, name := range []string{"protocol", "path", "interval", "healthy_threshold", "unhealthy_threshold"} {
		for _, value := range r.Fields["health_check."+name].After {
			settings = append(settings, fmt.Sprintf("%q:%q", name, value))
		}
	}
	return fmt.Sprintf("Save this as matcher_override.tf.json, beside kubernetes.tf: `{\"resource\":{%q:{%q:{\"health_check\":{%s}}}}}`.",
		r.Type, r.Label, strings.Join(settings, ","))
}
