package model

import (
	"encoding/json"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// AutoscalerKind names an autoscaler.
type AutoscalerKind string

// The autoscalers that we recognise.
const (
	ClusterAutoscaler AutoscalerKind = "cluster-autoscaler"
	Karpenter         AutoscalerKind = "karpenter"
)

// Autoscaler is the Deployment of a node autoscaler.
type Autoscaler struct {
	Kind      AutoscalerKind
	Namespace string
	Name      string
	// Replicas is what the Deployment asks for, and Pods what still runs.
	Replicas int32
	Pods     int32
	Manager  Manager
}

func (a Autoscaler) String() string { return a.Namespace + "/" + a.Name }

// Manager is whatever keeps an object as it wants it, and so may undo a pause.
type Manager struct {
	// Name is empty if there is no sign of one.
	Name string
	// Suspend is the command that stops it, if there is one.
	Suspend string
	// Application is set for Argo CD. It begins with a namespace, unless it is in Argo CD's own.
	Application string
}

// PoolKind is the kind of object that tells Karpenter what to launch.
type PoolKind string

// The kinds of pool.
const (
	NodePool PoolKind = "NodePool"
	// Provisioner is that of Karpenter 0.31, which kops installs up to 1.33.
	Provisioner PoolKind = "Provisioner"
	// BetaNodePool is that of Karpenter 0.32 to 0.37, whose budgets cannot tell drift from consolidation.
	BetaNodePool PoolKind = "NodePool (v1beta1)"
)

// Pool is a NodePool or a Provisioner.
type Pool struct {
	Kind PoolKind
	Name string
	// Class names a NodePool's EC2NodeClass.
	Class string
	// Spec is the object's spec, in JSON.
	Spec    json.RawMessage
	Manager Manager
}

func (p Pool) String() string { return string(p.Kind) + " " + p.Name }

// Field returns the JSON at a dotted path in the spec. If there is none, it returns "", and as absent the
// shortest part of the path that is missing.
func (p Pool) Field(path string) (value, absent string) {
	current, keys := p.Spec, strings.Split(path, ".")
	for i, key := range keys {
		var object map[string]json.RawMessage
		if json.Unmarshal(current, &object) != nil || object[key] == nil {
			return "", strings.Join(keys[:i+1], ".")
		}
		current = object[key]
	}
	return string(current), ""
}

// StoppedAutoscalers has a sentence for each autoscaler or pool that cannot add a node.
func StoppedAutoscalers(autoscalers []Autoscaler, pools []Pool) (stopped []string) {
	for _, autoscaler := range autoscalers {
		if autoscaler.Replicas == 0 {
			stopped = append(stopped, autoscaler.String()+" has 0 replicas, so it adds no node")
		}
	}
	for _, pool := range pools {
		if limit, _ := pool.Field(pool.LimitField()); strings.Trim(limit, `"`) == "0" {
			stopped = append(stopped, pool.String()+" has a limit of 0, so it adds no node")
		}
	}
	return stopped
}

// LimitField is the path of the limit that stops all launches when it is zero.
func (p Pool) LimitField() string {
	if p.Kind == Provisioner {
		return "limits.resources.cpu"
	}
	// A pool of fixed size takes no other limit.
	if replicas, _ := p.Field("replicas"); replicas != "" {
		return "limits.nodes"
	}
	return "limits.cpu"
}

// Replicas is the size of a static NodePool, and otherwise 0.
func (p Pool) Replicas() int {
	text, _ := p.Field("replicas")
	replicas, _ := strconv.Atoi(text)
	return replicas
}

// HasNoRoomToDrift holds for a static NodePool that is at its limit. Karpenter launches a replacement first, or not at all.
func (p Pool) HasNoRoomToDrift() bool {
	text, _ := p.Field("limits.nodes")
	limit, err := resource.ParseQuantity(strings.Trim(text, `"`))
	// A limit of zero is a pause, such as our own between two hops.
	return err == nil && !limit.IsZero() && limit.Value() <= int64(p.Replicas())
}

// NodeClass is an EC2NodeClass. Its user data says which instance group its nodes boot as, if any.
type NodeClass struct {
	Name       string
	Group      string
	ConfigHash string
	// ByKops is set for one that kops generates, as it does from 1.36.
	ByKops bool
}

// NewNodeClass reads kops's boot settings from the user data.
func NewNodeClass(name string, userData []byte, byKops bool) NodeClass {
	return NodeClass{Name: name, Group: bootSetting(userData, groupLine), ConfigHash: bootSetting(userData, hashLine), ByKops: byKops}
}

// KarpenterAddon is the name of kops's addon.
const KarpenterAddon = "karpenter.sh"

// HasGeneratedPools reports whether a kops release puts NodePools, and their user data, into the cluster's Karpenter addon.
func (c Cluster) HasGeneratedPools(kops Version) bool {
	return c.Karpenter && len(c.KarpenterGroups()) > 0 && !kops.Before(Version{Major: 1, Minor: 36})
}
