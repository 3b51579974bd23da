package verdict

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// rule is one kind of change that an upgrade, or a newer kops, is known to make.
type rule struct {
	// types and fields have kops's spelling first, and then terraform's.
	types, actions []string
	// names, if set, matches the resources that the rule is about, and except those that it is not.
	names, except *regexp.Regexp
	// ofNewGroup confines it to what is created with a group.
	ofNewGroup bool
	// fields may take any value, and staySet any but none. addOnly may gain values and lose none, and growOnly become higher.
	fields, staySet, addOnly, growOnly []string
}

// notWorkers matches the names of the other groups' resources.
var notWorkers = regexp.MustCompile(`\.(masters|apiservers)\.|^bastions?\.`)

// routine is all that goes out unasked. docs/plan.md has it in words.
//
// Source: what differs in the 60 AWS clusters under kops's tests/integration/update_cluster, between its releases
// 1.32.0, 1.36.2 and 1.37.0, less the edits to those clusters' own specs.
var routine = []rule{
	{
		// The OIDC documents are how AWS trusts the cluster's service accounts.
		types: []string{"ManagedFile", "AddonManifest", "BootstrapChannel", "aws_s3_object"}, except: regexp.MustCompile(`^(discovery|keys)[.-]json$`),
		actions: []string{"create", "update"}, fields: []string{"Contents", "content", "etag", "version_id"},
	},
	{
		types: launchTemplates, actions: []string{"update"},
		fields:  []string{"UserData", "user_data", "image", "rootVolume.device", "latest_version"},
		addOnly: []string{"Tags", "tags", "tags_all", "tag_specifications"},
	},
	// The next three are the monthly job. A canary proves each.
	{
		types: launchTemplates, except: notWorkers, actions: []string{"update"},
		staySet: []string{"machineType"}, growOnly: []string{"rootVolume.size", "volumes.size"},
	},
	{types: scalingGroups, except: notWorkers, actions: []string{"update"}, staySet: []string{"mixedInstancesPolicy.instances"}},
	{
		types:  slices.Concat(launchTemplates, scalingGroups, []string{"AutoscalingLifecycleHook", "aws_autoscaling_lifecycle_hook", "WarmPool"}),
		except: notWorkers, actions: []string{"create"}, ofNewGroup: true,
	},
	{
		types: scalingGroups, actions: []string{"update"},
		fields:  []string{"launch_template.version", "mixed_instances_policy.launch_template.launch_template_specification.version"},
		addOnly: []string{"Tags", "Metrics", "tag", "enabled_metrics"},
	},
	{
		// Additional policies are the user's.
		types: rolePolicies, except: regexp.MustCompile(`^additional\.`),
		actions: []string{"update"}, fields: PolicyFields,
	},
	{
		// kops 1.37 drops a policy that has become empty. The check iam-permissions guards that.
		types: rolePolicies, names: regexp.MustCompile(`^(nodes|bastions)\.`),
		actions: []string{"create", "update", "delete"}, fields: PolicyFields,
	},
	// The fix of that check is an additional policy, which may go again afterwards. Only its document can tell whether it may come.
	{types: rolePolicies, names: workersAdditional, actions: []string{"delete"}},
	{
		types: []string{"TargetGroup", "aws_lb_target_group"}, names: regexp.MustCompile(`^kops-controller-`), actions: []string{"update"},
		fields: []string{"HealthCheckProtocol", "HealthCheckPath", "health_check.protocol", "health_check.path", "health_check.matcher"},
	},
	// Where the key store is not under configBase, kops copies it there in every update.
	{types: []string{"MirrorKeystore", "MirrorSecrets"}, actions: []string{"create"}},
}

func (rule rule) covers(r Resource) bool {
	switch {
	case !r.is(rule.types...), !slices.Contains(rule.actions, r.Action):
		return false
	case rule.ofNewGroup && !r.OfNewGroup:
		return false
	case rule.except != nil && rule.except.MatchString(r.Name):
		return false
	}
	return rule.names == nil || rule.names.MatchString(r.Name)
}

func (rule rule) allows(path string, field Field) bool {
	switch {
	case isUnder(path, rule.fields...):
		return true
	case field.Opaque:
		return false
	case isUnder(path, rule.staySet...):
		return len(field.Before) > 0 && len(field.After) > 0
	case isUnder(path, rule.growOnly...):
		return field.grows()
	}
	// A node's labels and taints are settings like any other, which kops also writes as tags.
	isOtherTag := func(tag string) bool { return !model.IsNodeTag(path) && !model.IsNodeTag(tag) }
	return isUnder(path, rule.addOnly...) && !slices.ContainsFunc(field.Lost(), isOtherTag)
}

var workersAdditional = regexp.MustCompile(`(^|/|\.)additional[.-]nodes[.-]`)

// IsWorkersPolicy holds for a change to the workers' additional policy, of which only its documents can tell whether it is routine.
func IsWorkersPolicy(c model.Change) bool {
	isPolicy := slices.ContainsFunc(rolePolicies, func(kind string) bool { return strings.Contains(c.Address, kind) })
	return isPolicy && c.Kind == model.Unrelated && len(c.Values) > 0 && workersAdditional.MatchString(c.Address)
}
