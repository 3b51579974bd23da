package checks

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// cluster is everything that the checks can see, as plain values for a test to change.
type cluster struct {
	model.Cluster
	options        state.Options
	gateAnswers    model.GateAnswers
	hops           []model.Hop
	kops, lastKops model.Version

	groups   []model.GroupView
	nodes    []model.Node
	failures []model.Failure
	etcdPods []model.Pod
	jobs     map[model.Ref]*model.Job
	hooks    []string

	spec              inspect.Spec
	published, future inspect.Config
	changes           model.Changes
	// asIs is the render at today's version, and earlier has the versions that the bucket keeps of every nodeupconfig.
	asIs            inspect.Config
	earlier         [][]byte
	addonsAge       time.Duration
	backup          time.Time
	backedUpEtcd    model.Version
	wanted, applied []model.Addon

	addresses   inspect.Addresses
	pods        []model.Pod
	budgets     []model.PDB
	webhooks    []inspect.Webhook
	volumes     []model.Volume
	daemonSets  []model.DaemonSet
	autoscalers []model.Autoscaler
	pools       []model.Pool
	classes     []model.NodeClass
	// autoscalerImage is that of every autoscaler.
	autoscalerImage string
	deprecated      []inspect.DeprecatedAPI

	// strayASGs belong to no group, and launchFailure is that of every group that is short.
	strayASGs     []string
	launchFailure string
	images        map[string]*inspect.MachineImage
	free          int
	policies      map[string]string
	mirrored      map[string]inspect.Presence

	// laterGroups, if set, is what a second look at AWS finds.
	laterGroups []model.GroupView
	diagnosis   []model.Finding
	deployments map[model.Ref]model.Workload
	selfHealing map[string]bool
	underway    bool

	// offered has the zones of each instance type, and keys the state of each that is not enabled.
	offered     map[string][]string
	keys        map[string]string
	keyErr      error
	quotas      map[string]int
	running     map[inspect.Purchase]int
	etcdVolumes []inspect.EtcdVolume

	credentials model.Credentials
	denied      inspect.Action
	planOnly    bool

	heldRollouts  []model.Ref
	refusedPods   map[model.Ref]string
	refusedAddons []inspect.Refusal
	protected     []string
	dryRunErr     error
	shown         *state.Shown

	// backFrom is set for a rollback of the control plane.
	backFrom          model.Version
	isOnlyServerDown  bool
	misfits           []inspect.Misfit
	staticPodProblems []string

	awsErr, apiErr, renderErr, etcdErr error
}

func v(text string) model.Version {
	version, err := model.ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return version
}

const (
	workersASG    = "nodes.example.com"
	nodesRole     = "nodes.example.com"
	standardQuota = "L-1216C47A"
)

// healthy has three control-plane nodes and two workers at 1.30.8, on their way to 1.31.9.
func healthy() *cluster {
	c := &cluster{
		Cluster: model.Cluster{Name: "example.com", Cloud: "aws", Region: "eu-west-1", Version: v("1.30.8")},
		options: state.Options{Mode: state.Direct}, kops: v("1.32.0"), lastKops: v("1.32.0"),
		spec: inspect.Spec{
			Cluster: v1alpha2.ClusterSpec{Authorization: &v1alpha2.AuthorizationSpec{RBAC: &v1alpha2.RBACAuthorizationSpec{}}},
			Groups:  map[string]v1alpha2.InstanceGroupSpec{},
		},
		published: rendered(), future: rendered(), asIs: rendered(), backup: time.Now().Add(-10 * time.Minute),
		wanted: []model.Addon{{Name: "coredns", Hash: "a"}}, applied: []model.Addon{{Name: "coredns", Hash: "a"}},
		addresses: inspect.Addresses{API: netip.MustParseAddr("100.64.0.1"), DNS: netip.MustParseAddr("100.64.0.10")},
		free:      4000, mirrored: map[string]inspect.Presence{},
		images:   map[string]*inspect.MachineImage{"ami-1": {Name: "ubuntu-noble-24.04-amd64-server", Architecture: "amd64"}},
		policies: map[string]string{nodesRole: policyOf("kms:GenerateRandom", "ec2:DescribeInstanceTypes")},
	}
	c.options.DrainTimeout.Duration, c.options.JobTimeout.Duration = 15*time.Minute, 10*time.Minute
	c.spec.Cluster.Subnets = []v1alpha2.ClusterSubnetSpec{{Name: "a", Zone: "eu-west-1a"}, {Name: "b", Zone: "eu-west-1b"}}
	c.spec.Written = map[string]specdiff.Settings{"": {}}
	c.offered = map[string][]string{"m5.large": {"eu-west-1a", "eu-west-1b"}, "m7i.4xlarge": {"eu-west-1b"}, "g5.large": {"eu-west-1a"}}
	c.quotas, c.running = map[string]int{standardQuota: 100}, map[inspect.Purchase]int{{Type: "m5.large"}: 5}
	c.etcdVolumes = []inspect.EtcdVolume{{ID: "vol-1", Name: "a.etcd-main.example.com", Cluster: "main", Member: "a", Key: "etcd-key", Attached: true}}
	c.future.WorkerRole = nodesRole
	c.future.WorkerPolicies = []model.Policy{{Role: nodesRole, Name: nodesRole, Document: []byte(c.policies[nodesRole])}}
	c.to("1.31.9")
	for _, zone := range []string{"a", "b", "c"} {
		c.addGroup("control-plane-"+zone, model.ControlPlane, 1)
	}
	c.addGroup("nodes", model.Worker, 2)
	c.addPods("web", "ReplicaSet", 2)
	return c
}

