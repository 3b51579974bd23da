package model

import (
	"fmt"
	"iter"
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

// CurrentImage is the AMI that its Auto Scaling group launches, if it has one.
func (g GroupView) CurrentImage() string {
	if !g.Exists {
		return ""
	}
	return g.Template.Image
}

// IsAheadOf reports whether a node launched now would run anything newer than an API server at version.
func (g GroupView) IsAheadOf(version Version) bool {
	return version.Before(g.Config.Version) || version.Before(g.Config.KubeProxy)
}

// IsNew holds for a group of workers that is in the spec, and that no update has created yet.
func (g GroupView) IsNew() bool { return g.Role == Worker && !g.Exists && !g.Karpenter }

// Unpublished says why an instance launched now would not become a node at version, or returns "".
func (g GroupView) Unpublished(version Version) string {
	switch restore := g.Goal.Restore; {
	case g.Goal.Held:
		return ""
	case restore != nil && !g.Launches(*restore):
		return fmt.Sprintf("%s does not launch its earlier configuration", g.Name)
	case restore != nil:
		return ""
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

// StaticPodFaults says which of the group's static pods are missing from a node's pods, unready, or at the wrong version.
func (g GroupView) StaticPodFaults(node *Node, pods []Pod) []string {
	versioned := []string{KubeAPIServer, KubeControllerManager, KubeScheduler}
	var faults []string
	for _, component := range g.StaticPods() {
		i := slices.IndexFunc(pods, func(pod Pod) bool { return pod.Node == node.Name && pod.Component() == component })
		switch {
		case i < 0:
			faults = append(faults, fmt.Sprintf("%s has no %s pod", node.Name, component))
		case !pods[i].Ready || pods[i].Terminating():
			faults = append(faults, fmt.Sprintf("%s on %s is not ready", component, node.Name))
		case node.Kubelet == g.Config.Version && slices.Contains(versioned, component) && pods[i].Version != node.Kubelet:
			faults = append(faults, fmt.Sprintf("%s on %s runs %s, not %s", component, node.Name, pods[i].Version, node.Kubelet))
		}
	}
	return faults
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

// A Selector picks the instances of a group that need replacing: View.Outdated or View.Stale.
type Selector func(View, GroupView) []Instance

// GroupsWith returns the groups in which selects finds anything.
func (v View) GroupsWith(selects Selector) []GroupView {
	return Where(v.Groups, func(group GroupView) bool { return len(selects(v, group)) > 0 })
}

// Outdated returns the instances that do not run what their group now launches.
func (v View) Outdated(group GroupView) []Instance {
	return Where(group.Instances, func(instance Instance) bool { return v.isOutdated(group, instance) })
}

// Stale returns the instances that are outdated, or that an addon has marked for replacement.
func (v View) Stale(group GroupView) []Instance {
	return Where(group.Instances, func(instance Instance) bool {
		return v.isOutdated(group, instance) || v.byInstance[instance.ID].NeedsUpdate && !group.Goal.LeftOut && group.Goal.Restore == nil
	})
}

func (v View) isOutdated(group GroupView, instance Instance) bool {
	node, joined := v.NodeOf(instance)
	serves := joined && instance.State != Warmed
	switch goal := group.Goal; {
	case goal.LeftOut:
		return false
	case instance.State == Detached, group.BootedOtherEtcd(instance):
		return true
	case goal.Restore != nil:
		return !group.goesBackTo(instance) || !AdmitsType(goal.Restore.Overrides, instance) || serves && goal.Restore.Version.Before(node.Kubelet)
	case group.Role == Worker && !AdmitsType(group.Overrides, instance):
		return true
	}
	// kops writes a new version at every update where it cannot read a setting back.
	isOfTemplate := instance.Revision == group.Template.Revision || instance.Digest != "" && instance.Digest == group.Template.Digest
	return !isOfTemplate ||
		serves && (node.Kubelet != group.Config.Version || instance.LaunchedAt.Before(group.Goal.LaunchedAfter))
}

// goesBackTo reports whether an instance runs what its group is being taken back to.
func (g GroupView) goesBackTo(instance Instance) bool {
	restore := g.Goal.Restore
	if restore.Digest != "" && instance.Digest != "" {
		return instance.Digest == restore.Digest
	}
	// Going back adds a version to the template, and what was launched before the one that is undone stays.
	return instance.Revision == g.Template.Revision || !IsNewer(instance.Revision, restore.Revision)
}

// Kept returns the instances of a group that going back leaves running.
func (v View) Kept(group GroupView) []Instance {
	if group.Goal.Restore == nil {
		return nil
	}
	replaced := v.Replaced(group, false)
	return Where(group.Instances, func(instance Instance) bool { return !slices.Contains(replaced, instance) })
}

// Replaced returns the instances that a run would replace, if the group's launch template is about to change or is not.
func (v View) Replaced(group GroupView, templateChanges bool) []Instance {
	switch restore := group.Goal.Restore; {
	case group.Goal.LeftOut:
		return nil
	case restore != nil:
		if !group.HasTemplateOf(*restore) {
			group.Template.Revision = "yet to be added"
		}
		// An old one that is detached goes back into its group.
		return Where(v.Stale(group), func(i Instance) bool { return i.State != Detached || !restore.Launched(i) })
	case templateChanges:
		return group.Instances
	}
	return v.Stale(group)
}

// LeftOutNodes has the names of the Nodes that are in a group which the run leaves out.
func (v View) LeftOutNodes() map[string]bool {
	names := map[string]bool{}
	for _, group := range Where(v.Groups, func(g GroupView) bool { return g.Goal.LeftOut }) {
		for _, instance := range group.Instances {
			if node, joined := v.NodeOf(instance); joined {
				names[node.Name] = true
			}
		}
	}
	return names
}

// Stranded returns the instances that can never join, because they were launched for an earlier nodeupconfig.
// That includes those in a warm pool, which a scale-up would take first.
// While the group is not bootable there are none, since a replacement would fare no better.
func (v View) Stranded(group GroupView) []Instance {
	return Where(group.Instances, func(instance Instance) bool {
		_, joined := v.NodeOf(instance)
		return !joined && group.Strands(instance)
	})
}

// Strands reports whether an instance can never join, if it has not done so yet.
func (g GroupView) Strands(instance Instance) bool {
	return g.Role != Bastion && instance.ConfigHash != "" && instance.ConfigHash != g.Template.ConfigHash && g.Bootable()
}

// Drifted returns the nodes of Karpenter's NodePools that do not run version. From 1.34 kops calls them all up to date.
func (v View) Drifted(version Version) []Node {
	var goal Goal
	for _, group := range Where(v.Groups, func(g GroupView) bool { return g.Karpenter }) {
		goal = group.Goal
	}
	return Where(v.Nodes, func(node Node) bool {
		return node.NodePool != "" && !goal.LeftOut && node.Kubelet != goal.VersionIn(version)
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

// ServersBehind names the API servers that are not at version yet. The view must be of their groups alone.
func (v View) ServersBehind(version Version) (behind []string) {
	for _, group := range v.Groups {
		for _, instance := range group.Instances {
			// One that is still booting may have read the old configuration.
			node, joined := v.NodeOf(instance)
			if joined && node.Kubelet.Before(version) || !joined && instance.State != Warmed && instance.ConfigHash != group.Config.Hash() {
				behind = append(behind, instance.ID+" of "+group.Name)
			}
		}
	}
	// An instance that is shutting down, or that is in no group, can still be serving.
	for _, node := range v.Nodes {
		if node.ServesAPI && node.Ready && node.Kubelet.Before(version) {
			behind = append(behind, fmt.Sprintf("node %s runs %s", node.Name, node.Kubelet))
		}
	}
	return behind
}

// ServerFaults says what is wrong with the groups that run API servers, given their static pods.
func (v View) ServerFaults(pods []Pod) (faults []string) {
	for _, group := range Where(v.Groups, func(g GroupView) bool { return g.Role.ServesAPI() }) {
		if group.IsShort() {
			faults = append(faults, fmt.Sprintf("%s has %d of %d instances", group.Name, len(group.Members()), group.Desired))
		}
		for _, instance := range group.Members() {
			if node, joined := v.NodeOf(instance); joined && node.Ready {
				faults = append(faults, group.StaticPodFaults(&node, pods)...)
			} else {
				faults = append(faults, fmt.Sprintf("%s of %s has no Ready Node", instance.ID, group.Name))
			}
		}
	}
	return faults
}

// DownAndDue has the names by which kops's validation complains of the workers that an upgrade to version replaces anyway.
// For one that is not Ready, those are the instance, its Node and its pods. For one whose template has been superseded, as
// a bad canary's is after an abort, they are the pods that end with it.
func (v View) DownAndDue(version Version, pods []Pod) map[string]bool {
	names, superseded := map[string]bool{}, map[string]bool{}
	for _, group := range Where(v.Groups, func(g GroupView) bool { return g.Role == Worker }) {
		for _, instance := range group.Instances {
			node, joined := v.NodeOf(instance)
			if !joined {
				continue
			}
			if !node.Ready && (node.Kubelet != version || v.isOutdated(group, instance)) {
				names[instance.ID], names[node.Name] = true, true
			}
			superseded[node.Name] = !group.Goal.LeftOut && instance.Digest != "" && instance.Digest != group.Template.Digest
		}
	}
	for i := range pods {
		pod := &pods[i]
		endsWithBadNode := superseded[pod.Node] && pod.Pinned()
		if names[pod.Node] || endsWithBadNode {
			names[pod.String()] = true
		}
	}
	return names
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

// IsAheadOf reports whether a group launches or runs anything newer than an API server at version.
func (v View) IsAheadOf(group GroupView, version Version) bool {
	return group.IsAheadOf(version) || slices.ContainsFunc(v.KubeletsOf(group), version.Before)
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

// Pointers yields the items without copying them.
func Pointers[T any](items []T) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := range items {
			if !yield(&items[i]) {
				return
			}
		}
	}
}
