package state

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

// RunState is how far a run has come.
type RunState string

// The states of a run.
const (
	Running RunState = "running"
	Waiting RunState = "waiting"
	Failed  RunState = "failed"
	Done    RunState = "done"
	Aborted RunState = "aborted"
)

// StepState is how far a step has come.
type StepState string

// The states of a step.
const (
	StepPending StepState = "pending"
	StepRunning StepState = "running"
	StepWaiting StepState = "waiting"
	StepFailed  StepState = "failed"
	StepDone    StepState = "done"
)

// RunKind says what a run is for.
type RunKind string

// The kinds of run. A journal that names none is of an upgrade.
const (
	KindUpgrade RunKind = "upgrade"
	// KindRoll publishes what is pending at the version that the control plane has already.
	KindRoll RunKind = "roll"
	// KindRollback takes workers back to what they booted before an earlier run.
	KindRollback RunKind = "rollback"
	// KindControlPlaneRollback takes the control plane back too.
	KindControlPlaneRollback RunKind = "control-plane-rollback"
)

// GoesBack holds for either rollback.
func (k RunKind) GoesBack() bool { return k == KindRollback || k == KindControlPlaneRollback }

// Run is one upgrade, roll or rollback, over however many processes it takes. It holds no secret and no absolute path.
type Run struct {
	ID      string  `json:"id"`
	Cluster string  `json:"cluster"`
	Kind    RunKind `json:"kind,omitempty"`
	// ClusterCreated tells this cluster from an earlier one of the same name, since the journal outlives both.
	ClusterCreated time.Time `json:"clusterCreated"`
	From           string    `json:"from"`
	To             string    `json:"to"`
	Hops           []Hop     `json:"hops"`
	State          RunState  `json:"state"`
	StartedAt      time.Time `json:"startedAt"`
	EndedAt        time.Time `json:"endedAt,omitzero"`
	// Stop says why the last process stopped short.
	Stop *Stop `json:"stop,omitempty"`
	// Paused is set if that stop was a pause.
	Paused *Pause `json:"paused,omitempty"`
	// Aborting is set from the moment that an abort begins.
	Aborting bool `json:"aborting,omitempty"`
	// Remarks say what the operator must know of how the run, or its abort, left the cluster.
	Remarks []string `json:"remarks,omitempty"`

	KopsVersion string `json:"kopsVersion"`
	// Environment has the variables that affect what kops renders: a digest where the value may be secret.
	Environment map[string]string `json:"environment,omitempty"`
	Options     Options           `json:"options"`
	// Shown is nil in a run of format 1 or 2.
	Shown    *Shown    `json:"shown,omitempty"`
	Commands []Command `json:"commands,omitempty"`
	// ManagedAutoscaler is set when kops's own addon runs cluster-autoscaler.
	ManagedAutoscaler bool `json:"managedAutoscaler,omitempty"`
	// KeptNodeGroups is set if the first update was left out, which would have taken that autoscaler's node groups.
	KeptNodeGroups bool `json:"keptNodeGroups,omitempty"`

	// SavedBoots is set once what each group booted before the run is saved beside the journal.
	SavedBoots bool    `json:"savedBoots,omitempty"`
	Restore    Restore `json:"restore,omitzero"`
	Swap       Swap    `json:"swap,omitzero"`
	// Targets has what the run is to bring to each group, and Rejected what earlier runs have brought in vain.
	Targets  map[string]Target `json:"targets,omitempty"`
	Rejected []Rejection       `json:"rejected,omitempty"`
	Seen     Seen              `json:"seen,omitzero"`
	// BootedEtcd is by group, and is handed from run to run.
	BootedEtcd map[string]BootedEtcd `json:"bootedEtcd,omitempty"`
	Addons     AddonsTarget          `json:"addonsTarget,omitzero"`
	// GroupsLeft names the worker groups that were left out, and had yet to be done when the run last stopped for that.
	GroupsLeft []string `json:"groupsLeft,omitempty"`

	Steps    []Step   `json:"steps"`
	Expected Expected `json:"expected,omitzero"`
	Undo     []Undo   `json:"undo,omitempty"`
	// Publishing is set from the start of an update or an apply until all of it has been seen in S3 and EC2.
	Publishing  bool         `json:"publishing,omitempty"`
	EtcdBackups []EtcdBackup `json:"etcdBackups,omitempty"`
	// EtcdPin is handed from run to run, until one removes it from the spec.
	EtcdPin EtcdPin `json:"etcdPin,omitzero"`
	// HeldSets are the StatefulSets whose partitions the run may have raised.
	HeldSets []HeldSet `json:"heldStatefulSets,omitempty"`
	// AddonsBefore has the hash of each addon as it was applied when the current hop began.
	AddonsBefore   map[string]string `json:"addonsBefore,omitempty"`
	Baseline       Baseline          `json:"baseline,omitzero"`
	TerraformCalls []TerraformCall   `json:"terraformCalls,omitempty"`
	// CanariesPassed names the hops whose canaries have been proved, with "/karpenter" added for those of NodePools.
	CanariesPassed []string `json:"canariesPassed,omitempty"`
	Cures          []Cure   `json:"cures,omitempty"`
	// Retiring has the instances whose drain has begun, until their after-terminate hook has succeeded.
	Retiring []Instance `json:"retiring,omitempty"`

	// Losses has the workloads that are losing replicas to drains. A run that does not finish hands them on to the next.
	Losses []Loss `json:"losses,omitempty"`
	// Grown has the groups that are one instance larger for the time being.
	Grown []Growth `json:"grown,omitempty"`
	// Detached has, by instance, when it was about to be detached, for as long as EC2 may not show that. It is handed from run to run.
	Detached map[string]time.Time `json:"detached,omitempty"`

	Progress Progress  `json:"progress,omitzero"`
	Findings []Finding `json:"findings,omitempty"`
	Events   []Event   `json:"events,omitempty"`
	// EventsDropped counts those that no longer fitted.
	EventsDropped int `json:"eventsDropped,omitempty"`
	// Earlier has the IDs of the latest runs before this one, oldest first.
	Earlier []string `json:"earlier,omitempty"`
}