func rendered() inspect.Config {
	return inspect.Config{
		Completed: v1alpha2.ClusterSpec{
			NonMasqueradeCIDR: "100.64.0.0/10", ServiceClusterIPRange: "100.64.0.0/13", PodCIDR: "100.96.0.0/11",
			KubeDNS: &v1alpha2.KubeDNSConfig{ServerIP: "100.64.0.10"},
			EtcdClusters: []v1alpha2.EtcdClusterSpec{{
				Name: "main", Version: "3.5.21", Members: []v1alpha2.EtcdMemberSpec{{Name: "a"}}, Backups: &v1alpha2.EtcdBackupSpec{BackupStore: "s3://b/main"},
			}},
		},
		Groups: map[string]inspect.GroupConfig{}, EtcdBinaries: map[string][]string{"main": {"3.5.21", "3.6.5"}},
	}
}

func policyOf(actions ...string) string {
	statements := ""
	for _, action := range actions {
		statements += fmt.Sprintf(`{"Effect":"Allow","Action":%q,"Resource":"*"},`, action)
	}
	return `{"Statement":[` + statements + `{"Effect":"Deny","Action":"*","Resource":"arn:other"}]}`
}

// to sets the path. Only its last hop rolls the workers.
func (c *cluster) to(versions ...string) {
	c.hops = nil
	for i, version := range versions {
		c.hops = append(c.hops, model.Hop{Version: v(version), RollsWorkers: i == len(versions)-1})
	}
}

func (c *cluster) addGroup(name string, role model.Role, size int) {
	group := model.GroupView{Group: model.NewGroup(c.Name, name, role), Exists: true}
	if role == model.ControlPlane {
		group.Etcd = []string{"main"}
	}
	group.Desired, group.Subnets = size, []string{"subnet-1"}
	c.publish(&group, c.Version)
	for i := range size {
		id := fmt.Sprintf("%s-%d", name, i)
		group.Instances = append(group.Instances, model.Instance{ID: id, Revision: group.Template.Revision})
		c.nodes = append(c.nodes, model.Node{Name: id, InstanceID: id, Kubelet: c.Version, Ready: true,
			Traits: model.NodeTraits{Image: "Ubuntu 24.04 LTS", Architecture: "amd64"}, Runtime: "containerd://1.7.25"})
		if role == model.ControlPlane {
			c.etcdPods = append(c.etcdPods, model.Pod{Labels: labels.Set{"k8s-app": "etcd-manager-main"}, Node: id, Ready: true})
		}
	}
	c.Groups, c.groups = append(c.Groups, group.Group), append(c.groups, group)
	c.future.Groups[name] = inspect.GroupConfig{MachineImage: "ami-1", InstanceType: "m5.large", Containerd: v("1.7.25")}
	c.spec.Groups[name] = v1alpha2.InstanceGroupSpec{Subnets: []string{"a"}}
}

