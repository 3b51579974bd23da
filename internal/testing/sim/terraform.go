package sim

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// resource is one thing that kops renders: a data file, and what applying it does.
type resource struct {
	kind, name, file string
	// identity is the S3 key or the template's name.
	identity string
	live     []byte
	rendered func(model.Version) []byte
	apply    func(content []byte) func(*World)
	// of is set for a launch template, which also has an image.
	of *group
}

func versionIn(content []byte) model.Version {
	_, text, _ := strings.Cut(string(content), "KubernetesVersion: ")
	version, _ := model.ParseVersion(text)
	return version
}

func (g *group) publishConfig(content []byte) {
	g.overwritten = append(g.overwritten, g.config.Raw)
	g.config = model.NodeConfig{Raw: content, Version: versionIn(content), KubeProxy: versionIn(content)}
}

func (w *World) resources() []resource {
	spec := func(version model.Version) []byte { return fmt.Appendf(nil, "KubernetesVersion: %s\n", version) }
	resources := []resource{{
		kind: "aws_s3_object", name: "cluster-completed-spec", file: "aws_s3_object_cluster-completed.spec_content",
		identity: ClusterName + "/cluster-completed.spec", live: spec(w.appliedVersion), rendered: spec,
		apply: func(content []byte) func(*World) { return func(w *World) { w.appliedVersion = versionIn(content) } },
	}}
	for _, g := range w.groups {
		if g.Role == model.Bastion {
			continue
		}
		resources = append(resources, resource{
			kind: "aws_launch_template", name: strings.ReplaceAll(g.ASG, ".", "-"), file: "aws_launch_template_" + g.ASG + "_user_data", identity: g.ASG,
			live: g.templates[g.latest()], rendered: func(v model.Version) []byte { return userData(g, nodeConfig(g, v, v)) },
			of: g,
		}, resource{
			kind: "aws_s3_object", name: "nodeupconfig-" + g.Name, file: "aws_s3_object_nodeupconfig-" + g.Name + "_content",
			identity: fmt.Sprintf("%s/igconfig/%s/%s/nodeupconfig.yaml", ClusterName, g.Role, g.Name),
			live:     g.config.Raw, rendered: func(v model.Version) []byte { return nodeConfig(g, v, v).Raw },
			apply: func(content []byte) func(*World) {
				return func(*World) { g.publishConfig(content) }
			},
		})
		if script := &resources[len(resources)-2]; w.hasScript(g) {
			script.kind, script.name, script.identity = "aws_s3_object", "nodeupscript-"+g.Name, ClusterName+"/"+g.Key("nodeupscript.sh")
			script.file = "aws_s3_object_" + script.name + "_content"
		}
		if len(g.Etcd) > 0 {
			resources = append(resources, w.etcdResource(g))
		}
	}
	for _, a := range w.addons {
		if a.name == model.KarpenterAddon {
			resources = append(resources, w.karpenterResources(a)...)
			continue
		}
		resources = append(resources, resource{
			kind: "aws_s3_object", name: a.name, file: "aws_s3_object_" + a.name + "_content", identity: ClusterName + "/addons/" + a.name,
			live: []byte(a.wanted), rendered: func(v model.Version) []byte { return []byte(w.addonHash(a.name, v, model.NodesPhase)) },
			apply: func(content []byte) func(*World) { return publishAddon(a, string(content)) },
		})
	}
	return resources
}

// karpenterResources are the addon's manifest, and the channel that lists its hash.
func (w *World) karpenterResources(a *addon) []resource {
	g, prefix := w.pool.group, "aws_s3_object_"+ClusterName+"-addons-"
	manifest := func(v model.Version) []byte { return karpenterManifest(userData(g, nodeConfig(g, v, v))) }
	return []resource{{
		kind: "aws_s3_object", name: "karpenter", file: prefix + a.name + "-" + addonID + "_content",
		identity: ClusterName + "/" + model.Addon{Name: a.name, ID: addonID}.Key(), live: w.pool.manifest, rendered: manifest, apply: publishKarpenter,
	}, {
		kind: "aws_s3_object", name: "bootstrap", file: prefix + "bootstrap_content", identity: ClusterName + "/addons/bootstrap-channel.yaml",
		live: []byte(a.wanted), rendered: func(v model.Version) []byte { return []byte(manifestHash(manifest(v))) },
		apply: func(content []byte) func(*World) { return publishAddon(a, string(content)) },
	}}
}

