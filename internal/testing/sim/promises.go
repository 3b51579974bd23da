package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (w *World) breach(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.breaches, text) {
		w.breaches = append(w.breaches, text)
	}
}

// watchSkew runs after every effect. It judges what is published, so it does not depend on a worker being launched.
func (w *World) watchSkew() {
	w.watchServersPublished()
	for _, server := range w.live(nil) {
		if !server.group.Role.ServesAPI() || server.version.IsZero() {
			continue
		}
		for _, g := range w.groups {
			if g.Role == model.Worker && server.version.Before(g.config.Version) && g.config.Version != w.options.WorkersAt {
				w.breach("skew: %s would boot %s beside an API server at %s", g.Name, g.config.Version, server.version)
			}
		}
		for _, other := range w.live(nil) {
			lag := server.version.Minor - other.version.Minor
			if !other.version.IsZero() && (lag > model.MaxKubeletLag || lag > 1 && other.group.Role.ServesAPI()) {
				w.breach("skew: a node of %s runs %s beside an API server at %s", other.group.Name, other.version, server.version)
			}
		}
	}
}

// watchServersPublished is the same promise for a control plane that goes back.
func (w *World) watchServersPublished() {
	for _, servers := range model.Where(w.groups, func(g *group) bool { return g.Role.ServesAPI() }) {
		isAhead := func(version model.Version) bool {
			return servers.config.Version.Before(version) && version != w.options.WorkersAt
		}
		for _, g := range model.Where(w.groups, func(g *group) bool { return g.Role == model.Worker }) {
			if isAhead(g.config.Version) || slices.ContainsFunc(w.live(g), func(i *instance) bool { return isAhead(i.version) }) {
				w.breach("skew: %s would boot an API server at %s, which is older than %s", servers.Name, servers.config.Version, g.Name)
			}
		}
	}
}

// watchBoot covers kube-proxy, which may be published too new as long as nothing launches.
func (w *World) watchBoot(booting *instance) {
	for _, server := range w.live(nil) {
		if booting.group.Role == model.Worker && booting.version != w.options.WorkersAt && server.node != nil && server.node.ServesAPI && server.version.Before(booting.group.config.KubeProxy) {
			w.breach("skew: a node of %s booted a kube-proxy newer than an API server", booting.group.Name)
		}
	}
}

func (w *World) watchBootable() {
	for _, g := range w.groups {
		if g.Role != model.Bastion && g.template(g.launches).ConfigHash != g.config.Hash() {
			w.breach("hash: %s cannot boot a node", g.Name)
		}
	}
}

// terminate ends an instance on behalf of the product, which must not cost a quorum or a running pod.
func (w *World) terminate(victim *instance) {
	if victim.terminated {
		return
	}
	w.watchTermination(victim)
	victim.terminated = true
	// Karpenter launches for the pods that a drain has left without room, so by now.
	if victim.group.Karpenter {
		w.pool.acted = time.Time{}
	}
}

func (w *World) watchTermination(victim *instance) {
	if victim.node != nil && !victim.drained {
		w.breach("forced eviction: %s of %s was terminated without a drain", victim.id, victim.group.Name)
	}
	for _, down := range w.membersDown((*instance).inQuorum) {
		if len(victim.group.Etcd) > 0 && down != victim.group.Name {
			w.breach("quorum: %s was terminated while the member in %s was not healthy", victim.group.Name, down)
		}
	}
}

// Breaches lists the promises that have been broken so far.
func (w *World) Breaches() (breaches []string) {
	w.Do(func() { breaches = slices.Clone(w.breaches) })
	return breaches
}

// Summary is all that two upgrades of the same cluster should agree on at the end.
type Summary struct {
	Spec, Applied model.Version
	Groups        map[string]GroupSummary
	// Addons has the hash of each applied addon.
	Addons             map[string]string
	AutoscalerReplicas int32
	PoolSpec           string
	StateLocked        bool
	EtcdPin            string
	// Partitions has that of each StatefulSet.
	Partitions []int32
}

// GroupSummary is one group's part of a Summary.
type GroupSummary struct {
	Config   model.Version
	Bootable bool
	// Image and Setting are what it launches.
	Image, Setting string
	MaxSize        int
	// Nodes describes each instance, without its name, in sorted order.
	Nodes []string
	// Replaced has the version of each node that was terminated.
	Replaced []string
}

// Summary describes the world as it is now.
func (w *World) Summary() (summary Summary) {
	w.Do(func() {
		summary = Summary{
			Spec: w.specVersion, Applied: w.appliedVersion, Groups: map[string]GroupSummary{}, Addons: map[string]string{},
			AutoscalerReplicas: w.autoscaler.replicas, StateLocked: w.stateLock != nil,
		}
		summary.EtcdPin = w.etcdPin
		for _, set := range w.sets {
			summary.Partitions = append(summary.Partitions, set.partition)
		}
		for _, a := range w.addons {
			if a.name != model.KarpenterAddon {
				summary.Addons[a.name] = a.applied
			}
		}
		if w.pool != nil {
			summary.PoolSpec = string(w.pool.spec)
		}
		for _, g := range w.groups {
			summary.Groups[g.Name] = w.summarise(g)
		}
	})
	return summary
}

func (w *World) summarise(g *group) GroupSummary {
	summary := GroupSummary{Config: g.config.Version, Bootable: g.Role == model.Bastion || g.template(g.launches).ConfigHash == g.config.Hash()}
	summary.Image, summary.MaxSize = g.images[g.launches], g.maxSize
	summary.Setting, _, _ = strings.Cut(strings.TrimPrefix(string(g.config.Raw), "Group: "+g.Name), "\n")
	for _, i := range w.instances {
		switch {
		case i.group != g:
		case !i.terminated:
			summary.Nodes = append(summary.Nodes, i.describe())
		case i.node != nil:
			summary.Replaced = append(summary.Replaced, i.version.String())
		}
	}
	slices.Sort(summary.Nodes)
	slices.Sort(summary.Replaced)
	return summary
}

// describe is just the version for a node that is in good order.
func (i *instance) describe() string {
	text := "no node"
	if i.node != nil {
		text = i.version.String()
	}
	return strings.Join(append([]string{text}, i.marks()...), " ")
}

func (i *instance) marks() (marks []string) {
	var node model.Node
	if i.node != nil {
		node = *i.node
	}
	for _, mark := range []struct {
		name    string
		present bool
	}{
		{"detached", i.detached}, {"cordoned", node.Cordoned}, {"tainted", node.Tainted}, {"needs-update", node.NeedsUpdate},
		{"held", node.ScaleDownHeld}, {"kept", node.ScaleDownDisabled}, {"repelling", node.Repels != ""},
	} {
		if mark.present {
			marks = append(marks, mark.name)
		}
	}
	return marks
}