func (c *cluster) publish(group *model.GroupView, version model.Version) {
	group.Config = model.NodeConfig{Raw: []byte(group.Name + version.String()), Version: version}
	userData := "NODEUP_URL_AMD64=https://files.example/kops/1.32.0/linux/amd64/nodeup\nNodeupConfigHash: " + group.Config.Hash()
	group.Template = model.NewTemplate("lt:1", []byte(userData))
	group.Template.Image, group.Template.InstanceType = "ami-1", "m5.large"
}

// controlPlaneAt leaves the cluster as a hop that rolls no workers does.
func (c *cluster) controlPlaneAt(version string) {
	c.Version = v(version)
	for i := range 3 {
		c.publish(&c.groups[i], c.Version)
		c.nodes[i].Kubelet = c.Version
	}
}

func (c *cluster) workers() *model.GroupView { return &c.groups[3] }

func (c *cluster) addPods(app string, controller model.Kind, count int) []model.Pod {
	for i := range count {
		c.pods = append(c.pods, model.Pod{
			Namespace: "shop", Name: fmt.Sprintf("%s-%d", app, i), Node: fmt.Sprintf("nodes-%d", i%2),
			Labels: labels.Set{"app": app}, Controller: controller, Workload: app, Ready: true,
		})
	}
	return c.pods[len(c.pods)-count:]
}

// configure puts a program's settings into the spec, and so into the render.
func (c *cluster) configure(component inspect.Component) {
	c.spec.Components = append(c.spec.Components, component)
	c.future.Components = append(c.future.Components, component)
}

// edit changes one value of a map.
func edit[V any](values map[string]V, key string, change func(*V)) {
	value := values[key]
	change(&value)
	values[key] = value
}

func answer[T any](value T, err error) func() (T, error) {
	return func() (result T, _ error) {
		if err == nil {
			result = value
		}
		return result, err
	}
}