func (w *World) render(version model.Version, dir string) error {
	errs := []error{os.MkdirAll(filepath.Join(dir, "data"), 0o700)}
	code := fmt.Appendf(nil, "locals {\n  cluster_name = %q\n}\n", ClusterName)
	for _, r := range w.resources() {
		image := ""
		if r.of != nil {
			image = fmt.Sprintf("  image_id = %q\n  instance_type = %q\n", r.of.image, r.of.machineType)
		}
		if r.hasGroup() {
			code = fmt.Appendf(code, "resource %q %q {\n  name = %q\n  launch_template {\n    version = latest\n  }\n}\n", scalingGroupKind, r.name, r.identity)
		}
		code = fmt.Appendf(code, "resource %q %q {\n  name = %q\n%s}\n", r.kind, r.name, r.identity, image)
		errs = append(errs, os.WriteFile(filepath.Join(dir, "data", r.file), r.rendered(version), 0o600))
	}
	return errors.Join(append(errs, os.WriteFile(filepath.Join(dir, "kubernetes.tf"), code, 0o600))...)
}

// Checkout fills dir with the files that were committed before the upgrade.
func (w *World) Checkout(dir string) (err error) {
	w.Do(func() { err = w.render(w.options.Version, dir) })
	return err
}

func (k kops) Render(ctx context.Context, dir string) error {
	return k.write(ctx, AWS, "render", func(w *World) error { return w.render(w.specVersion, dir) })
}

func (k kops) PreviewRender(ctx context.Context, version model.Version, dir string) error {
	_, err := look(ctx, k.Process, func(w *World) (bool, error) { return true, w.render(version, dir) })
	return err
}

const scalingGroupKind = "aws_autoscaling_group"

func (r resource) hasGroup() bool { return r.of != nil && !r.of.Karpenter }

// latest is the version that terraform compares its launch template with, whichever the group names.
func (g *group) latest() int {
	if g.Karpenter {
		return g.launches
	}
	return len(g.templates) - 1
}

func blockIn(code []byte, kind, name string) string {
	_, block, _ := strings.Cut(string(code), fmt.Sprintf("%q %q {", kind, name))
	block, _, _ = strings.Cut(block, "\n}")
	return block
}

var quotedAttribute = regexp.MustCompile(`(\w+) *= "([^"]*)"`)

func attributeIn(block, name string) string {
	for _, match := range quotedAttribute.FindAllStringSubmatch(block, -1) {
		if match[1] == name {
			return match[2]
		}
	}
	return ""
}

// plan compares the files in dir with the world.
func (w *World) plan(dir string) (*tfjson.Plan, []task, error) {
	plan := &tfjson.Plan{}
	var tasks []task
	code, err := os.ReadFile(filepath.Join(dir, "kubernetes.tf"))
	if err != nil {
		return nil, nil, err
	}
	add := func(kind, name string, before, after map[string]any, apply func(*World)) (changes bool) {
		address, action := kind+"."+name, tfjson.ActionNoop
		if changes = !reflect.DeepEqual(before, after); changes {
			action, tasks = tfjson.ActionUpdate, append(tasks, task{model.Change{Address: address}, apply})
		}
		plan.ResourceChanges = append(plan.ResourceChanges, &tfjson.ResourceChange{
			Address: address, Mode: tfjson.ManagedResourceMode, Type: kind, Name: name,
			Change: &tfjson.Change{Actions: tfjson.Actions{action}, Before: before, After: after},
		})
		return changes
	}
	for _, r := range w.resources() {
		content, err := os.ReadFile(filepath.Join(dir, "data", r.file))
		if err != nil {
			return nil, nil, err
		}
		was, wanted := model.Template{UserData: r.live}, model.Template{UserData: content}
		if r.of != nil {
			live, block := r.of.template(r.of.latest()), blockIn(code, r.kind, r.name)
			was.Image, was.InstanceType = live.Image, live.InstanceType
			wanted.Image, wanted.InstanceType = attributeIn(block, "image_id"), attributeIn(block, "instance_type")
			switch {
			case r.kind == "aws_s3_object":
				wanted.Image, wanted.InstanceType = was.Image, was.InstanceType
			case strings.Contains(block, "ignore_changes"):
				wanted = was
			}
			r.apply = func(content []byte) func(*World) {
				return func(*World) { r.of.addTemplate(content, wanted.Image, wanted.InstanceType) }
			}
		}
		values := func(t model.Template) map[string]any {
			if r.kind == "aws_s3_object" {
				return map[string]any{"key": r.identity, "content": string(t.UserData)}
			}
			return map[string]any{"name": r.identity, "image_id": t.Image, "instance_type": t.InstanceType, "user_data": base64.StdEncoding.EncodeToString(t.UserData)}
		}
		changes := add(r.kind, r.name, values(was), values(wanted), r.apply(content))
		if block := blockIn(code, scalingGroupKind, r.name); r.hasGroup() && !changes && !strings.Contains(block, "ignore_changes") {
			version, err := strconv.Atoi(attributeIn(block, "version"))
			if err != nil {
				version = len(r.of.templates)
			}
			naming := func(version int) map[string]any {
				return map[string]any{"name": r.identity, "launch_template": []any{map[string]any{"version": strconv.Itoa(version)}}}
			}
			add(scalingGroupKind, r.name, naming(r.of.launches+1), naming(version), func(*World) { r.of.launches = version - 1 })
		}
	}
	return plan, tasks, nil
}

