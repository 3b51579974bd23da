package sim

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// inspector shows the checks an ordinary cluster with no workloads. The checks' own tests show them broken ones.
type inspector struct{ *Process }

func (p *Process) inspector() checks.Inspector {
	i := inspector{p}
	return checks.Inspector{Kops: i, Kube: i, Cloud: i, Mirrors: i, Launch: i, Misfits: i.misfits, Diagnose: func(ctx context.Context) ([]model.Finding, error) { return none[[]model.Finding](ctx, i) }}
}

const machineImage = "ami-sim"

var (
	completedSpec = v1alpha2.ClusterSpec{
		ServiceClusterIPRange: "100.64.0.0/13", PodCIDR: "100.96.0.0/11", KubeDNS: &v1alpha2.KubeDNSConfig{ServerIP: "100.64.0.10"},
	}
	etcdBinaries = map[string][]string{"main": {oldEtcd, newEtcd}}
	addresses    = inspect.Addresses{API: netip.MustParseAddr("100.64.0.1"), DNS: netip.MustParseAddr("100.64.0.10")}
	writtenSpec  = inspect.Spec{Cluster: v1alpha2.ClusterSpec{
		Authorization: &v1alpha2.AuthorizationSpec{RBAC: &v1alpha2.RBACAuthorizationSpec{}},
		Topology:      &v1alpha2.TopologySpec{LegacyDNS: &v1alpha2.DNSSpec{Type: "None"}},
	}}
)

// constant answers from AWS or the state store with what never changes.
func constant[T any](ctx context.Context, i inspector, value T) (T, error) {
	return look(ctx, i.Process, func(*World) (T, error) { return value, nil })
}

// none answers through the Kubernetes API that there are no such objects.
func none[T any](ctx context.Context, i inspector) (T, error) {
	return ask(ctx, i.Process, func(*World) (nothing T) { return nothing })
}

// config is for a version, or for the published one if that is zero.
func (i inspector) config(ctx context.Context, version model.Version, addonHash func(*World, *addon) string) (inspect.Config, error) {
	return look(ctx, i.Process, func(w *World) (inspect.Config, error) {
		config := inspect.Config{Completed: completedSpec, EtcdBinaries: etcdBinaries, Groups: map[string]inspect.GroupConfig{}}
		config.Completed.EtcdClusters = []v1alpha2.EtcdClusterSpec{{
			Name: "main", Version: w.etcdFor(cmp.Or(version, w.appliedVersion)), Backups: &v1alpha2.EtcdBackupSpec{BackupStore: "s3://sim/backups"},
		}}
		for _, g := range w.groups {
			config.Groups[g.Name] = inspect.GroupConfig{MachineImage: machineImage}
		}
		for _, a := range w.addons {
			config.Addons = append(config.Addons, inspect.Addon{Name: a.name, Hash: addonHash(w, a)})
		}
		return config, nil
	})
}

func (i inspector) Spec(ctx context.Context) (inspect.Spec, error) {
	return look(ctx, i.Process, func(w *World) (inspect.Spec, error) {
		spec := writtenSpec
		if w.etcdPin != "" {
			spec.Cluster.EtcdClusters = []v1alpha2.EtcdClusterSpec{{Name: "main", Version: w.etcdPin}}
		}
		if w.Knobs.FailingCustomAddon {
			spec.Cluster.Addons = []v1alpha2.AddonSpec{{Manifest: "s3://addons/gone.yaml"}}
		}
		return spec, nil
	})
}

func (i inspector) Published(ctx context.Context) (inspect.Config, error) {
	return i.config(ctx, model.Version{}, func(_ *World, a *addon) string { return a.wanted })
}