func (c *cluster) facts() Facts {
	mirrored := func(name string) (inspect.Presence, error) { return c.mirrored[name], nil }
	later := c.groups
	if c.laterGroups != nil {
		later = c.laterGroups
	}
	goesBack := !c.backFrom.IsZero()
	return Facts{
		Scope: Scope{OnlyRestores: goesBack, TakesServersBack: goesBack}, From: c.backFrom, IsOnlyServerDown: func() bool { return c.isOnlyServerDown },
		Approvals: publish.Approvals{All: c.options.AllowChanges, Shown: c.shown},
		Underway:  c.underway, PausesAutoscalers: true, FreshView: answer(model.NewView(later, c.nodes), c.apiErr),
		Cluster: c.Cluster, Options: c.options, Hops: c.hops, KopsVersion: c.kops, LastKopsVersion: answer(c.lastKops, nil),
		Gates:  func() model.GateAnswers { return c.gateAnswers },
		Groups: answer(c.groups, c.awsErr), View: answer(model.NewView(c.groups, c.nodes), c.apiErr),
		Validation: answer(c.failures, c.apiErr), Autoscalers: answer(c.autoscalers, c.apiErr),
		Pools: answer(c.pools, c.apiErr), NodeClasses: answer(c.classes, c.apiErr),
		Changes: func(model.Hop) (model.Changes, error) { return c.changes, c.renderErr },
		EtcdMembers: func() (quorum.Report, error) {
			return quorum.Inspect(context.Background(), etcdOf{c}, model.NewView(c.groups, c.nodes), "")
		},
		PlanOnly: c.planOnly, Estimate: func() time.Duration { return time.Hour },
		WantedAddons: answer(c.wanted, nil), AppliedAddons: answer(c.applied, c.apiErr),
		Inspected: Inspected{
			Spec: answer(c.spec, nil), Published: answer(c.published, nil),
			Future:    func(model.Hop) (inspect.Config, error) { return answer(c.future, c.renderErr)() },
			RenderAt:  func(model.Version) (inspect.Config, error) { return answer(c.asIs, c.renderErr)() },
			AddonsAge: answer(c.addonsAge, nil), Diagnosis: answer(c.diagnosis, nil),
			Deployments: answer(c.deployments, c.apiErr), SelfHealing: answer(c.selfHealing, c.apiErr),
			EarlierVersions: func(string) ([][]byte, error) { return c.earlier, c.awsErr },
			OfferedZones:    func(name string) ([]string, error) { return c.offered[name], c.awsErr },
			Key: func(name string) (inspect.Key, error) {
				return inspect.Key{ID: cmp.Or(name, "default-key"), State: cmp.Or(c.keys[name], inspect.KeyEnabled)}, cmp.Or(c.keyErr, c.awsErr)
			},
			VCPUs: func(name string) (int, error) {
				return map[bool]int{true: 2, false: 16}[strings.HasSuffix(name, ".large")], c.awsErr
			},
			Quota:            func(code string) (int, error) { return c.quotas[code], c.awsErr },
			RunningInstances: answer(c.running, c.awsErr), EtcdVolumes: answer(c.etcdVolumes, c.awsErr),
			Backups: func(string) (model.Backups, error) { return backupsOf(c.backup, c.backedUpEtcd), c.awsErr },

			Addresses: answer(c.addresses, c.apiErr), Pods: answer(c.pods, c.apiErr),
			PDBs: answer(c.budgets, c.apiErr), Webhooks: answer(c.webhooks, c.apiErr), Volumes: answer(c.volumes, c.apiErr),
			NamespaceLabels: answer(map[string]labels.Set{"shop": {"name": "shop"}}, c.apiErr),
			DaemonSets:      answer(c.daemonSets, c.apiErr), DeprecatedAPIs: answer(c.deprecated, c.apiErr),
			DeploymentImages: func(model.Ref) ([]string, error) { return []string{c.autoscalerImage}, c.apiErr },

			AutoScalingGroupNames: answer(c.strayASGs, c.awsErr),
			TerminationHooks:      func(model.Group) ([]string, error) { return c.hooks, c.awsErr }, Jobs: answer(c.jobs, c.apiErr),
			Template: func(string) (model.Template, error) { return model.Template{}, c.awsErr },
			LaunchAttempts: func(model.Group) ([]model.LaunchAttempt, error) {
				return []model.LaunchAttempt{{Failed: c.launchFailure != "", Message: c.launchFailure}}, c.awsErr
			},
			MachineImage:  func(id string) (*inspect.MachineImage, error) { return c.images[id], c.awsErr },
			FreeAddresses: func([]string) (map[string]int, error) { return map[string]int{"subnet-1": c.free}, c.awsErr },
			RolePolicy: func(_, name string) ([]byte, error) {
				if c.policies[name] == "" {
					return nil, c.awsErr
				}
				return []byte(c.policies[name]), c.awsErr
			},
			Credentials: func() model.Credentials { return c.credentials },
			Denials: func(needs []inspect.Need) (denials []inspect.Denial, _ error) {
				for _, need := range model.Where(needs, func(need inspect.Need) bool { return need.Action == c.denied }) {
					denials = append(denials, inspect.Denial{Need: need, Reason: "no policy allows it"})
				}
				return denials, c.awsErr
			},
			HeldRollouts: answer(c.heldRollouts, c.apiErr),
			TryPods:      func([]model.Ref) (map[model.Ref]string, error) { return c.refusedPods, cmp.Or(c.apiErr, c.dryRunErr) },
			TryAddons:    func([][]byte) ([]inspect.Refusal, error) { return c.refusedAddons, cmp.Or(c.apiErr, c.dryRunErr) },
			ProtectedInstances: func(ids []string) ([]string, error) {
				return model.Where(ids, func(id string) bool { return slices.Contains(c.protected, id) }), c.awsErr
			},
			Misfits:           func(model.Boot, model.Version) ([]inspect.Misfit, error) { return c.misfits, c.dryRunErr },
			StaticPodProblems: func(model.Boot) ([]string, error) { return c.staticPodProblems, nil },
			HasFile:           mirrored, HasImage: mirrored,
		},
	}
}

// etcdOf answers for a cluster that is seen from outside its VPC.
type etcdOf struct{ *cluster }

func (e etcdOf) StaticPods(context.Context, []string) ([]model.Pod, error) {
	return e.etcdPods, e.apiErr
}
func (e etcdOf) CheckEtcdOn(context.Context, string, []string) error { return e.etcdErr }
func (e etcdOf) CheckEtcd(context.Context) error                     { return e.etcdErr }
func (etcdOf) EtcdHealthAt(context.Context, string) (model.EtcdHealth, error) {
	return model.EtcdUnreachable, nil
}

func withRollingUpdate(settings model.RollingUpdate) func(*cluster) {
	return func(c *cluster) { c.Groups[3].RollingUpdate, c.workers().RollingUpdate = settings, settings }
}