// Restore names the groups that are being put back, and the run that saved what they booted.
type Restore struct {
	Run string `json:"run"`
	// Hop is set if the groups go back only to what they were before this later hop of that run.
	Hop    string   `json:"hop,omitempty"`
	Groups []string `json:"groups"`
	// Revisions has the launch template version of each group that goes back to what its nodes ran, and not to what it launched.
	Revisions map[string]string `json:"revisions,omitempty"`
}

// Target is what kops renders for a group.
type Target struct {
	// Rendered is its fingerprint.
	Rendered string `json:"rendered"`
	// IsNew is set unless the group was seen to launch and to run just that.
	IsNew bool `json:"isNew,omitempty"`
	// IsHeld is set for as long as the run has published nothing for the group, since it is left out.
	IsHeld bool `json:"isHeld,omitempty"`
	// IsCorrected is set once a resume has accepted it in place of another.
	IsCorrected bool `json:"isCorrected,omitempty"`
}

// BootedEtcd has digests of a group's etcd manifests: those that were last seen published, and those that each instance has booted.
type BootedEtcd struct {
	Published string            `json:"published"`
	Instances map[string]string `json:"instances,omitempty"`
}

// AddonsTarget is Target for kops's addons.
type AddonsTarget struct {
	Rendered    string `json:"rendered"`
	IsCorrected bool   `json:"isCorrected,omitempty"`
}

// Rejection is what a rollback or an abort has taken back from one group.
type Rejection struct {
	Group string `json:"group"`
	// Rendered is the fingerprint of what kops rendered for it, and Digest that of the launch template, if it was published.
	Rendered string `json:"rendered"`
	Digest   string `json:"digest,omitempty"`
	// Run is the one that brought it.
	Run string `json:"run"`
}

// Seen is what the nodes ran when a run last looked.
type Seen struct {
	At time.Time `json:"at"`
	// Kubelets has each group's versions, oldest first.
	Kubelets map[string][]string `json:"kubelets"`
}

// Swap is an old instance that is going back into its group, in place of a new one. MaxSize is raised meanwhile.
type Swap struct {
	Group   string `json:"group"`
	Old     string `json:"old"`
	New     string `json:"new"`
	MaxSize int    `json:"maxSize"`
	// Desired is the group's capacity from before.
	Desired int `json:"desired,omitempty"`
}

// Loss is recorded before a workload's pod is evicted, and dropped once a successor is ready.
type Loss struct {
	// Workload is its kind, namespace and name, and Ready the number of ready replicas that it is to get back to.
	Workload string `json:"workload"`
	Ready    int    `json:"ready"`
	// Nodes are those that its pods are evicted from.
	Nodes []string `json:"nodes"`
	// Inherited is set if the run only keeps the other replicas, and does not wait for the successor.
	Inherited bool `json:"inherited,omitempty"`
	// Until is set if its successors are ready. The record then stands only if it falls short again before that time.
	Until time.Time `json:"until,omitzero"`
}

// Growth is recorded before a group is made larger, so that an instance can stay a member until it ends. Desired and MaxSize
// are the group's from before.
type Growth struct {
	Group    string `json:"group"`
	Instance string `json:"instance"`
	Desired  int    `json:"desired"`
	MaxSize  int    `json:"maxSize"`
}

// Baseline is what was short before the run touched it, so that the run neither waits for that nor takes the blame.
type Baseline struct {
	// Instances counts the members of each worker group when the current hop began.
	Instances map[string]int `json:"instances,omitempty"`
	// Waived has, by the ID of each check that was skipped on request, what it found at fault. The run does not wait for those.
	Waived map[string][]string `json:"waived,omitempty"`
	// ReadyReplicas counts those of each workload that lacked any when Step, given as ID@VERSION, began to evict.
	Step          string         `json:"step,omitempty"`
	ReadyReplicas map[string]int `json:"readyReplicas,omitempty"`
}

