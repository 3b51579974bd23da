package tfrunner

import (
	"encoding/json"
	"fmt"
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
		Rendered: map[string]bool{"aws_launch_template.kops": true, "aws_autoscaling_group.kops": true, "aws_iam_role_policy.kops": true},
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
		"the control plane's config":        {resource(t, "aws_s3_object", "x", update, object(server, ""), object(server, "KubernetesVersion: 1.31.9\n")), model.Content},
		"the same for another version":      {resource(t, "aws_s3_object", "x", update, object(server, ""), object(server, "KubernetesVersion: 1.31.90\n")), model.Forbidden},
		"a worker's config":                 {resource(t, "aws_s3_object", "x", update, object(worker, "live"), object(worker, "secret")), model.Forbidden},
		"a worker's config, set to live":    {resource(t, "aws_s3_object", "x", update, object(worker, "lost"), object(worker, "live")), model.Content},
		"a worker's user data":              {resource(t, "aws_launch_template", "kops", update, `{"name":"web.c","user_data":"bGl2ZQ=="}`, `{"name":"web.c","user_data":"secret"}`), model.Forbidden},
		"the same, not known yet":           {unknown, model.Forbidden},
		"a worker's image":                  {resource(t, "aws_launch_template", "kops", update, `{"name":"web.c","image_id":"a"}`, `{"name":"web.c","image_id":"b"}`), model.Routine},
		"a renamed addon":                   {resource(t, "aws_s3_object", "x", remove, object("addons/a/old.yaml", ""), "null"), model.Content},
		"a digest":                          {resource(t, "aws_s3_object", "x", update, object("addons/a.yaml", "a:1@sha256:ab"), object("addons/a.yaml", "a:1")), model.Routine},
		"a deleted config":                  {resource(t, "aws_s3_object", "x", remove, object(worker, "live"), "null"), model.Destructive},
		"a deleted group":                   {resource(t, "aws_autoscaling_group", "old", remove, `{}`, "null"), model.Destructive},
		"a replaced volume":                 {resource(t, "aws_ebs_volume", "etcd", replace, `{}`, `{}`), model.Destructive},
		"an action that we do not know":     {resource(t, "aws_vpc", "x", `"implode"`, `{}`, `{}`), model.Destructive},
		"a group's new template":            {resource(t, "aws_autoscaling_group", "kops", update, `{"launch_template":[{"version":"1"}]}`, `{"launch_template":[{}]}`), model.Routine},
		"a group that was resized by hand":  {resource(t, "aws_autoscaling_group", "kops", update, `{"max_size":9}`, `{"max_size":3}`), model.Unrelated},
		"the user's own, in kops's module":  {resource(t, "aws_db_instance", "mine", update, `{"password":"a"}`, `{"password":"secret"}`), model.Unrelated},
		"a kops name in a different module": {elsewhere, model.Unrelated},
	} {
		changes := guard.Judge(&tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{anchor, c.change}})
		require.Len(t, changes, 1, name)
		require.Equal(t, c.want, changes[0].Kind, name)
		require.NotContains(t, fmt.Sprintf("%#v", changes), "secret", name)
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
