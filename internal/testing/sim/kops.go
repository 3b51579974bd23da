package sim

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

type kops struct{ *Process }

func (k kops) Release() (release string) {
	k.world.Do(func() { release = k.world.Knobs.KopsRelease })
	return release
}

func (k kops) Version() model.Version {
	version, _ := model.ParseVersion(k.Release())
	return version
}

func (k kops) SetVersion(ctx context.Context, version model.Version) error {
	return k.change(ctx, "set version", func(w *World) { w.specVersion = version })
}

// task is one write of an update. They are independent, so a crash can fall between any two.
type task struct {
	model.Change
	apply func(*World)
}

func publishAddon(a *addon, hash string) func(*World) {
	return func(*World) { a.wanted, a.changed = hash, time.Now() }
}

func publishKarpenter(manifest []byte) func(*World) {
	return func(w *World) {
		w.pool.manifest = manifest
		if len(manifest) == 0 {
			w.breach("destroyed: the NodePool was left out of kops's addon")
		}
	}
}

// tasks lists what a direct update to version would write.
func (w *World) tasks(version model.Version, scope model.Scope) []task {
	var tasks []task
	var manifest []byte
	if w.pool != nil && !w.filterLeaks() {
		// kops keeps the published objects of a group that it does not update.
		manifest = w.pool.manifest
	}
	add := func(address string, kind model.ChangeKind, apply func(*World)) {
		tasks = append(tasks, task{model.Change{Address: address, Action: "update", Kind: kind}, apply})
	}
	if w.appliedVersion != version {
		add("ManagedFile/cluster-completed.spec", model.Content, func(w *World) { w.appliedVersion = version })
	}
	for _, g := range w.groups {
		config := nodeConfig(g, version, version)
		isListed := slices.ContainsFunc(scope.Only, func(listed model.Group) bool { return listed.Name == g.Name })
		if scope.Only != nil && !isListed {
			continue
		}
		if scope.Phase == model.ControlPlanePhase && g.Role == model.Worker {
			if !isListed {
				continue
			}
			// kops's guard pins the kubelet, and not kube-proxy.
			config = nodeConfig(g, scope.PinnedTo, version)
		}
		if g.Karpenter {
			manifest = karpenterManifest(userData(g, config))
		}
		if !bytes.Equal(config.Raw, g.config.Raw) {
			add("ManagedFile/nodeupconfig-"+g.Name, model.Content, func(*World) { g.overwritten, g.config = append(g.overwritten, g.config.Raw), config })
		}
		if len(g.Etcd) > 0 && g.etcdSetting != w.etcdSetting {
			add("ManagedFile/"+g.EtcdTask("main"), model.Content, g.publishEtcd([]byte(w.etcdSetting)))
		}
		if data := userData(g, config); !g.hasTemplate(g.launches, data, g.image, g.machineType) {
			add("LaunchTemplate/"+g.ASG, model.Routine, func(*World) { g.addTemplate(data, g.image, g.machineType) })
		}
	}
	for _, a := range w.addons {
		hash := w.addonHash(a.name, version, scope.Phase)
		if a.name == model.KarpenterAddon {
			hash = manifestHash(manifest)
			if !bytes.Equal(manifest, w.pool.manifest) {
				add("AddonManifest/addons-karpenter.sh", model.Content, publishKarpenter(manifest))
			}
		}
		if hash != a.wanted {
			add("ManagedFile/addons-"+a.name, model.Content, publishAddon(a, hash))
		}
	}
	return tasks
}

func (w *World) dryRun(version model.Version, scope model.Scope) (model.Changes, error) {
	if failures := w.Knobs.DryRunFailures; len(failures) > 0 {
		w.Knobs.DryRunFailures = failures[1:]
		return nil, failures[0]
	}
	changes := slices.Clone(w.Knobs.ExtraChanges)
	for _, t := range w.tasks(version, scope) {
		changes = append(changes, t.Change)
	}
	return changes, nil
}

func (k kops) DryRun(ctx context.Context, scope model.Scope) (model.Changes, error) {
	return look(ctx, k.Process, func(w *World) (model.Changes, error) { return w.dryRun(w.specVersion, scope) })
}

func (k kops) PreviewDryRun(ctx context.Context, version model.Version) (model.Changes, error) {
	return look(ctx, k.Process, func(w *World) (model.Changes, error) { return w.dryRun(version, model.Scope{Phase: model.NodesPhase}) })
}

func (k kops) Update(ctx context.Context, scope model.Scope) error {
	tasks, err := look(ctx, k.Process, func(w *World) ([]task, error) {
		if w.options.Terraform {
			w.breach("a direct update was run on a cluster that terraform manages")
		}
		return w.tasks(w.specVersion, scope), nil
	})
	if err != nil {
		return err
	}
	return k.perform(ctx, tasks)
}

func (p *Process) perform(ctx context.Context, tasks []task) error {
	for _, t := range tasks {
		if err := p.sleep(ctx, time.Second); err != nil {
			return err
		}
		if err := p.change(ctx, "write "+t.Address, t.apply); err != nil {
			return err
		}
	}
	return nil
}

func (k kops) Prune(ctx context.Context) error {
	return k.change(ctx, "prune", func(w *World) { w.Knobs.ExtraChanges = nil })
}

func (k kops) Validate(ctx context.Context) ([]model.Failure, error) {
	return ask(ctx, k.Process, func(w *World) []model.Failure { return w.failures(nil) })
}

// failures are those that hold up the roll of one group or, if it is nil, all of them.
func (w *World) failures(rolling *group) []model.Failure {
	var failures []model.Failure
	for _, g := range w.groups {
		if (rolling == nil || g == rolling) && w.scalingGroup(g).IsShort() {
			failures = append(failures, model.Failure{Type: "InstanceGroup", Name: g.Name, Message: g.Name + " did not have enough nodes"})
		}
	}
	for _, i := range w.live(nil) {
		if i.node != nil && !i.node.ServesAPI && slices.ContainsFunc(w.nodes(), func(n *model.Node) bool { return n.ServesAPI && n.Kubelet.Minor < i.version.Minor }) {
			failures = append(failures, model.Failure{Type: "Pod", Name: "kube-system/agent-" + i.id, Message: "a critical pod is pending"})
		}
		for _, pod := range model.Where(w.addonPods(i), func(pod model.Pod) bool { return !pod.Ready }) {
			failures = append(failures, model.Failure{Type: "Pod", Name: pod.String(), Message: pod.Name + " is not ready"})
		}
		relevant := rolling == nil || i.group == rolling || i.group.Role == model.ControlPlane
		if relevant && i.node != nil && !i.node.Ready {
			failures = append(failures, model.Failure{Type: "Node", Name: i.node.Name, Message: i.node.Name + " is not ready"})
		}
		if relevant && i.node == nil && !i.detached && i.group.Role != model.Bastion {
			failures = append(failures, model.Failure{Type: "Machine", Name: i.id, Message: i.id + " has not yet joined"})
		}
	}
	return failures
}

func (g *group) hasTemplate(index int, userData []byte, image, machineType string) bool {
	template := g.template(index)
	return bytes.Equal(userData, template.UserData) && image == template.Image && machineType == template.InstanceType
}

// KopsUpdate is `kops update cluster --yes`, by someone else. Call it under Do.
func (w *World) KopsUpdate() {
	for _, t := range w.tasks(w.specVersion, model.Scope{Phase: model.NodesPhase}) {
		t.apply(w)
	}
}
