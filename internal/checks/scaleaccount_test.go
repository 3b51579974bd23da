package checks_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// largeAccount is kops and AWS for largeAPI's nodes. What a plan must not call is left nil.
type largeAccount struct {
	unused
	cluster model.Cluster
	groups  map[string]model.ScalingGroup
}

type unused struct {
	steps.Kops
	steps.Store
	steps.Cloud
	checks.MirrorInspector
}

var (
	running    = model.Version{Major: 1, Minor: 30, Patch: 8}
	nodeConfig = model.NodeConfig{Raw: []byte("config"), Version: running}
)

// newLargeAccount has one control-plane node, and the rest in groups of fifty.
func newLargeAccount(nodes int) *largeAccount {
	a := &largeAccount{cluster: model.Cluster{Name: "large.example", Cloud: "aws", Version: running}, groups: map[string]model.ScalingGroup{}}
	for i := range nodes {
		group := model.NewGroup(a.cluster.Name, fmt.Sprintf("nodes-%d", i/50), model.Worker)
		if i == 0 {
			group = model.NewGroup(a.cluster.Name, "control-plane", model.ControlPlane)
		}
		scaling, exists := a.groups[group.Name]
		if !exists {
			a.cluster.Groups = append(a.cluster.Groups, group)
			scaling.Template = model.Template{ConfigHash: nodeConfig.Hash(), Image: "ami-old"}
		}
		scaling.Instances = append(scaling.Instances, model.Instance{ID: fmt.Sprintf("i-%d", i)})
		a.groups[group.Name] = scaling
	}
	return a
}

func (*largeAccount) Version() model.Version { return model.Version{Major: 1, Minor: 32} }
func (*largeAccount) Release() string        { return "1.32.0" }

func (a *largeAccount) LastKopsVersion(context.Context) (model.Version, error) {
	return a.Version(), nil
}
func (*largeAccount) Validate(context.Context) ([]model.Failure, error) { return nil, nil }
func (*largeAccount) Addons(context.Context) ([]model.Addon, error)     { return nil, nil }
func (*largeAccount) Spec(context.Context) (inspect.Spec, error)        { return inspect.Spec{}, nil }
func (*largeAccount) Backups(context.Context, string) (model.Backups, error) {
	return model.Backups{Newest: model.Backup(time.Now().UTC().Format(time.RFC3339) + "-000001")}, nil
}

func (*largeAccount) PreviewDryRun(context.Context, model.Version) (model.Changes, error) {
	return nil, nil
}
func (*largeAccount) AddonsAge(context.Context) (time.Duration, error) { return 0, nil }

func (*largeAccount) EarlierVersions(context.Context, string) ([][]byte, error) { return nil, nil }

// launchable answers what is asked of groups that name no instance type.
type launchable struct{}

func (launchable) Key(context.Context, string) (inspect.Key, error) {
	return inspect.Key{State: inspect.KeyEnabled}, nil
}

func (launchable) EtcdVolumes(context.Context) ([]inspect.EtcdVolume, error) { return nil, nil }

func (launchable) OfferedZones(context.Context, string) ([]string, error) { return nil, nil }

func (launchable) VCPUs(context.Context, string) (int, error) { return 0, nil }

func (launchable) Quota(context.Context, string) (int, error) { return 0, nil }

func (launchable) RunningInstances(context.Context) (map[inspect.Purchase]int, error) {
	return nil, nil
}
func (*largeAccount) FreeAddresses(context.Context, []string) (map[string]int, error) {
	return nil, nil
}

func (*largeAccount) Credentials(context.Context) model.Credentials { return model.Credentials{} }

func (*largeAccount) Denials(context.Context, []inspect.Need) ([]inspect.Denial, error) {
	return nil, nil
}

func (*largeAccount) RolePolicy(context.Context, string, string) ([]byte, error) { return nil, nil }

func (*largeAccount) NodeConfig(context.Context, model.Group) (model.NodeConfig, error) {
	return nodeConfig, nil
}

func (a *largeAccount) ScalingGroups(context.Context, []model.Group) (map[string]model.ScalingGroup, error) {
	return a.groups, nil
}

func (*largeAccount) AutoScalingGroupNames(context.Context) ([]string, error) { return nil, nil }

func (*largeAccount) TerminationHooks(context.Context, model.Group) ([]string, error) {
	return nil, nil
}

func (*largeAccount) Template(context.Context, string) (model.Template, error) {
	return model.Template{}, nil
}

func (*largeAccount) LaunchAttempts(context.Context, model.Group) ([]model.LaunchAttempt, error) {
	return nil, nil
}

func (*largeAccount) MachineImage(context.Context, string) (*inspect.MachineImage, error) {
	return &inspect.MachineImage{Architecture: "amd64"}, nil
}

func configWith(addons ...inspect.Addon) inspect.Config {
	return inspect.Config{
		Completed: v1alpha2.ClusterSpec{ServiceClusterIPRange: "100.64.0.0/13"}, Addons: addons,
		Groups: map[string]inspect.GroupConfig{"control-plane": {MachineImage: "ami-new"}},
	}
}

func (*largeAccount) Published(context.Context) (inspect.Config, error) {
	return configWith(inspect.Addon{Name: "coredns", Hash: "1", Images: []string{"x/coredns:v1", "x/same:v1@sha256:a"}}, inspect.Addon{Name: "retired"}), nil
}

// largeKops is apart because a step's Render, which writes, has the same name as the inspector's.
type largeKops struct{ *largeAccount }

func (largeKops) Render(context.Context, model.Version) (inspect.Config, error) {
	return configWith(
		inspect.Addon{Name: "coredns", Hash: "2", Images: []string{"x/coredns:v2", "x/same:v1@sha256:b"}},
		inspect.Addon{Name: "extra", Images: []string{"x/extra:v1"}},
	), nil
}

func (k largeKops) ReadRender(ctx context.Context, version model.Version, _ string) (inspect.Config, error) {
	return k.Render(ctx, version)
}

type noJournal struct{ state.Bucket }

func (noJournal) Get(context.Context, string, int64) (state.Object, error) {
	return state.Object{}, state.ErrNotFound
}

func (noJournal) URL(key string) string { return key }

// unhooked has groups with no lifecycle hook.
type unhooked struct{ roller.Cloud }

func (unhooked) TerminationHooks(context.Context, model.Group) ([]string, error) { return nil, nil }

func (largeKops) WantedEtcd(context.Context, string) (model.Version, error) {
	return model.Version{}, errors.ErrUnsupported
}

func (*largeAccount) ProtectedInstances(context.Context, []string) ([]string, error) { return nil, nil }
func (*largeAccount) DeregistrationDelay(context.Context) (time.Duration, error)     { return 0, nil }

func (largeKops) StaticPodProblems(context.Context, model.Boot) ([]string, error) { return nil, nil }
