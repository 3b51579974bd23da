package verdict

import (
	"regexp"
	"slices"
)

// rule is one kind of change that an upgrade, or a newer kops, is known to make.
type rule struct {
	// types and fields have kops's spelling first, and then terraform's.
	types, actions []string
	// names, if set, matches the resources that the rule is about, and except those that it is not.
	names, except *regexp.Regexp
	// fields may take any value. addOnly may gain values, and lose none.
	fields, addOnly []string
}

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
		types: []string{"LaunchTemplate", "aws_launch_template"}, actions: []string{"update"},
		fields:  []string{"UserData", "ImageID", "user_data", "image_id", "latest_version"},
		addOnly: []string{"Tags", "tags", "tags_all", "tag_specifications"},
	},
	{
		// kops never reads a group's WarmPool back. A real change to one is a task of its own.
		types: []string{"AutoscalingGroup", "aws_autoscaling_group"}, actions: []string{"update"},
		fields:  []string{"WarmPool", "launch_template.version", "mixed_instances_policy.launch_template.launch_template_specification.version"},
		addOnly: []string{"Tags", "Metrics", "tag", "enabled_metrics"},
	},
	{
		// Additional policies are the user's.
		types: []string{"IAMRolePolicy", "aws_iam_role_policy"}, except: regexp.MustCompile(`^additional\.`),
		actions: []string{"update"}, fields: []string{"PolicyDocument", "policy"},
	},
	{
		// kops 1.37 drops a policy that has become empty. The check iam-permissions guards that, and its fix is an additional policy.
		types: []string{"IAMRolePolicy", "aws_iam_role_policy"}, names: regexp.MustCompile(`^(nodes|bastions|additional\.nodes)\.`),
		actions: []string{"create", "update", "delete"}, fields: []string{"PolicyDocument", "policy"},
	},
	{
		types: []string{"TargetGroup", "aws_lb_target_group"}, names: regexp.MustCompile(`^kops-controller-`), actions: []string{"update"},
		fields: []string{"HealthCheckProtocol", "HealthCheckPath", "health_check.protocol", "health_check.path", "health_check.matcher"},
	},
	// Where the key store is not under configBase, kops copies it there in every update.
	{types: []string{"MirrorKeystore", "MirrorSecrets"}, actions: []string{"create"}},
}

func (rule rule) covers(r Resource) bool {
	return slices.Contains(rule.types, r.Type) && slices.Contains(rule.actions, r.Action) &&
		(rule.names == nil || rule.names.MatchString(r.Name)) && (rule.except == nil || !rule.except.MatchString(r.Name))
}

func (rule rule) allows(path string, field Field) bool {
	return isUnder(path, rule.fields...) || isUnder(path, rule.addOnly...) && !field.Opaque && len(field.Lost()) == 0
}
