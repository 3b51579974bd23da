// Package sim is a kops cluster in memory, for tests that need thousands of upgrades. It stands behind the same
// interfaces as the real clients, runs on the virtual clock of testing/synctest, and watches the product's promises.
// It proves our logic; only the lab proves that kops behaves as it is modelled here. The product never links it.
package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// ClusterName is the name of every simulated cluster.
const ClusterName = "sim.k8s.local"

// Options describe a cluster. The zero value has one control-plane node and no workers.
type Options struct {
	Version      model.Version
	ControlPlane int
	// Workers has the size of each worker group.
	Workers []int
	// WorkersAt gives the workers another version, as an upgrade that someone left half done would.
	WorkersAt model.Version
	// MixedImages gives each worker group a machine image of its own.
	MixedImages bool
	Bastion     bool
	Terraform   bool
	// Autoscaler adds kops's cluster-autoscaler addon, with two replicas.
	Autoscaler bool
	// Karpenter adds a group of two nodes that it manages.
	Karpenter Generation
	// MarkingAddon adds an addon that, like a CNI, marks every node as stale when it is updated.
	MarkingAddon bool
	// OutsideVPC keeps API servers from being reached at their own addresses.
	OutsideVPC bool
	BootTime   time.Duration
	AddonDelay time.Duration
}

// World is a cluster, with its AWS account and state store.
type World struct {
	// etcdSetting and addonSetting are the spec's.
	etcdSetting, addonSetting string

	options Options
	mu      sync.Mutex

	created     time.Time
	builtWith   string
	specVersion model.Version
	// specNote stands for any other field of the spec.
	specNote       string
	appliedVersion model.Version
	groups         []*group
	instances      []*instance
	addons         []*addon
	autoscaler     deployment
	pool           *pool
	objects        map[string]object
	stateLock      *stateLock
	outageUntil    time.Time
	workloads      workloads
	etcdManager    etcdManager
	// etcdPin is the version in the spec, if it has one.
	etcdPin       string
	hasHadNewEtcd bool
	sets          []*statefulSet

	disconnectedUntil map[Service]time.Time

	// Knobs are set by tests, under Do.
	Knobs Knobs

	effects    []Effect
	counts     map[string]int
	processes  int
	lastActor  int
	pastActors []int
	breaches   []string
}

// Knobs make the world misbehave.
type Knobs struct {
	// Fault decides what becomes of each effect. It is called with the world locked, just before the effect.
	Fault func(Effect) Fault
	// AfterEffect is called just after each effect that has landed, with the world still locked.
	AfterEffect func(Effect)
	// BlockedDrain makes every drain of a worker by kops or Karpenter run into a budget that never allows it.
	BlockedDrain bool
	// NeverTerminate makes kops exit 0 without replacing anything.
	NeverTerminate bool
	// NoSurge puts maxSurge: 0 into the spec.
	NoSurge bool
	// NoPortForward refuses port-forwards, as a role without that permission would.
	NoPortForward bool
	// StaleRead decides whether a read misses the launch template version that was written at a time.
	StaleRead func(written time.Time) bool
	// TagLag is how long EC2 misses the tag of an instance that we have detached, and KopsTagLag how long it does for kops alone.
	TagLag, KopsTagLag time.Duration
	// TerminationHook is how long an instance that is ended through its group runs on.
	TerminationHook time.Duration
	// Credentials describes the operator's. By default they never expire.
	Credentials model.Credentials
	// DeniedActions are those that AWS says beforehand it would refuse.
	DeniedActions []string
	// Unconditional makes the store ignore the conditions on writes.
	Unconditional bool
	// FrozenAddons keeps the addon manager from applying anything.
	FrozenAddons bool
	// FailingCustomAddon gives the spec an addon of the user's own, which can never be applied.
	FailingCustomAddon bool
	// ChecksSeePods shows the applications to the checks. By default the engine meets their trouble unwarned.
	ChecksSeePods bool
	// DeregistrationDelay is that of the Services' load balancers.
	DeregistrationDelay time.Duration
	// DryRunFailures are the answers to kops's next dry runs.
	DryRunFailures []error
	// ExtraChanges are added to every dry run until a prune.
	ExtraChanges model.Changes
	// Finding is what diagnosis reports. If it has a cure, that ends it, unless it is Incurable.
	Finding   *model.Finding
	Incurable bool
	// BrokenDaemonSet reports the nodes on which a DaemonSet fails.
	BrokenDaemonSet func(model.Node) bool
	// KeepsVersions turns on the state store's versioning.
	KeepsVersions bool
	// GoneImage is an AMI that has been deregistered.
	GoneImage string
	// NewEtcdFrom is the Kubernetes version from which kops chooses the next minor of etcd.
	NewEtcdFrom model.Version
	// Misfits are what an older API server says of the cluster's objects.
	Misfits []inspect.Misfit
	// NeverJoins decides which instances of a group never get a Node, by their version and image.
	NeverJoins func(group string, version model.Version, image string) bool
	// MoreSpec has lines that are added to the spec.
	MoreSpec string
	// KeyState is that of the key for EBS, and SelfHealing what Argo CD's applications say.
	KeyState    string
	SelfHealing map[string]bool
	// Manager is what the autoscalers' objects say manages them.
	Manager     model.Manager
	KopsRelease string
	Recommended []model.Version
}