func (i inspector) Render(ctx context.Context, version model.Version) (inspect.Config, error) {
	config, err := i.config(ctx, version, func(w *World, a *addon) string { return w.addonHash(a.name, version, model.NodesPhase) })
	if err != nil {
		return config, err
	}
	i.world.Do(func() {
		config.Resources = map[string]string{}
		for _, g := range i.world.groups {
			boot := inspect.GroupConfig{MachineImage: g.image, InstanceType: g.machineType, UserData: userData(g, nodeConfig(g, version, version))}
			boot.Etcd = g.etcdManifests(i.world.etcdSetting)
			boot.Fingerprint = inspect.Fingerprint(boot.UserData, []byte(g.image), []byte(g.machineType), []byte(boot.Etcd.Digest()))
			if i.world.hasScript(g) {
				boot.MachineImage = ""
			}
			config.Groups[g.Name], config.Resources["aws_launch_template."+g.TerraformLabel()] = boot, boot.Fingerprint
		}
	})
	return config, nil
}

func (i inspector) ReadRender(ctx context.Context, version model.Version, _ string) (inspect.Config, error) {
	return i.Render(ctx, version)
}

func (i inspector) AddonsAge(ctx context.Context) (time.Duration, error) {
	return look(ctx, i.Process, func(w *World) (time.Duration, error) {
		return time.Since(slices.MaxFunc(w.addons, func(a, b *addon) int { return a.changed.Compare(b.changed) }).changed), nil
	})
}

func (i inspector) Credentials(context.Context) (credentials model.Credentials) {
	i.world.Do(func() { credentials = i.world.Knobs.Credentials })
	return credentials
}

func (i inspector) Denials(ctx context.Context, needs []inspect.Need) ([]inspect.Denial, error) {
	return look(ctx, i.Process, func(w *World) (denials []inspect.Denial, _ error) {
		for _, need := range needs {
			if slices.Contains(w.Knobs.DeniedActions, string(need.Action)) {
				denials = append(denials, inspect.Denial{Need: need, Reason: "no policy allows " + string(need.Action)})
			}
		}
		return denials, nil
	})
}

func (i inspector) Addresses(ctx context.Context) (inspect.Addresses, error) {
	return ask(ctx, i.Process, func(*World) inspect.Addresses { return addresses })
}

func (i inspector) Pods(ctx context.Context) ([]model.Pod, error) {
	return ask(ctx, i.Process, func(w *World) (pods []model.Pod) {
		if w.Knobs.ChecksSeePods {
			w.EachNode(func(node *model.Node) { pods = append(pods, w.pods().PodsOn(node.Name)...) })
		}
		return pods
	})
}

func (i inspector) PDBs(ctx context.Context) ([]model.PDB, error) {
	return none[[]model.PDB](ctx, i)
}

func (i inspector) Webhooks(ctx context.Context) ([]inspect.Webhook, error) {
	return none[[]inspect.Webhook](ctx, i)
}

func (i inspector) NamespaceLabels(ctx context.Context) (map[string]labels.Set, error) {
	return none[map[string]labels.Set](ctx, i)
}

func (i inspector) Volumes(ctx context.Context) ([]model.Volume, error) {
	return none[[]model.Volume](ctx, i)
}

func (i inspector) Jobs(ctx context.Context) (map[model.Ref]*model.Job, error) {
	return none[map[model.Ref]*model.Job](ctx, i)
}

func (i inspector) DaemonSets(ctx context.Context) ([]model.DaemonSet, error) {
	return none[[]model.DaemonSet](ctx, i)
}

func (i inspector) DeploymentImages(ctx context.Context, _ model.Ref) ([]string, error) {
	return none[[]string](ctx, i)
}

func (i inspector) DeprecatedAPIs(ctx context.Context) ([]inspect.DeprecatedAPI, error) {
	return none[[]inspect.DeprecatedAPI](ctx, i)
}

func (i inspector) AutoScalingGroupNames(ctx context.Context) ([]string, error) {
	return constant[[]string](ctx, i, nil)
}

func (i inspector) TerminationHooks(ctx context.Context, of model.Group) ([]string, error) {
	return cloud(i).TerminationHooks(ctx, of)
}

func (i inspector) LaunchAttempts(ctx context.Context, of model.Group) ([]model.LaunchAttempt, error) {
	return look(ctx, i.Process, func(w *World) ([]model.LaunchAttempt, error) {
		return []model.LaunchAttempt{{At: time.Now(), Failed: w.group(of.Name).noCapacity}}, nil
	})
}