// PipelinePlan plans dir as the user's pipeline would, and returns a function that applies the first n changes, or all if n is negative.
func (w *World) PipelinePlan(dir string) (plan *tfjson.Plan, apply func(n int), err error) {
	var tasks []task
	w.Do(func() { plan, tasks, err = w.plan(dir) })
	return plan, func(n int) {
		for i, t := range tasks {
			if n < 0 || i < n {
				w.Do(func() { t.apply(w); w.watchSkew() })
			}
		}
	}, err
}

// stateLock is in a remote backend, so it outlives a terraform that is killed.
type stateLock = tfrunner.LockError

// LockState takes terraform's lock for someone else; nil releases it. Call it under Do.
func (w *World) LockState(lock *tfrunner.LockError) { w.stateLock = lock }

type terraform struct {
	*Process
	dir string
	// saved are the tasks of the last plan.
	saved []task
}

// locked holds the state lock around work.
func (t *terraform) locked(ctx context.Context, operation string, work func() error) error {
	id := fmt.Sprint(t.Name(), time.Now())
	err := t.write(ctx, AWS, "lock state", func(w *World) error {
		if w.stateLock != nil {
			return w.stateLock
		}
		w.stateLock = &stateLock{ID: id, Who: tfrunner.LockOwner(), Operation: operation, Created: time.Now()}
		return nil
	})
	if err == nil {
		err = work()
		err = errors.Join(err, t.write(context.WithoutCancel(ctx), AWS, "unlock state", func(w *World) error { w.stateLock = nil; return nil }))
	}
	return err
}

func (t *terraform) Plan(ctx context.Context, _ bool) (*tfrunner.Plan, error) {
	plan := &tfrunner.Plan{}
	return plan, t.locked(ctx, tfrunner.OperationPlan, func() (err error) {
		t.saved, err = look(ctx, t.Process, func(w *World) (tasks []task, err error) {
			plan.Contents, tasks, err = w.plan(t.dir)
			return tasks, err
		})
		return err
	})
}

func (t *terraform) Apply(ctx context.Context, _ *tfrunner.Plan) error {
	return t.locked(ctx, tfrunner.OperationApply, func() error { return t.perform(ctx, t.saved) })
}

func (t *terraform) ForceUnlock(ctx context.Context, id string) error {
	return t.change(ctx, "force unlock", func(w *World) {
		if w.stateLock != nil && w.stateLock.ID == id {
			w.stateLock = nil
		}
	})
}

func (t *terraform) Preview(ctx context.Context, render func(tfrunner.Layout) error) (*tfrunner.Plan, error) {
	dir, err := os.MkdirTemp("", "sim-preview-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := render(tfrunner.Layout{Dir: dir, Out: dir}); err != nil {
		return nil, err
	}
	return look(ctx, t.Process, func(w *World) (*tfrunner.Plan, error) {
		contents, _, err := w.plan(dir)
		return &tfrunner.Plan{Contents: contents}, err
	})
}
