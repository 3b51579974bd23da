package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// hazard is a harm that a change is known to do, or a loss of security.
type hazard struct {
	// field is what an approval must name. It is the action, if the harm lies in that.
	field, reason, fix string
}

func describe(hazards []hazard) (reason, fix string) {
	var reasons, fixes []string
	for _, h := range hazards {
		reasons, fixes = append(reasons, h.reason), append(fixes, h.fix)
	}
	return strings.Join(slices.Compact(reasons), "; "), strings.TrimSpace(strings.Join(slices.Compact(fixes), " "))
}

var (
	etcdVolumes   = []string{"EBSVolume", "aws_ebs_volume"}
	loadBalancers = []string{"NetworkLoadBalancer", "ClassicLoadBalancer", "aws_lb", "aws_elb"}
	networks      = []string{"VPC", "Subnet", "aws_vpc", "aws_subnet"}
)

func (r Resource) hazards() []hazard {
	hazards := r.ofAction()
	if r.Action == "delete" {
		return hazards
	}
	for _, path := range slices.Sorted(maps.Keys(r.Fields)) {
		if h := cmp.Or(r.harmOf(path), r.lossOfSecurity(path)); h.reason != "" {
			hazards = append(hazards, h)
		}
	}
	return append(hazards, r.unencrypted()...)
}

func (r Resource) ofAction() []hazard {
	one := func(reason, fix string) []hazard { return []hazard{{r.Action, reason, fix}} }
	switch isNew := r.Action == "create" || r.Action == "replace"; {
	case r.Action == "update":
		if r.is("aws_lb_target_group") && r.lacksMatcher() {
			return []hazard{{"health_check.matcher", "AWS refuses an HTTP health check with no matcher, so the apply would fail halfway", r.matcherOverride()}}
		}
	case r.is(etcdVolumes...) && isNew:
		return one("an etcd member would get a new, empty volume", "If that member has a volume, follow the fix of the check etcd-volumes.")
	case r.is(etcdVolumes...):
		return one("an etcd member would lose its volume", "")
	case r.is(loadBalancers...) && isNew:
		return one("a new load balancer has a new address, which clients and nodes do not know",
			"Make that change separately from the upgrade. kops replaces a load balancer from before 1.29 in order to give it a security group.")
	case r.is(loadBalancers...):
		return one("its clients would lose their address", "")
	case r.is(networks...) && isNew:
		return one("the cluster would get another network", "Check that the spec, and any terraform state, are this cluster's.")
	case r.is(scalingGroups...) && r.Action != "create":
		return one("its instances would be terminated with no drain", "Drain its nodes first.")
	case r.is("aws_iam_role_policy_attachment") && isNew:
		return one("a role would get another policy", "")
	}
	return nil
}

// harmOf is for the fields of an Auto Scaling group that is there already.
func (r Resource) harmOf(path string) hazard {
	const undrained = "AWS may terminate instances with no drain"
	switch field := r.Fields[path]; {
	case !r.is(scalingGroups...), r.Action != "update", !field.Changes():
	// kops's TargetGroups are not among these, since kops detaches those only with --prune.
	case path == "loadBalancers", path == "target_group_arns":
		if lost := field.Lost(); len(lost) > 0 && !field.Opaque {
			return hazard{path, "it would detach " + model.Brief(lost), "To keep what was attached by hand, add it to spec.externalLoadBalancers of that instance group."}
		}
	// Someone may have raised it by hand.
	case path == "maxSize" && !field.grows():
		return hazard{path, undrained, ""}
	case path == "maxInstanceLifetime" && number(field.After) > 0 && !field.grows():
		return hazard{path, undrained, ""}
	case path == "maxInstanceLifetime" && number(field.Before) == 0:
		return hazard{path, undrained, ""}
	case path == "desired_capacity", path == "suspendProcesses":
		return hazard{path, undrained, ""}
	}
	return hazard{}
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
