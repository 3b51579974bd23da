package model

import (
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Role is an instance group's role, spelled as in kops's flags and S3 keys.
type Role string

// The roles that kops has.
const (
	ControlPlane Role = "control-plane"
	APIServer    Role = "apiserver"
	Worker       Role = "node"
	Bastion      Role = "bastion"
)

// ServesAPI reports whether nodes of this role run an API server.
func (r Role) ServesAPI() bool { return r == ControlPlane || r == APIServer }

// Group is a kops instance group.
type Group struct {
	Name string
	Role Role
	// ASG is the name of its Auto Scaling group and of its launch template.
	ASG       string
	Karpenter bool
	// Etcd names the etcd clusters that have a member in this group.
	Etcd []string
	// RollingUpdate has the cluster's settings where the group has none.
	RollingUpdate RollingUpdate
	// Goal is set by a run, and is no part of the spec.
	Goal Goal
}

// NewGroup names the group's AWS resources as kops does.
func NewGroup(cluster, name string, role Role) Group {
	infix := "."
	switch role {
	case ControlPlane:
		infix = ".masters."
	case APIServer:
		infix = ".apiservers."
	}
	return Group{Name: name, Role: role, ASG: name + infix + cluster}
}

// TerraformLabel is the name of its launch template and its Auto Scaling group in kops's terraform code.
func (g Group) TerraformLabel() string {
	label := strings.ReplaceAll(g.ASG, ".", "-")
	if strings.IndexFunc(label, unicode.IsDigit) == 0 {
		return "prefix_" + label
	}
	return label
}

// MayHoldEtcd reports whether a machine of the group may run an etcd member, whatever the spec says of it.
func (g Group) MayHoldEtcd() bool { return g.Role == ControlPlane || len(g.Etcd) > 0 }

// StaticPods names the pods that a node of the group must run, if it serves the API.
func (g Group) StaticPods() []string {
	if !g.Role.ServesAPI() {
		return nil
	}
	components := []string{KubeAPIServer}
	if g.Role == ControlPlane {
		components = append(components, KubeControllerManager, KubeScheduler)
	}
	for _, etcd := range g.Etcd {
		components = append(components, EtcdComponent(etcd))
	}
	return components
}

// Key is the place of one of the group's files, under the cluster's configBase.
func (g Group) Key(file string) string { return path.Join("igconfig", string(g.Role), g.Name, file) }

// Cluster is what the state store says that a cluster should be.
type Cluster struct {
	Name    string
	Created time.Time
	Cloud   string
	Region  string
	Version Version
	// ConfigBase is the URL under which kops publishes what nodes read.
	ConfigBase string
	Channel    string
	// ManagedAutoscaler and Karpenter tell whether kops's own addons are on.
	ManagedAutoscaler bool
	Karpenter         bool
	// Groups is sorted by name.
	Groups []Group
	// Spec is the cluster and its groups exactly as stored, as one YAML stream.
	Spec []byte
}

// Folder is the key prefix of ConfigBase in its bucket.
func (c Cluster) Folder() string {
	_, folder, _ := strings.Cut(strings.TrimPrefix(c.ConfigBase, "s3://"), "/")
	return strings.Trim(folder, "/")
}

// GroupsOf returns the groups that have one of the roles, in the order of the roles.
func (c Cluster) GroupsOf(roles ...Role) []Group {
	var groups []Group
	for _, role := range roles {
		for _, group := range c.Groups {
			if group.Role == role {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// APIGroups returns the groups that run API servers, the control plane's first.
func (c Cluster) APIGroups() []Group { return c.GroupsOf(ControlPlane, APIServer) }

// StaticPods names, each once, those of all its groups.
func (c Cluster) StaticPods() (components []string) {
	for _, group := range c.Groups {
		components = append(components, group.StaticPods()...)
	}
	slices.Sort(components)
	return slices.Compact(components)
}

// KubeletGroups returns every group whose instances become Nodes.
func (c Cluster) KubeletGroups() []Group { return c.GroupsOf(ControlPlane, APIServer, Worker) }

// KarpenterGroups returns the groups whose instances Karpenter launches.
func (c Cluster) KarpenterGroups() []Group {
	return Where(c.Groups, func(g Group) bool { return g.Karpenter })
}

// Addon identifies one revision of a kops addon.
type Addon struct {
	Name, ID, Hash string
	// MarksAllNodes means that kops marks every Node for replacement when it updates the addon. Only the state store says so.
	MarksAllNodes bool
}

// Key is the place of the addon's manifest, under the cluster's configBase.
func (a Addon) Key() string { return path.Join("addons", a.Name, a.ID+".yaml") }

// Phase says whose configuration an update publishes.
type Phase string

// The two phases of an upgrade.
const (
	// ControlPlanePhase changes everything but what workers boot from.
	ControlPlanePhase Phase = "control-plane"
	// NodesPhase changes everything.
	NodesPhase Phase = "nodes"
)

// Scope is what a direct update covers.
type Scope struct {
	Phase Phase
	// Only, if set, replaces the phase's choice of groups. In the first phase, the workers among them get the kubelet PinnedTo.
	Only     []Group
	PinnedTo Version
}

// Hop is one stop on the way to the target version.
type Hop struct {
	Version      Version `json:"version"`
	RollsWorkers bool    `json:"rollsWorkers"`
}

// Replaces reports whether the hop gives the group new instances.
func (h Hop) Replaces(group Group) bool {
	return group.Role.ServesAPI() || group.Role == Worker && h.RollsWorkers && !group.Goal.LeftOut
}

// MaxKubeletLag is how many minor versions a kubelet may be behind the API server.
const MaxKubeletLag = 3
