package tfrunner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func resource(t *testing.T, kind, name, actions, before, after string) *tfjson.ResourceChange {
	t.Helper()
	var change tfjson.ResourceChange
	require.NoError(t, json.Unmarshal(fmt.Appendf(nil,
		`{"address":"module.k.%s.%s","module_address":"module.k","mode":"managed","type":%[1]q,"name":%[2]q,"change":{"actions":[%s],"before":%s,"after":%s}}`,
		kind, name, actions, before, after), &change))
	return &change
}

func object(key, content string) string {
	return fmt.Sprintf(`{"key":"store/c/%s","content":%q}`, key, content)
}

func TestGuard(t *testing.T) {
	const (
		update, remove, replace = `"update"`, `"delete"`, `"create","delete"`
		worker, server          = "igconfig/node/web/nodeupconfig.yaml", "igconfig/control-plane/a/nodeupconfig.yaml"
	)
	web := model.GroupView{Group: model.NewGroup("c", "web", model.Worker), Config: model.NodeConfig{Raw: []byte("live")}}
	web.Template = model.Template{Revision: "lt:1", UserData: []byte("live")}
	guard := Guard{
		Cluster: "c", Folder: "store/c", Held: HoldGroup(web), Version: model.Version{Major: 1, Minor: 31, Patch: 9},
		Rendered: map[string]bool{"aws_launch_template.kops": true, "aws_autoscaling_group.kops": true, "aws_iam_role_policy.kops": true, "aws_iam_role.nodes-c": true},
	}
	anchor := resource(t, "aws_s3_object", "spec", `"no-op"`, object("cluster-completed.spec", ""), object("cluster-completed.spec", ""))
	elsewhere := resource(t, "aws_iam_role_policy", "kops", update, `{"policy":"a"}`, `{"policy":"secret"}`)
	elsewhere.ModuleAddress = "module.other"
	unknown := resource(t, "aws_launch_template", "kops", update, `{"name":"web.c"}`, `{"name":"web.c"}`)
	unknown.Change.AfterUnknown = map[string]any{"user_data": true}

	for name, c := range map[string]struct {
		change *tfjson.ResourceChange
		want   model.ChangeKind
	}{
		"the control plane's config":          {resource(t, "aws_s3_object", "x", update, object(server, ""), object(server, "KubernetesVersion: 1.31.9\n")), model.Content},
		"the same for another version":        {resource(t, "aws_s3_object", "x", update, object(server, ""), object(server, "KubernetesVersion: 1.31.90\n")), model.Forbidden},
		"a worker's config":                   {resource(t, "aws_s3_object", "x", update, object(worker, "live"), object(worker, "secret")), model.Forbidden},
		"a worker's config, set to live":      {resource(t, "aws_s3_object", "x", update, object(worker, "lost"), object(worker, "live")), model.Content},
		"a worker's user data":                {resource(t, "aws_launch_template", "kops", update, `{"name":"web.c","user_data":"bGl2ZQ=="}`, `{"name":"web.c","user_data":"secret"}`), model.Forbidden},
		"the same, not known yet":             {unknown, model.Forbidden},
		"a worker's image":                    {resource(t, "aws_launch_template", "kops", update, `{"name":"web.c","image_id":"a"}`, `{"name":"web.c","image_id":"b"}`), model.Forbidden},
		"the control plane's image":           {resource(t, "aws_launch_template", "kops", update, `{"name":"a.c","image_id":"a"}`, `{"name":"a.c","image_id":"b"}`), model.Routine},
		"a node policy that is now empty":     {resource(t, "aws_iam_role_policy", "nodes-c", remove, `{"name":"nodes.c"}`, "null"), model.Routine},
		"a policy of the user's, named alike": {resource(t, "aws_iam_role_policy", "mine", remove, `{"name":"nodes.mine"}`, "null"), model.Destructive},
		"a renamed addon":                     {resource(t, "aws_s3_object", "x", remove, object("addons/a/old.yaml", ""), "null"), model.Content},
		"a digest":                            {resource(t, "aws_s3_object", "x", update, object("addons/a.yaml", "a:1@sha256:ab"), object("addons/a.yaml", "a:1")), model.Routine},
		"a deleted config":                    {resource(t, "aws_s3_object", "x", remove, object(worker, "live"), "null"), model.Destructive},
		"a deleted group":                     {resource(t, "aws_autoscaling_group", "old", remove, `{}`, "null"), model.Destructive},
		"a replaced volume":                   {resource(t, "aws_ebs_volume", "etcd", replace, `{}`, `{}`), model.Destructive},
		"an action that we do not know":       {resource(t, "aws_vpc", "x", `"implode"`, `{}`, `{}`), model.Destructive},
		"a group's new template":              {resource(t, "aws_autoscaling_group", "kops", update, `{"launch_template":[{"version":"1"}]}`, `{"launch_template":[{}]}`), model.Routine},
		"a group that was resized by hand":    {resource(t, "aws_autoscaling_group", "kops", update, `{"max_size":9}`, `{"max_size":3}`), model.Unrelated},
		"the user's own, in kops's module":    {resource(t, "aws_db_instance", "mine", update, `{"password":"a"}`, `{"password":"secret"}`), model.Unrelated},
		"a kops name in a different module":   {elsewhere, model.Unrelated},
	} {
		changes := guard.Judge(&tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{anchor, c.change}})
		require.Len(t, changes, 1, name)
		require.Equal(t, c.want, changes[0].Kind, name)
		require.NotContains(t, fmt.Sprintf("%#v", changes), "secret", name)
	}
}