type group struct {
	model.Group
	desired, maxSize int
	// image, machineType and setting are the spec's.
	image, machineType, setting string
	// etcdSetting is the one that is published.
	etcdSetting string
	etcdWritten time.Time
	// overwritten has the nodeupconfigs that a bucket with versions would keep.
	overwritten [][]byte
	// templates has the user data of each version, images its image, and launches the index of the one in use.
	templates [][]byte
	images    []string
	launches  int
	config    model.NodeConfig
	// described has each version as AWS shows it, which is too slow to work out at every look.
	described []model.Template
	// written is when the last version was added.
	written    time.Time
	noCapacity bool
}

func (g *group) addTemplate(userData []byte, image, machineType string) {
	g.launches, g.written = g.addVersion(userData, image, machineType), time.Now()
}

// addVersion returns the index of the new version, and does not put it to use.
func (g *group) addVersion(userData []byte, image, machineType string) int {
	index := len(g.templates)
	template := model.NewTemplate(fmt.Sprintf("lt-%s:%d", g.Name, index+1), userData)
	template.Image, template.InstanceType = image, machineType
	template.Digest = inspect.Fingerprint(userData, []byte(image), []byte(machineType))
	g.templates, g.images, g.described = append(g.templates, userData), append(g.images, image), append(g.described, template)
	return index
}

type instance struct {
	id          string
	group       *group
	template    int
	launched    time.Time
	hasAddonPod bool
	detached    bool
	tagged      time.Time
	terminated  bool
	// version is zero until it has read a nodeupconfig that it accepts, at configured.
	version     model.Version
	configured  time.Time
	etcdSetting string
	node        *model.Node
	joined      time.Time
	drained     bool

	frozenUntil, hungUntil time.Time
	// endsAt is set while a lifecycle hook holds up its termination.
	endsAt time.Time
}

type addon struct {
	name            string
	wanted, applied string
	changed         time.Time
	stuck           bool
}

type deployment struct {
	replicas int32
	// stopped is when it was scaled to zero; its pods take a moment to go.
	stopped time.Time
}

const (
	autoscalerAddon = "cluster-autoscaler"
	addonID         = "k8s"
	markingAddon    = "networking"
)

