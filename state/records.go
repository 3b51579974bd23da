package state

import "time"

// Expected is how the run last left the things that other people can also write.
type Expected struct {
	// Spec names the attachment that holds the cluster's spec and its instance groups.
	Spec string `json:"spec,omitempty"`
	// Templates has the launch template of each instance group.
	Templates map[string]Template `json:"templates,omitempty"`
	// Changing names a write of ours that has begun and whose result is not recorded yet.
	Changing string `json:"changing,omitempty"`
	// PublishedAt is when our last update was seen to have ended.
	PublishedAt time.Time `json:"publishedAt,omitzero"`
}

// Template identifies a launch template version and the nodeupconfig that it boots.
type Template struct {
	Revision   string `json:"revision"`
	ConfigHash string `json:"configHash,omitempty"`
}

// UndoKind names a temporary change.
type UndoKind string

// The temporary changes that a run makes.
const (
	// UndoReplicas scales a Deployment back to Replicas.
	UndoReplicas UndoKind = "replicas"
	// UndoScaleDownHold removes our annotations from every node that has them.
	UndoScaleDownHold UndoKind = "scale-down-hold"
	// UndoPoolLimit and UndoPoolDisruption put Original back at Field in the spec of one of Karpenter's pools.
	UndoPoolLimit      UndoKind = "pool-limit"
	UndoPoolDisruption UndoKind = "pool-disruption"
	// UndoLentBudgets deletes every PodDisruptionBudget that has our label.
	UndoLentBudgets UndoKind = "lent-budgets"
)

// Undo is what it takes to reverse a temporary change. It is stored before that change is made.
type Undo struct {
	Kind      UndoKind `json:"kind"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name,omitempty"`
	Replicas  int32    `json:"replicas,omitempty"`
	// PoolKind is NodePool or Provisioner. Field is a dotted path, and Original is JSON, or empty if the field was absent.
	PoolKind string `json:"poolKind,omitempty"`
	Field    string `json:"field,omitempty"`
	Original string `json:"original,omitempty"`
}

// TerraformCall is a terraform command of ours that was not seen to end, and so may have left the state locked.
type TerraformCall struct {
	// Who and Operation are spelled as terraform spells them in a lock.
	Who       string    `json:"who"`
	Operation string    `json:"operation"`
	StartedAt time.Time `json:"startedAt"`
	// DeadBy is the latest time, on the same clock, at which it can have taken the lock. The next holder sets it.
	DeadBy time.Time `json:"deadBy,omitzero"`
}

// Cure is a repair that the run made by itself. It is stored before it is made.
type Cure struct {
	Time    time.Time `json:"time"`
	Finding string    `json:"finding"`
	Key     string    `json:"key"`
	Action  string    `json:"action"`
}

// EtcdBackup is the newest backup of one etcd cluster, as a hop found it before its first control-plane node went.
type EtcdBackup struct {
	Hop     string `json:"hop"`
	Cluster string `json:"cluster"`
	Store   string `json:"store"`
	// Name is empty if there was none, or if the store could not be read.
	Name string `json:"name,omitempty"`
	// Lasting is the newest one that etcd-manager keeps for more than an hour.
	Lasting string `json:"lasting,omitempty"`
	// Version is that of the etcd which the backup was taken from, if that is known.
	Version string `json:"version,omitempty"`
	Members int    `json:"members,omitempty"`
}

// EtcdPin is what a rollback has written into the spec, to keep kops from lowering etcd along with Kubernetes.
type EtcdPin struct {
	// Versions is by etcd cluster.
	Versions map[string]string `json:"versions"`
	// Until is a version of Kubernetes for which kops chooses those by itself.
	Until string `json:"until"`
}

// HeldSet is a StatefulSet, with the partition that it had.
type HeldSet struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Partition *int32 `json:"partition,omitempty"`
}

// IsSame goes by the name.
func (s HeldSet) IsSame(other HeldSet) bool {
	return s.Namespace == other.Namespace && s.Name == other.Name
}

// Instance names a machine for a hook. Node is empty if it has none.
type Instance struct {
	ID    string `json:"id"`
	Node  string `json:"node,omitempty"`
	Group string `json:"group"`
}
