// Package inspect describes what the checks look at beyond the shared model: the configuration that kops renders,
// the workloads, and the AWS resources around the machines.
package inspect

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// Spec is a cluster and its instance groups as the user wrote them, without kops's defaults.
type Spec struct {
	Cluster v1alpha2.ClusterSpec
	Groups  map[string]v1alpha2.InstanceGroupSpec
	// Components has each section that configures a Kubernetes program.
	Components []Component
	// Written has the settings of each group by its name, and the cluster's by "".
	Written map[string]specdiff.Settings
}

// EtcdVersion is "" unless the spec pins that cluster's.
func (s Spec) EtcdVersion(name string) string {
	for _, etcd := range s.Cluster.EtcdClusters {
		if etcd.Name == name {
			return etcd.Version
		}
	}
	return ""
}

// Config is what kops makes of a Spec: either as it is published now, or as it would be rendered for a hop.
type Config struct {
	// Completed is the cluster's spec with every default filled in.
	Completed  v1alpha2.ClusterSpec
	Components []Component
	// Settings are those of Completed that are in no group's.
	Settings specdiff.Settings
	// Groups has, by name, each group whose instances become Nodes.
	Groups map[string]GroupConfig
	Addons []Addon
	// ControlPlaneImages are those of etcd's manifests and of the other static pods that are published whole.
	ControlPlaneImages []string
	// EtcdBinaries gives, by etcd cluster, the versions that its manifests can run.
	EtcdBinaries map[string][]string
	// EtcdLinks gives, by etcd cluster, the binary that really runs for each of those that is only another name for a later patch.
	EtcdLinks map[string]map[string]string
	// WorkerRole is the workers' role, if kops manages it, and WorkerPolicies its inline policies. Only a render has them.
	WorkerRole     string
	WorkerPolicies []model.Policy
	// Resources has a digest of each that kops renders, by its terraform address. Only a render has them.
	Resources map[string]string
}

// GroupConfig is what one group's instances boot with.
type GroupConfig struct {
	// Only a render has the ID of the AMI, the instance type and the user data.
	MachineImage, InstanceType string
	UserData                   []byte
	RootVolumeSize             int
	// Fingerprint is the same for each render that gives the group the same machines.
	Fingerprint string
	Settings    specdiff.Settings
	Etcd        model.EtcdManifests
	model.Registration
	// CompletesHook is set if its instances wait, as they launch, for nodeup to complete a warm pool's lifecycle hook.
	CompletesHook bool
	// Containerd is the version that nodeup installs, or zero if the machine image brings its own.
	Containerd model.Version
	// Gossip is set if its instances find the control plane, and their configuration, through AWS and not by DNS.
	Gossip bool
	// FileAssets has the paths of those that nodeup writes.
	FileAssets []string
	// Files has, by architecture, the URLs that an instance downloads.
	Files map[string][]string
}

// FileAssetPath is where nodeup writes one, given its name and the path in its spec.
func FileAssetPath(name, written string) string {
	return cmp.Or(written, path.Join("/srv/kubernetes/assets", name))
}

// Kubelet and KubeProxy complete the programs that model names.
const (
	Kubelet   = "kubelet"
	KubeProxy = "kube-proxy"
)

// Component is the configuration of one Kubernetes program.
type Component struct {
	Program string
	// Group is set if it is for one instance group only.
	Group string
	// Section is its place in the spec, as `kops edit --set` spells it.
	Section string
	Image   string
	// Fields names every setting that has a value.
	Fields []string
	Gates  map[string]string
	// Plugins has the API server's lists of admission plugins, by field.
	Plugins map[string][]string
}

// Addon is one of kops's addons, with the images that it runs.
type Addon struct {
	Name   string
	Hash   string
	Images []string
	// Manifest may hold secrets.
	Manifest []byte
}

// EtcdVersion is that of one etcd cluster, or zero if it cannot be read.
func (c Config) EtcdVersion(name string) (version model.Version, exists bool) {
	for _, etcd := range c.Completed.EtcdClusters {
		if etcd.Name == name {
			version, _ = model.ParseVersion(etcd.Version)
			return version, true
		}
	}
	return version, false
}

// Images lists, sorted and each once, every container image that the configuration names.
func (c Config) Images() []string {
	images := slices.Clone(c.ControlPlaneImages)
	for _, component := range c.Components {
		images = append(images, component.Image)
	}
	for _, addon := range c.Addons {
		images = append(images, addon.Images...)
	}
	if kubelet := c.Completed.Kubelet; kubelet != nil {
		images = append(images, kubelet.PodInfraContainerImage)
	}
	if containerd := c.Completed.Containerd; containerd != nil && containerd.SandboxImage != nil {
		images = append(images, *containerd.SandboxImage)
	}
	slices.Sort(images)
	return slices.DeleteFunc(slices.Compact(images), func(image string) bool { return image == "" })
}

// SortedKeys keeps map order out of what is reported.
func SortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