func TestOnlyARollbackOfTheControlPlaneTakesTheAddonsAlong(t *testing.T) {
	const addon, channel = "addons/coredns.yaml", "addons/bootstrap-channel.yaml"
	plan := &tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{
		resource(t, "aws_s3_object", "spec", `"no-op"`, object("cluster-completed.spec", ""), object("cluster-completed.spec", "")),
		resource(t, "aws_s3_object", "addon", `"update"`, object(addon, "image: new"), object(addon, "image: old")),
		resource(t, "aws_s3_object", "channel", `"update"`, object(channel, "manifestHash: b"), object(channel, "manifestHash: a")),
	}}
	for withFiles, needApproval := range map[bool]int{true: 0, false: 2} {
		changes := Guard{Cluster: "c", Folder: "store/c", RollsBack: true, WithFiles: withFiles}.Judge(plan)
		require.Len(t, changes, 2)
		require.Len(t, changes.Of(model.Unrelated), needApproval)
	}
}

func TestStateOfAnotherClusterIsForbidden(t *testing.T) {
	ours := object("cluster-completed.spec", "")
	for name, anchor := range map[string]*tfjson.ResourceChange{
		"empty":   resource(t, "aws_s3_object", "spec", `"create"`, "null", ours),
		"another": resource(t, "aws_s3_object", "spec", `"delete","create"`, `{"key":"store/other/cluster-completed.spec"}`, ours),
	} {
		changes := Guard{Cluster: "c", Folder: "store/c"}.Judge(&tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{anchor}})
		require.Len(t, changes.Refused([]string{changes[0].Address}), 1, name)
	}
}

