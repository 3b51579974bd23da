package kopsclient

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/tffile"
)

// Inspector reads, for the checks, what kops has published and what it would. It cannot write.
type Inspector struct {
	client  *Client
	cluster model.Cluster
	open    Opener
}

// Inspector calls open for a backup store, which need not be in the state store.
func (c *Client) Inspector(cluster model.Cluster, open Opener) Inspector {
	return Inspector{client: c, cluster: cluster, open: open}
}

// Spec reads the cluster and its groups as the user wrote them.
func (i Inspector) Spec(ctx context.Context) (inspect.Spec, error) { return i.client.spec(ctx) }

func (c *Client) spec(ctx context.Context) (inspect.Spec, error) {
	store := c.config.Store
	config, err := store.specs.Get(ctx, path.Join(store.name, "config"), maxObjectBytes)
	if err != nil {
		return inspect.Spec{}, err
	}
	groups, err := store.folder(ctx, "instancegroup")
	if err != nil {
		return inspect.Spec{}, err
	}
	return decodeUserSpec(config.Body, groups)
}

// Published reads the configuration that is in force.
func (i Inspector) Published(ctx context.Context) (inspect.Config, error) {
	return decodeConfig(i.cluster, func(key string) ([]byte, error) { return i.client.config.Store.read(ctx, key) })
}

// AddonsAge is the store's.
func (i Inspector) AddonsAge(ctx context.Context) (time.Duration, error) {
	return i.client.config.Store.AddonsAge(ctx)
}

// DryRunAt lists what a direct update to version would change.
func (i Inspector) DryRunAt(ctx context.Context, version model.Version) (model.Changes, error) {
	return i.client.PreviewDryRun(ctx, version)
}

// Render has kops render the configuration that the cluster would have at version.
func (i Inspector) Render(ctx context.Context, version model.Version) (inspect.Config, error) {
	rendered, err := i.RenderWhole(ctx, version)
	return rendered.Config, err
}

// RenderWhole is Render with each group's nodeupconfig.
func (i Inspector) RenderWhole(ctx context.Context, version model.Version) (inspect.Rendered, error) {
	dir, err := os.MkdirTemp(i.client.config.Scratch, "render-")
	if err != nil {
		return inspect.Rendered{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := i.client.PreviewRender(ctx, version, dir); err != nil {
		return inspect.Rendered{}, err
	}
	return i.readRender(version, dir)
}

var nodeupURL = regexp.MustCompile(`(?m)^NODEUP_URL_(\w+)=([^,\s]+)`)

// ReadRender reads what PreviewRender left in dir. It goes by kubernetes.tf, because kops leaves stale files in data/.
func (i Inspector) ReadRender(_ context.Context, version model.Version, dir string) (inspect.Config, error) {
	rendered, err := i.readRender(version, dir)
	return rendered.Config, err
}

func (i Inspector) readRender(version model.Version, dir string) (inspect.Rendered, error) {
	resources, err := tffile.Resources(dir)
	if err != nil {
		return inspect.Rendered{}, err
	}
	objects, templates := map[string]string{}, map[string]tffile.Resource{}
	var policies []model.Policy
	workerRole, mixedTypes := "", map[string][]byte{}
	for _, resource := range resources {
		switch name := resource.Text("name"); resource.Type {
		case "aws_s3_object":
			objects[strings.TrimPrefix(strings.TrimLeft(resource.Text("key"), "/"), i.cluster.Folder()+"/")] = resource.DataFile("content")
		case "aws_launch_template":
			templates[name] = resource
		case "aws_autoscaling_group":
			mixedTypes[name] = bytes.Join(instanceType.FindAll(resource.Source, -1), nil)
		case "aws_iam_role":
			if strings.HasPrefix(name, "nodes.") {
				workerRole = name
			}
		case "aws_iam_role_policy":
			if role := strings.TrimPrefix(name, "additional."); strings.HasPrefix(role, "nodes.") {
				document, err := readRendered(dir, resource.DataFile("policy"))
				if err != nil {
					return inspect.Rendered{}, err
				}
				policies = append(policies, model.Policy{Role: role, Name: name, Document: document})
			}
		}
	}

	read := func(key string) ([]byte, error) { return readRendered(dir, objects[key]) }
	config, err := decodeConfig(i.cluster, read)
	if err != nil {
		return inspect.Rendered{}, err
	}
	if rendered, _ := model.ParseVersion(config.Completed.KubernetesVersion); rendered != version {
		return inspect.Rendered{}, fmt.Errorf("kops rendered Kubernetes %s, and not %s", rendered, version)
	}
	config.WorkerRole, config.WorkerPolicies = workerRole, policies
	if config.Resources, err = digestsOf(resources, dir); err != nil {
		return inspect.Rendered{}, err
	}
	for _, group := range i.cluster.KubeletGroups() {
		boot, rendered := config.Groups[group.Name]
		if !rendered {
			return inspect.Rendered{}, fmt.Errorf("kops rendered no nodeupconfig for %s", group.Name)
		}
		template := templates[group.ASG]
		userData, err := readRendered(dir, template.DataFile("user_data"))
		if err != nil {
			return inspect.Rendered{}, err
		}
		for _, match := range nodeupURL.FindAllSubmatch(userData, -1) {
			architecture := strings.ToLower(string(match[1]))
			boot.Files[architecture] = append(boot.Files[architecture], string(match[2]))
		}
		boot.MachineImage, boot.InstanceType, boot.UserData = template.Text("image_id"), template.Text("instance_type"), userData
		if size := volumeSize.FindSubmatch(template.Source); size != nil {
			boot.RootVolumeSize, _ = strconv.Atoi(string(size[1]))
		}
		// The nodeupconfig counts through its hash in the user data, or where there is none, in the group's script.
		script, err := read(group.Key("nodeupscript.sh"))
		if err != nil {
			return inspect.Rendered{}, err
		}
		boot.Fingerprint = inspect.Fingerprint(template.Source, userData, script, mixedTypes[group.ASG], []byte(boot.Etcd.Digest()))
		config.Groups[group.Name] = boot
	}
	whole, err := decodeNodeupConfigs(i.cluster, read)
	return inspect.Rendered{Config: config, Nodeup: whole}, err
}

// configHash follows from a nodeupconfig, and so from its bookkeeping too.
var configHash = regexp.MustCompile(`NodeupConfigHash: \S+`)

// digestsOf are the same for each render of one spec.
func digestsOf(resources []tffile.Resource, dir string) (map[string]string, error) {
	digests := map[string]string{}
	for _, resource := range resources {
		parts := [][]byte{resource.Source}
		for _, file := range resource.DataFiles() {
			content, err := readRendered(dir, file)
			if err != nil {
				return nil, err
			}
			parts = append(parts, []byte(model.WithoutBookkeeping(configHash.ReplaceAllString(string(content), ""))))
		}
		digests[resource.Type+"."+resource.Name] = inspect.Fingerprint(parts...)
	}
	return digests, nil
}

// readRendered returns nil for a file that was not rendered, whose name is "".
func readRendered(dir, name string) ([]byte, error) {
	const maxRenderedBytes = 64 << 20
	if name == "" {
		return nil, nil
	}
	return bounded.ReadFile(filepath.Join(dir, name), maxRenderedBytes)
}

var (
	instanceType = regexp.MustCompile(`instance_type += "[^"]*"`)
	volumeSize   = regexp.MustCompile(`volume_size += (\d+)`)
)
