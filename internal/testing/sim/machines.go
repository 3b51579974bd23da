package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// advance catches up with the clock. It runs before every look and every change, so nothing needs a goroutine.
func (w *World) advance() {
	now := time.Now()
	for _, i := range w.live(nil) {
		if !i.endsAt.IsZero() && !now.Before(i.endsAt) {
			i.terminated = true
		}
		if i.node != nil && !i.frozenUntil.IsZero() {
			i.node.Ready = !now.Before(i.frozenUntil)
		}
		if i.group.Role == model.Bastion || !i.joined.IsZero() {
			continue
		}
		// nodeup reads its configuration halfway through the boot, and keeps trying if the hash is wrong.
		if due := i.launched.Add(w.options.BootTime / 2); i.version.IsZero() && !now.Before(due) {
			if i.group.template(i.template).ConfigHash != i.group.config.Hash() {
				i.configured = now
				continue
			}
			i.version, i.etcdSetting = i.group.config.Version, i.group.etcdSetting
			i.hasAddonPod = i.group.Role == model.ControlPlane && w.kopsHasAddonPod()
			w.watchBoot(i)
			if i.configured.IsZero() {
				i.configured = due
			}
		}
		if due := i.configured.Add(w.options.BootTime / 2); !i.version.IsZero() && !now.Before(due) && !w.neverJoins(i) {
			i.joined = due
			i.node = &model.Node{Name: "node-" + i.id, InstanceID: i.id, InternalIP: i.id, Kubelet: i.version, Created: due, Ready: true, ServesAPI: i.group.Role.ServesAPI()}
			if w.hasScript(i.group) {
				i.node.Labels = map[string]string{"pool": PoolName}
				i.node.NodePool = PoolName
			}
		}
	}
	for _, a := range w.addons {
		if a.applied != a.wanted && now.Sub(a.changed) >= w.options.AddonDelay && w.apiIsUp() && !w.Knobs.FrozenAddons && !a.stuck && !strings.HasSuffix(a.wanted, Broken) {
			w.applyAddon(a)
		}
	}
	w.advanceEtcdManager(now)
	w.watchWayBack()
	w.advanceWorkloads()
}

func (w *World) neverJoins(i *instance) bool {
	return i.etcdSetting == Broken || w.Knobs.NeverJoins != nil && w.Knobs.NeverJoins(i.group.Name, i.version, i.group.images[i.template])
}

func (w *World) applyAddon(a *addon) {
	// kops records an addon only if it is healthy at once, and otherwise applies it again a minute later.
	if a.name == autoscalerAddon && w.autoscaler.replicas == 0 {
		w.autoscaler.replicas, a.changed = 2, time.Now().Add(time.Minute-w.options.AddonDelay)
		return
	}
	a.applied = a.wanted
	switch a.name {
	case autoscalerAddon:
		w.autoscaler.replicas = 2
	case model.KarpenterAddon:
		w.applyKarpenterAddon()
	case markingAddon:
		for _, node := range w.nodes() {
			node.NeedsUpdate = true
		}
	}
}

// refill launches what each Auto Scaling group lacks.
func (w *World) refill() {
	for _, g := range w.groups {
		if g.Karpenter {
			w.runKarpenter()
			continue
		}
		if g.noCapacity {
			continue
		}
		members := slices.DeleteFunc(w.live(g), func(i *instance) bool { return i.detached || !i.endsAt.IsZero() })
		for range g.desired - len(members) {
			w.launch(g, g.launches)
		}
	}
}

func (w *World) launch(g *group, template int) {
	w.instances = append(w.instances, &instance{id: fmt.Sprintf("i-%04d", len(w.instances)), group: g, template: template, launched: time.Now()})
}

func (w *World) nodes() []*model.Node {
	var nodes []*model.Node
	for _, i := range w.live(nil) {
		if i.node != nil {
			nodes = append(nodes, i.node)
		}
	}
	return nodes
}

func (w *World) apiIsUp() bool {
	return time.Now().After(w.outageUntil) && w.hasQuorum() && slices.ContainsFunc(w.nodes(), func(n *model.Node) bool { return n.ServesAPI })
}

// The methods below disturb the world. Call them under Do, or from Knobs.Fault.

// ScaleUp adds a worker to the nth worker group, as something that we cannot pause would.
func (w *World) ScaleUp(n int) {
	g := w.group(fmt.Sprintf("nodes-%c", 'a'+n))
	g.desired++
	g.maxSize = max(g.maxSize, g.desired)
	w.refill()
}

// SetCapacity decides whether EC2 has instances for a group.
func (w *World) SetCapacity(name string, available bool) { w.group(name).noCapacity = !available }

// LoseInstance ends the oldest instance of a group without warning.
func (w *World) LoseInstance(name string) {
	if live := w.live(w.group(name)); len(live) > 0 {
		live[0].terminated = true
	}
	w.refill()
}

// Outage takes the Kubernetes API down for a while.
func (w *World) Outage(duration time.Duration) { w.outageUntil = time.Now().Add(duration) }

// EditSpec changes a field of the spec other than the version.
func (w *World) EditSpec(note string) { w.specNote = note }

// EditGroup changes a group's spec. Where a value is empty, that stays.
func (w *World) EditGroup(name, image, setting string) {
	g := w.group(name)
	g.image, g.setting = cmp.Or(image, g.image), cmp.Or(setting, g.setting)
}

// SetMachineType changes that in a group's spec.
func (w *World) SetMachineType(name, machineType string) { w.group(name).machineType = machineType }

// DeleteGroup removes a group from the spec and from AWS.
func (w *World) DeleteGroup(name string) {
	for _, i := range w.live(w.group(name)) {
		i.terminated = true
	}
	w.groups = slices.DeleteFunc(w.groups, func(g *group) bool { return g.Name == name })
}

// ImageOf returns the image that a Node was launched from.
func (w *World) ImageOf(node model.Node) string {
	i := w.instance(node.InstanceID)
	return i.group.images[i.template]
}

// SetSpecVersion changes the spec's version, as `kops replace` would.
func (w *World) SetSpecVersion(version model.Version) { w.specVersion = version }

// TouchTemplate gives a group a new template version with the same user data.
func (w *World) TouchTemplate(name string) {
	g := w.group(name)
	g.addTemplate(g.templates[g.launches], g.images[g.launches], g.template(g.launches).InstanceType)
}

// SetAutoscalerReplicas scales the autoscaler, as a user or a GitOps controller would.
func (w *World) SetAutoscalerReplicas(replicas int32) { w.autoscaler.replicas = replicas }

// EachNode visits the Nodes, and may change them.
func (w *World) EachNode(visit func(*model.Node)) {
	for _, node := range w.nodes() {
		visit(node)
	}
}

// UseKopsSinceTheStart makes a release the operator's, and the one that has last updated the cluster.
func (w *World) UseKopsSinceTheStart(release string) {
	w.Knobs.KopsRelease, w.builtWith = release, release
}