func TestOnlyWhatIsKnownIsRoutineInAPlan(t *testing.T) {
	const tcp, https = `{"name":"kops-controller-c","health_check":[{"protocol":"TCP","matcher":"","interval":10}]}`, `{"name":"kops-controller-c","health_check":[{"protocol":"HTTPS","path":"/healthz","interval":10`
	const mixed = `{"mixed_instances_policy":[{"launch_template":[{"launch_template_specification":[{"version":%s}],"override":[{"instance_type":%q}]}]}]}`
	const disks = `{"block_device_mappings":[{"device_name":%q,"ebs":[{"volume_size":%d,"encrypted":"true"}]},{"device_name":"/dev/xvdd","ebs":[{"volume_size":9,"encrypted":%q}]}%s]}`
	anchor := resource(t, "aws_s3_object", "spec", `"no-op"`, object("cluster-completed.spec", ""), object("cluster-completed.spec", ""))
	for _, c := range []struct{ kind, before, after, unknown, refusal string }{
		{"aws_ebs_volume", "null", `{}`, "", "new, empty volume"},
		{"aws_ebs_volume", `{"size":20}`, `{"size":10}`, "", "not routine to change size"},
		{"aws_lb", "null", `{}`, "", "new address"},
		{"aws_lb", `{"security_groups":[]}`, `{}`, `{"security_groups":true}`, "not routine to change security_groups"},
		{"aws_vpc", "null", `{}`, "", "another network"},
		{"aws_route53_record", `{"records":["a"]}`, `{"records":["secret"]}`, "", "not routine to change records"},
		{"aws_autoscaling_group", `{"target_group_arns":["api","arn:mine"]}`, `{"target_group_arns":["api"]}`, "", "it would detach arn:mine"},
		{"aws_autoscaling_group", `{"enabled_metrics":["a"],"placement_group":""}`, `{"enabled_metrics":["b","a"],"placement_group":null}`, "", ""},
		{"aws_autoscaling_group", fmt.Sprintf(mixed, `"1"`, "a"), fmt.Sprintf(mixed, "null", "a"), "", ""},
		{"aws_autoscaling_group", fmt.Sprintf(mixed, `"1"`, "a"), fmt.Sprintf(mixed, "null", "b"), "", ""},
		{"aws_launch_template", `{"tag_specifications":[{"resource_type":"volume"}]}`, `{"tag_specifications":[{"resource_type":"volume"},{"resource_type":"network-interface"}]}`, `{"latest_version":true}`, ""},
		{"aws_launch_template", `{"tags":{"managed":""}}`, `{"tags":{}}`, "", "not routine to change tags.managed"},
		{"aws_launch_template", `{"tags":{"managed":""},"tags_all":{"managed":""}}`, `{"tags":{"managed":"","tier":"web"}}`, `{"tags_all":true}`, ""},
		{"aws_launch_template", `{"tags":{"managed":""},"tags_all":{"managed":""}}`, `{"tags":{}}`, `{"tags_all":true}`, "not routine to change tags.managed"},
		{"aws_launch_template", `{"tags_all":{"owner":"sre"}}`, `{"tags_all":{}}`, "", "not routine to change tags_all.owner"},
		{"aws_launch_template", `{"metadata_options":[{"http_tokens":"optional"}]}`, `{"metadata_options":[{"http_tokens":"required"}]}`, "", "instanceMetadata.httpTokens: optional → required"},
		{"aws_launch_template", fmt.Sprintf(disks, "/dev/sda1", 64, "true", ""), fmt.Sprintf(disks, "/dev/xvda", 128, "true", `,{"device_name":"/dev/sdc","virtual_name":"ephemeral0"}`), "", ""},
		{"aws_launch_template", fmt.Sprintf(disks, "/dev/sda1", 64, "true", ""), fmt.Sprintf(disks, "/dev/sda1", 20, "true", ""), "", "rootVolume.size: 64 → 20"},
		{"aws_launch_template", fmt.Sprintf(disks, "/dev/sda1", 64, "true", ""), fmt.Sprintf(disks, "/dev/sda1", 64, "false", ""), "", "kops:volumes[/dev/xvdd].encrypted"},
		{"aws_launch_template", "null", fmt.Sprintf(disks, "/dev/sda1", 64, "true", ""), "", ""},
		{"aws_autoscaling_lifecycle_hook", "null", `{}`, `{"autoscaling_group_name":true}`, ""},
		{"aws_autoscaling_lifecycle_hook", "null", `{"autoscaling_group_name":"web.c"}`, "", "not routine to create it"},
		{"aws_iam_role_policy", "null", `{"name":"additional.masters.c","policy":"{\"Action\":\"s3:*\"}"}`, "", "policy gains s3:*"},
		{"aws_lb_target_group", tcp, https + `,"matcher":"200-399"}]}`, "", ""},
		{"aws_lb_target_group", tcp, https + `,"matcher":""}]}`, "",
			`{"resource":{"aws_lb_target_group":{"kops":{"health_check":{"matcher":"200-399","protocol":"HTTPS","path":"/healthz","interval":"10"}}}}}`},
	} {
		change := resource(t, c.kind, "kops", map[bool]string{true: `"create"`, false: `"update"`}[c.before == "null"], c.before, c.after)
		change.Change.AfterSensitive = map[string]any{"records": true}
		require.NoError(t, json.Unmarshal([]byte(cmp.Or(c.unknown, "{}")), &change.Change.AfterUnknown))
		changes := Guard{Cluster: "c", Folder: "store/c", Rendered: map[string]bool{c.kind + ".kops": true}}.Judge(&tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{anchor, change}})

		refused := changes.Refused(nil)
		require.Equal(t, c.refusal == "", len(refused) == 0, "%v: %v", c, refused)
		require.Contains(t, fmt.Sprint(refused.Strings(), refused.Remedy(nil)), c.refusal)
		require.NotContains(t, fmt.Sprintf("%#v", changes), "secret")
		var printed []string
		for _, match := range regexp.MustCompile(`--allow-change '?([^' ]+)`).FindAllStringSubmatch(refused.Remedy(nil), -1) {
			printed = append(printed, strings.TrimPrefix(match[1], "module.k."))
		}
		require.Empty(t, changes.Refused(printed), "the printed fix clears it, with or without kops's module")
	}
}
