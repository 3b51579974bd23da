package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"
)

// Options describes a lab. The zero value is the smallest cluster: kops 1.37.0
// in direct mode, Kubernetes 1.32.8, one control-plane node and one worker.
type Options struct {
	// KopsVersion is the kops that creates the cluster, and the one in Env.
	KopsVersion       string
	KubernetesVersion string
	// Terraform creates the cluster with terraform, in Lab.TerraformDir.
	Terraform bool
	// Provider6 gives terraform that major version of the AWS provider, and not 5.
	Provider6 bool

	// ControlPlaneNodes is 1 or 3. Each has a group, control-plane-<zone>.
	ControlPlaneNodes int
	// Workers defaults to one group named "nodes", of one node or in a strict lab three.
	Workers []WorkerGroup
	// APIServerNodes is the size of an APIServer-role group named "apiserver".
	APIServerNodes int
	// Bastion adds a group named "bastions" and makes the subnets private.
	Bastion bool
	// ClusterAutoscaler enables kops's addon. Its pods do nothing: see ScaleUp.
	ClusterAutoscaler bool
	// Networking is a value for kops's --networking. The default, "cni",
	// installs no addon and so costs the least CPU.
	Networking string
	// Set holds more values for kops edit cluster --set, applied before the
	// cluster is first built.
	Set []string

	// BootDelay is the time from an instance's launch to its boot; 2 s by default.
	BootDelay time.Duration
	// PodDelay is how long a new pod stays Pending, once the cluster is built.
	PodDelay time.Duration
	// AddonDelay is how long a changed addon waits to be applied. A real cluster
	// takes up to a minute; the default is no wait.
	AddonDelay time.Duration
	// HashGrace is how long user data and nodeupconfig may disagree before that
	// is a breach. The default, 90 s, outlasts an apply on a busy machine.
	HashGrace time.Duration
	// OutsideVPC makes the instances' own addresses unreachable, as from a laptop.
	OutsideVPC bool

	// ServiceAccounts has the API server refuse a pod whose ServiceAccount is missing, as a strict lab's always does.
	ServiceAccounts bool
	// Create, if it is set, makes the cluster in the lab's place, with at least CreateFlags. It returns once kops has built it.
	Create func(*Lab) error
	// NoCluster gives only an AWS account with a state store, in which no instance ever boots.
	NoCluster bool

	// Strict makes the lab as unforgiving as production, as docs/development/lab.md describes.
	// It implies three control-plane nodes and OutsideVPC.
	Strict bool
	// Real gives each instance a real kubelet, containerd and kube-proxy, and needs root. It implies OutsideVPC.
	Real bool
	// OldNodesLackNewEtcd gives the first real machines only the etcd that they run, as an earlier kops would have.
	OldNodesLackNewEtcd bool
	// Dir receives the logs and all other files, and is left in place. By
	// default it is a temporary directory, removed by Close unless Start failed.
	Dir string
	// Progress receives a line for each stage of Start and each event after it.
	Progress io.Writer
}

// WorkerGroup is a Node-role instance group.
type WorkerGroup struct {
	Name string
	Size int
	// MaxSize defaults to two more than Size, which leaves room for ScaleUp.
	MaxSize int
	// WarmPool is the number of stopped instances kept ready.
	WarmPool int
	// MaxSurge is the group's rollingUpdate.maxSurge, such as "100%".
	MaxSurge string
	// Set holds values for kops edit instancegroup --set.
	Set []string
	// ARM gives the group arm64 machines.
	ARM bool
}

// hasOwnServers holds where each control-plane machine runs etcd members and an API server. Otherwise one of each stands for all.
func (o Options) hasOwnServers() bool { return o.Strict || o.Real }

func (o Options) withDefaults() (Options, error) {
	o.KopsVersion = cmp.Or(o.KopsVersion, "1.37.0")
	if o.Real {
		o.KubernetesVersion = cmp.Or(o.KubernetesVersion, "1.33.4")
	}
	o.KubernetesVersion = cmp.Or(o.KubernetesVersion, "1.32.8")
	if o.Strict {
		o.ControlPlaneNodes, o.OutsideVPC = 3, true
	}
	o.OutsideVPC = o.OutsideVPC || o.Real
	if o.hasOwnServers() && o.APIServerNodes > 0 {
		return o, errors.New("a strict lab, or one with real nodes, has no APIServer-role group")
	}
	o.ControlPlaneNodes = cmp.Or(o.ControlPlaneNodes, 1)
	o.Networking = cmp.Or(o.Networking, "cni")
	o.BootDelay = cmp.Or(o.BootDelay, 2*time.Second)
	o.HashGrace = cmp.Or(o.HashGrace, 90*time.Second)
	// With a discovery store, kops runs controllers on the workers, and their two replicas may not share a zone.
	if len(o.Workers) == 0 && o.Strict {
		o.Workers = []WorkerGroup{{Name: "nodes", Size: 3}}
	}
	if len(o.Workers) == 0 {
		o.Workers = []WorkerGroup{{Name: "nodes", Size: 1}}
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	if o.ControlPlaneNodes != 1 && o.ControlPlaneNodes != 3 {
		return o, fmt.Errorf("a lab has 1 or 3 control-plane nodes, not %d", o.ControlPlaneNodes)
	}
	return o, nil
}
