package model

import "strings"

// FindingID names a kind of cause. docs/troubleshooting.md has an entry for each.
type FindingID string

// The causes that a roll may treat specially. The rest are named where they are recognised.
const (
	FindingWorkersBehind   FindingID = "workers-behind"
	FindingWorkerTooNew    FindingID = "worker-too-new"
	FindingServiceRange    FindingID = "service-range-moved"
	FindingControllerStuck FindingID = "controller-stuck"
	FindingRolloutBlocked  FindingID = "rollout-blocked"
	FindingImageCannotRun  FindingID = "image-cannot-run"
	FindingHashMismatch    FindingID = "config-hash-mismatch"
	FindingNoCapacity      FindingID = "no-capacity"
	FindingDrainBlocked    FindingID = "drain-blocked"
)

// Finding is one root cause. Its JSON form is a promise to other programs, and holds no secret.
type Finding struct {
	ID FindingID `json:"id"`
	// Key is the same at every look for as long as the cause lasts. Fatal and Cure may be set only at a later look.
	Key      string   `json:"key"`
	Message  string   `json:"message"`
	Evidence []string `json:"evidence"`
	Fix      string   `json:"fix"`
	// Nodes names the nodes that fail, or the instances that have none, and Shared is what they have in common.
	Nodes  []string   `json:"nodes,omitempty"`
	Shared NodeTraits `json:"shared,omitzero"`
	// Fatal means that the cause is certain, holds up a roll, and cannot clear by itself.
	// A finding with a Cure is never fatal: it is for the caller to say what happens when it will not cure.
	Fatal bool  `json:"fatal"`
	Cure  *Cure `json:"cure,omitempty"`
}

// NodeTraits tell one kind of node from another. An empty field is unknown, or differs among the nodes described.
type NodeTraits struct {
	Group        string `json:"group,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	Version      string `json:"version,omitempty"`
	// Image is the operating system's.
	Image string `json:"image,omitempty"`
}

func (t NodeTraits) String() string {
	var known []string
	for _, trait := range [][2]string{{"group ", t.Group}, {"", t.Architecture}, {"kubelet ", t.Version}, {"", t.Image}} {
		if trait[1] != "" {
			known = append(known, trait[0]+trait[1])
		}
	}
	return strings.Join(known, ", ")
}

// Cure is a safe way to end a finding. Exactly one field is set.
type Cure struct {
	RestartPod      *PodToRestart      `json:"restartPod,omitempty"`
	ReplaceInstance *InstanceToReplace `json:"replaceInstance,omitempty"`
}

// PodToRestart is a pod that its controller will create again.
type PodToRestart struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// InstanceToReplace can never boot, whereas its replacement can.
type InstanceToReplace struct {
	ID    string `json:"id"`
	Group string `json:"group"`
}

func (c Cure) String() string {
	if c.RestartPod != nil {
		return "restart pod " + c.RestartPod.Namespace + "/" + c.RestartPod.Name
	}
	return "replace instance " + c.ReplaceInstance.ID + " of " + c.ReplaceInstance.Group
}

// Diagnosis is the result of one look at a cluster.
type Diagnosis struct {
	// Findings has what stops a roll first.
	Findings []Finding `json:"findings"`
	// Notes say what could not be looked at and, with the API down, how the instance groups stand.
	Notes []string `json:"notes,omitempty"`
}