// Hop is one version on the run's path.
type Hop struct {
	Version      string `json:"version"`
	RollsWorkers bool   `json:"rollsWorkers"`
}

// Step is the progress of one step of one hop.
type Step struct {
	ID        string    `json:"id"`
	Hop       string    `json:"hop"`
	State     StepState `json:"state"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// Finished reports whether the run needs nothing more.
func (r *Run) Finished() bool { return r.State == Done || r.State == Aborted }

// Purpose is the run's Kind, which is never empty.
func (r *Run) Purpose() RunKind { return cmp.Or(r.Kind, KindUpgrade) }

// Step returns the record of a step, or nil if the run has no such step.
func (r *Run) Step(id, hop string) *Step {
	for i := range r.Steps {
		if r.Steps[i].ID == id && r.Steps[i].Hop == hop {
			return &r.Steps[i]
		}
	}
	return nil
}

// Started reports whether any process has begun the step.
func (r *Run) Started(id, hop string) bool {
	step := r.Step(id, hop)
	return step != nil && !step.StartedAt.IsZero()
}

// Completed reports whether the step was last seen done.
func (r *Run) Completed(id, hop string) bool {
	step := r.Step(id, hop)
	return step != nil && step.State == StepDone
}

// clone copies the run deeply enough that a caller may change any part of the copy.
func (r *Run) clone() *Run {
	c := *r
	c.Hops, c.Steps, c.Undo = slices.Clone(r.Hops), slices.Clone(r.Steps), slices.Clone(r.Undo)
	c.AddonsBefore, c.TerraformCalls = maps.Clone(r.AddonsBefore), slices.Clone(r.TerraformCalls)
	c.Events, c.Environment = slices.Clone(r.Events), maps.Clone(r.Environment)
	c.Remarks, c.CanariesPassed, c.Cures = slices.Clone(r.Remarks), slices.Clone(r.CanariesPassed), slices.Clone(r.Cures)
	c.Progress, c.Findings, c.Earlier = r.Progress.clone(), slices.Clone(r.Findings), slices.Clone(r.Earlier)
	c.Expected.Templates, c.EtcdBackups = maps.Clone(r.Expected.Templates), slices.Clone(r.EtcdBackups)
	c.Baseline.Instances, c.Baseline.ReadyReplicas = maps.Clone(r.Baseline.Instances), maps.Clone(r.Baseline.ReadyReplicas)
	c.Restore.Groups, c.GroupsLeft, c.Retiring = slices.Clone(r.Restore.Groups), slices.Clone(r.GroupsLeft), slices.Clone(r.Retiring)
	c.Losses, c.Grown, c.Detached = slices.Clone(r.Losses), slices.Clone(r.Grown), maps.Clone(r.Detached)
	c.Targets, c.Rejected, c.Seen.Kubelets = maps.Clone(r.Targets), slices.Clone(r.Rejected), maps.Clone(r.Seen.Kubelets)
	c.Restore.Revisions, c.Shown, c.Commands = maps.Clone(r.Restore.Revisions), r.Shown.clone(), slices.Clone(r.Commands)
	c.HeldSets, c.EtcdPin.Versions, c.BootedEtcd = slices.Clone(r.HeldSets), maps.Clone(r.EtcdPin.Versions), maps.Clone(r.BootedEtcd)
	for group, booted := range c.BootedEtcd {
		c.BootedEtcd[group] = BootedEtcd{booted.Published, maps.Clone(booted.Instances)}
	}
	return &c
}

var (
	runIDPattern   = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	versionPattern = regexp.MustCompile(`^\d{1,4}\.\d{1,4}\.\d{1,4}$`)
)

func (r *Run) validate() error {
	if r == nil {
		return errors.New("it holds no run")
	}
	if !runIDPattern.MatchString(r.ID) {
		return errors.New("its run has no valid id")
	}
	if !slices.Contains([]RunState{Running, Waiting, Failed, Done, Aborted}, r.State) {
		return fmt.Errorf("its run has the unknown state %.40q", r.State)
	}
	if !slices.Contains([]RunKind{KindUpgrade, KindRoll, KindRollback, KindControlPlaneRollback}, r.Purpose()) {
		return fmt.Errorf("its run has the unknown kind %.40q", r.Kind)
	}
	if r.Restore.Run != "" && !runIDPattern.MatchString(r.Restore.Run) {
		return errors.New("the run that it restores has no valid id")
	}
	if len(r.Hops) == 0 || r.Hops[len(r.Hops)-1].Version != r.To {
		return errors.New("its run's path does not end at its target")
	}
	for _, hop := range append([]Hop{{Version: r.From}}, r.Hops...) {
		if !versionPattern.MatchString(hop.Version) {
			return fmt.Errorf("%.40q is not a version", hop.Version)
		}
	}
	return r.Options.validate()
}
