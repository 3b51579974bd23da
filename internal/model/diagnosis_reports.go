package model

import (
	"fmt"
	"time"
)

// The reports hold what a diagnosis reads. None has a place for a variable, an argument or user data.

// NodeReport is a Node's health.
type NodeReport struct {
	Name       string     `json:"name"`
	InstanceID string     `json:"instanceID,omitempty"`
	Traits     NodeTraits `json:"traits"`
	Kubelet    Version    `json:"-"`
	ServesAPI  bool       `json:"servesAPI"`
	Created    time.Time  `json:"created"`
	Ready      bool       `json:"ready"`
	// Silent means that its kubelet has stopped reporting, so that the status of its pods is stale.
	Silent bool `json:"silent,omitempty"`
	// Since is when Ready last changed, and Complaint why it is false.
	Since     time.Time `json:"since"`
	Complaint string    `json:"complaint,omitempty"`
	// CordonedAt is zero for a node that takes pods. Draining means that the cordon is a roll's.
	CordonedAt time.Time `json:"cordonedAt,omitzero"`
	Draining   bool      `json:"draining,omitempty"`
}

// PodReport is a pod's health.
type PodReport struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	UID       string            `json:"uid"`
	Node      string            `json:"node,omitempty"`
	Labels    map[string]string `json:"-"`
	// Workload is the same for all replicas, and Controller the kind of its owner, if it has one.
	Workload   string `json:"workload"`
	Controller string `json:"controller,omitempty"`
	Static     bool   `json:"static,omitempty"`
	// Critical pods are those that kops's validation waits for.
	Critical    bool `json:"critical,omitempty"`
	HostNetwork bool `json:"hostNetwork,omitempty"`
	Pending     bool `json:"pending,omitempty"`
	Ready       bool `json:"ready"`
	// Since is when Ready last changed, or else when the pod was scheduled or created.
	Since time.Time `json:"since"`
	// Unschedulable is the scheduler's complaint.
	Unschedulable string `json:"unschedulable,omitempty"`
	// DueGone is when the grace period of a deleted pod ends.
	DueGone    time.Time `json:"dueGone,omitzero"`
	Finalizers []string  `json:"finalizers,omitempty"`
	// Failing is the first container, in the order of starting, that is not ready.
	Failing ContainerReport `json:"failing,omitzero"`
	Images  []string        `json:"images"`
	// Version and ServiceRange are those of a static kube-apiserver or kube-proxy.
	Version      Version `json:"-"`
	ServiceRange string  `json:"serviceRange,omitempty"`
}

func (p PodReport) String() string { return p.Namespace + "/" + p.Name }

// Trouble says in a few words why the pod is not Ready. It quotes nothing that a container wrote.
func (p PodReport) Trouble() string {
	c, kind := p.Failing, "container"
	if c.Init {
		kind = "init container"
	}
	switch {
	case p.Node == "":
		return "it is not scheduled"
	case c.Name == "" && p.Pending:
		return "it has not started"
	case c.Name == "":
		return "it is not Ready"
	case c.Crashed:
		return fmt.Sprintf("%s %s exits with code %d (%s, %s)", kind, c.Name, c.ExitCode, c.Reason, Count(int(c.Restarts), "restart"))
	case c.Running:
		return fmt.Sprintf("%s %s runs but is not ready", kind, c.Name)
	}
	return fmt.Sprintf("%s %s waits (%s)", kind, c.Name, c.Reason)
}

// ContainerReport is the state of a container that is not ready.
type ContainerReport struct {
	Name    string `json:"name"`
	Image   string `json:"image"`
	Init    bool   `json:"init,omitempty"`
	Running bool   `json:"running,omitempty"`
	// Reason and Message say why it waits, or why it ended.
	Reason   string `json:"reason,omitempty"`
	Message  string `json:"message,omitempty"`
	Restarts int32  `json:"restarts,omitempty"`
	// Crashed means that it has just ended, with ExitCode, and is to be started again.
	Crashed  bool  `json:"crashed,omitempty"`
	ExitCode int32 `json:"exitCode,omitempty"`
}

// EventReport is a warning event.
type EventReport struct {
	Object      string
	Reason      string
	Message     string
	First, Last time.Time
}

// BudgetReport is a PodDisruptionBudget's standing.
type BudgetReport struct {
	Namespace, Name                     string
	Selects                             func(podLabels map[string]string) bool
	Allowed, Healthy, Desired, Expected int32
	// Since is when it last began or ceased to allow disruptions.
	Since time.Time
	// Managed means that an operator owns it, and may lift it on seeing a cordon.
	Managed bool
}

func (b BudgetReport) String() string { return b.Namespace + "/" + b.Name }

// LaunchAttempt is a scaling activity that launched an instance, or failed to.
type LaunchAttempt struct {
	At      time.Time
	Failed  bool
	Message string
}