func (i inspector) MachineImage(ctx context.Context, id string) (*inspect.MachineImage, error) {
	return look(ctx, i.Process, func(w *World) (*inspect.MachineImage, error) {
		if id == w.Knobs.GoneImage {
			return nil, nil
		}
		return &inspect.MachineImage{Name: "ubuntu-noble-24.04", Architecture: "amd64"}, nil
	})
}

func (i inspector) FreeAddresses(ctx context.Context, _ []string) (map[string]int, error) {
	return constant(ctx, i, map[string]int{"subnet-sim": 8000})
}

func (i inspector) RolePolicy(ctx context.Context, _, _ string) ([]byte, error) {
	return constant[[]byte](ctx, i, nil)
}

var errNoMirror = errors.New("the simulated cluster has no mirror to ask")

func (inspector) HasFile(context.Context, string) (inspect.Presence, error) {
	return inspect.Absent, errNoMirror
}

func (inspector) HasImage(context.Context, string) (inspect.Presence, error) {
	return inspect.Absent, errNoMirror
}

func (i inspector) Deployments(ctx context.Context) (map[model.Ref]model.Workload, error) {
	return none[map[model.Ref]model.Workload](ctx, i)
}

func (i inspector) SelfHealing(ctx context.Context) (map[string]bool, error) {
	return ask(ctx, i.Process, func(w *World) map[string]bool { return w.Knobs.SelfHealing })
}

func (i inspector) EarlierVersions(ctx context.Context, url string) ([][]byte, error) {
	return look(ctx, i.Process, func(w *World) ([][]byte, error) {
		if !w.Knobs.KeepsVersions {
			return nil, nil
		}
		return w.group(path.Base(path.Dir(url))).overwritten, nil
	})
}

func (i inspector) Template(ctx context.Context, revision string) (model.Template, error) {
	return look(ctx, i.Process, func(w *World) (model.Template, error) { return w.templateOf(revision), nil })
}

func (w *World) templateOf(revision string) model.Template {
	for _, g := range w.groups {
		if i := slices.IndexFunc(g.described, func(t model.Template) bool { return t.Revision == revision }); i >= 0 {
			return g.described[i]
		}
	}
	return model.Template{}
}

func (i inspector) OfferedZones(ctx context.Context, _ string) ([]string, error) {
	return constant[[]string](ctx, i, nil)
}

func (i inspector) Key(ctx context.Context, name string) (inspect.Key, error) {
	return look(ctx, i.Process, func(w *World) (inspect.Key, error) {
		return inspect.Key{ID: name, State: cmp.Or(w.Knobs.KeyState, inspect.KeyEnabled)}, nil
	})
}

func (i inspector) VCPUs(ctx context.Context, _ string) (int, error) { return constant(ctx, i, 2) }

func (i inspector) Quota(ctx context.Context, _ string) (int, error) { return constant(ctx, i, 1000) }

func (i inspector) RunningInstances(ctx context.Context) (map[inspect.Purchase]int, error) {
	return constant[map[inspect.Purchase]int](ctx, i, nil)
}

func (i inspector) EtcdVolumes(ctx context.Context) ([]inspect.EtcdVolume, error) {
	return constant[[]inspect.EtcdVolume](ctx, i, nil)
}

func (i inspector) HeldRollouts(ctx context.Context) ([]model.Ref, error) {
	return none[[]model.Ref](ctx, i)
}

func (i inspector) TryPods(ctx context.Context, _ []model.Ref) (map[model.Ref]string, error) {
	return none[map[model.Ref]string](ctx, i)
}

func (i inspector) TryAddons(ctx context.Context, _ [][]byte) ([]inspect.Refusal, error) {
	return none[[]inspect.Refusal](ctx, i)
}

func (i inspector) ProtectedInstances(ctx context.Context, _ []string) ([]string, error) {
	return constant[[]string](ctx, i, nil)
}

func (i inspector) DeregistrationDelay(ctx context.Context) (time.Duration, error) {
	return look(ctx, i.Process, func(w *World) (time.Duration, error) { return w.Knobs.DeregistrationDelay, nil })
}