// New builds a healthy cluster. It must be called inside a synctest bubble.
func New(options Options) *World {
	options.Version = cmp.Or(options.Version, model.Version{Major: 1, Minor: 30, Patch: 8})
	options.BootTime = cmp.Or(options.BootTime, 10*time.Second)
	options.AddonDelay = cmp.Or(options.AddonDelay, 5*time.Second)
	w := &World{
		options: options, created: time.Now().UTC(), specVersion: options.Version, appliedVersion: options.Version,
		objects: map[string]object{}, counts: map[string]int{}, disconnectedUntil: map[Service]time.Time{},
		Knobs: Knobs{KopsRelease: "1.32.0"},
	}
	for i := range max(options.ControlPlane, 1) {
		w.addGroup(fmt.Sprintf("control-plane-%c", 'a'+i), model.ControlPlane, 1)
	}
	for i, size := range options.Workers {
		w.addGroup(fmt.Sprintf("nodes-%c", 'a'+i), model.Worker, size)
	}
	if options.Bastion {
		w.addGroup("ssh", model.Bastion, 1)
	}
	for _, name := range w.addonNames() {
		hash := w.addonHash(name, options.Version, model.NodesPhase)
		w.addons = append(w.addons, &addon{name: name, wanted: hash, applied: hash})
	}
	if options.Autoscaler {
		w.autoscaler.replicas = 2
	}
	if options.Karpenter != 0 {
		w.addKarpenter()
		w.launch(w.pool.group, 0)
		w.launch(w.pool.group, 0)
	}
	w.builtWith = w.Knobs.KopsRelease
	w.refill()
	time.Sleep(time.Hour)
	w.advance()
	return w
}

func (w *World) addGroup(name string, role model.Role, size int) {
	g := &group{Group: model.NewGroup(ClusterName, name, role), desired: size, maxSize: size, image: machineImage, machineType: "m5.large"}
	if w.options.MixedImages {
		g.image = "ami-" + name
	}
	if role == model.ControlPlane {
		g.Etcd = []string{"main", "events"}
	}
	g.config = nodeConfig(g, w.specVersion, w.specVersion)
	if role == model.Worker && !w.options.WorkersAt.IsZero() {
		g.config = nodeConfig(g, w.options.WorkersAt, w.options.WorkersAt)
	}
	g.addVersion(userData(g, g.config), g.image, g.machineType)
	w.groups = append(w.groups, g)
}

func nodeConfig(g *group, kubelet, proxy model.Version) model.NodeConfig {
	if g.Role == model.Bastion {
		return model.NodeConfig{}
	}
	raw := fmt.Appendf(nil, "Group: %s%s\nKubeProxy: %s\nKubernetesVersion: %s\n", g.Name, g.setting, proxy, kubelet)
	return model.NodeConfig{Raw: raw, Version: kubelet, KubeProxy: proxy}
}

func userData(g *group, config model.NodeConfig) []byte {
	if g.Role == model.Bastion {
		return nil
	}
	return fmt.Appendf(nil, "#!/bin/bash\nInstanceGroupName: %s\nNodeupConfigHash: %s\n", g.Name, config.Hash())
}

func (g *group) template(index int) model.Template { return g.described[index] }

func (w *World) addonNames() []string {
	names := []string{"kops-controller"}
	if w.options.Autoscaler {
		names = append(names, autoscalerAddon)
	}
	if w.options.MarkingAddon {
		names = append(names, markingAddon)
	}
	return names
}

// addonHash follows kops: the autoscaler's manifest lists the worker groups, unless a filter has left them out.
func (w *World) addonHash(name string, version model.Version, phase model.Phase) string {
	if name == autoscalerAddon && phase == model.ControlPlanePhase && w.filterLeaks() {
		return version.Series() + "-no-groups"
	}
	return version.Series() + w.addonSetting
}

func (w *World) filterLeaks() bool { return !strings.HasPrefix(w.Knobs.KopsRelease, "1.37.") }

// AddStuckAddon publishes an addon that kops never records as applied. Call it under Do.
func (w *World) AddStuckAddon(name string) {
	w.addons = append(w.addons, &addon{name: name, wanted: w.specVersion.Series(), stuck: true})
}

func (w *World) group(name string) *group {
	return w.groups[slices.IndexFunc(w.groups, func(g *group) bool { return g.Name == name })]
}

// live returns the instances that exist, of one group or, if g is nil, of all.
func (w *World) live(g *group) []*instance {
	var live []*instance
	for _, i := range w.instances {
		if !i.terminated && (g == nil || i.group == g) {
			live = append(live, i)
		}
	}
	return live
}

// Do runs change with the world locked and up to date.
func (w *World) Do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	change()
	w.refill()
}
