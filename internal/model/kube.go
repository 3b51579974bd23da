package model

import (
	"errors"
	"fmt"
)

// ErrEvictionRefused means that a pod has to stay for now, as a rule because of its disruption budget.
var ErrEvictionRefused = errors.New("the eviction is refused")

// ErrEvictionDenied is a refusal by an admission webhook, whose operator may then move the pod itself.
var ErrEvictionDenied = fmt.Errorf("%w by a webhook", ErrEvictionRefused)

// ErrEvictionUnchecked is a refusal because an admission webhook cannot be called.
var ErrEvictionUnchecked = fmt.Errorf("%w", ErrEvictionRefused)

// ErrNoPortForward means that the way to one API server could not be opened, which says nothing of that server.
var ErrNoPortForward = errors.New("a port-forward to its API server failed")

// EtcdComponent is the static pod that runs a member of the named etcd cluster.
func EtcdComponent(etcdCluster string) string { return "etcd-manager-" + etcdCluster }

// EtcdHealth is one API server's answer about its etcd.
type EtcdHealth int

// The possible answers.
const (
	EtcdUnreachable EtcdHealth = iota
	EtcdUnhealthy
	EtcdHealthy
)

// Failure is one complaint of `kops validate cluster`.
type Failure struct {
	// Type is what is wrong, such as Machine, Node or Pod, and Name which one.
	Type    string `json:"type"`
	Name    string `json:"name"`
	Message string `json:"message"`
}

// Messages returns the text of each failure.
func Messages(failures []Failure) []string {
	messages := make([]string, len(failures))
	for i, failure := range failures {
		messages[i] = failure.Message
	}
	return messages
}
