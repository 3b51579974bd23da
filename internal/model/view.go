package model

import (
	"fmt"
	"slices"
)

// GroupView is an instance group as it stands in EC2 and S3.
type GroupView struct {
	Group
	// Exists is false for a group that has no Auto Scaling group, as one of Karpenter's never has.
	Exists bool
	ScalingGroup
	Config NodeConfig
}

// Bootable reports whether an instance launched now would accept the group's nodeupconfig.
func (g GroupView) Bootable() bool {
	return g.Role == Bastion || g.Config.Raw != nil && g.Template.ConfigHash == g.Config.Hash()
}

// IsAheadOf reports whether a node launched now would run anything newer than an API server at version.
func (g GroupView) IsAheadOf(version Version) bool {
	return version.Before(g.Config.Version) || version.Before(g.Config.KubeProxy)
}

// Unpublished says why an instance launched now would not become a node at version, or returns "".
func (g GroupView) Unpublished(version Version) string {
	switch {
	case !g.Exists && !g.Karpenter:
		return fmt.Sprintf("%s has no Auto Scaling group", g.Name)
	case g.Role == Bastion:
		return ""
	case g.Config.Version != version:
		return fmt.Sprintf("the nodeupconfig of %s is for Kubernetes %s", g.Name, g.Config.Version)
	case !g.Bootable():
		return fmt.Sprintf("the user data of %s does not carry the hash of its nodeupconfig", g.Name)
	}
	return ""
}

// View is a cluster at one moment: some of its groups, and all of its Nodes.
type View struct {
	Groups     []GroupView
	Nodes      []Node
	byInstance map[string]Node
}

// NewView matches Nodes with instances.
func NewView(groups []GroupView, nodes []Node) View {
	view := View{Groups: groups, Nodes: nodes, byInstance: make(map[string]Node, len(nodes))}
	for _, node := range nodes {
		view.byInstance[node.InstanceID] = node
	}
	return view
}

// NodeOf returns an instance's Node, if it has joined.
func (v View) NodeOf(instance Instance) (Node, bool) {
	node, joined := v.byInstance[instance.ID]
	return node, joined
}

// Outdated returns the instances that do not run what their group now launches.
func (v View) Outdated(group GroupView) []Instance {
	return Where(group.Instances, func(instance Instance) bool { return v.isOutdated(group, instance) })
}

// Stale returns the instances that are outdated, or that an addon has marked for replacement.
func (v View) Stale(group GroupView) []Instance {
	return Where(group.Instances, func(instance Instance) bool {
		return v.isOutdated(group, instance) || v.byInstance[instance.ID].NeedsUpdate
	})
}

func (v View) isOutdated(group GroupView, instance Instance) bool {
	node, joined := v.NodeOf(instance)
	return instance.Detached || instance.Revision != group.Template.Revision ||
		joined && !instance.Warm && node.Kubelet != group.Config.Version
}

// Stranded returns the instances that can never join, because they were launched for an earlier nodeupconfig.
// That includes those in a warm pool, which a scale-up would take first.
// While the group is not bootable there are none, since a replacement would fare no better.
func (v View) Stranded(group GroupView) []Instance {
	if group.Role == Bastion || !group.Bootable() {
		return nil
	}
	return Where(group.Instances, func(instance Instance) bool {
		_, joined := v.NodeOf(instance)
		return !joined && instance.ConfigHash != "" && instance.ConfigHash != group.Template.ConfigHash
	})
}

// Kubelets returns, oldest first and each once, the versions on the groups' nodes that have one of the roles.
func (v View) Kubelets(roles ...Role) []Version {
	var versions []Version
	for _, group := range v.Groups {
		if slices.Contains(roles, group.Role) {
			versions = append(versions, v.KubeletsOf(group)...)
		}
	}
	slices.SortFunc(versions, Version.Compare)
	return slices.Compact(versions)
}

// HasWorkersAhead reports whether someone has let workers join that are a minor version ahead of an API server.
// Their pods cannot start, so kops's validation fails, and kops will roll nothing until the control plane is done.
func (v View) HasWorkersAhead() bool {
	servers := v.Kubelets(ControlPlane, APIServer)
	return len(servers) > 0 && slices.ContainsFunc(v.Nodes, func(node Node) bool { return !node.ServesAPI && node.Kubelet.Minor > servers[0].Minor })
}

// LaunchesWorkersAhead reports whether a worker launched now would run anything newer than the oldest API server.
func (v View) LaunchesWorkersAhead() bool {
	servers := v.Kubelets(ControlPlane, APIServer)
	return slices.ContainsFunc(v.Groups, func(g GroupView) bool { return g.Role == Worker && (len(servers) == 0 || g.IsAheadOf(servers[0])) })
}

// KubeletsOf returns, oldest first and each once, the versions on one group's nodes.
func (v View) KubeletsOf(group GroupView) []Version {
	var versions []Version
	for _, instance := range group.Instances {
		if node, joined := v.NodeOf(instance); joined && !node.Kubelet.IsZero() {
			versions = append(versions, node.Kubelet)
		}
	}
	slices.SortFunc(versions, Version.Compare)
	return slices.Compact(versions)
}

// Where returns the items that keep selects.
func Where[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
