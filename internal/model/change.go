package model

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ChangeKind says what a planned change means for an upgrade.
type ChangeKind string

// The kinds of change.
const (
	// Content is a real change to a file that kops publishes for nodes and addons.
	Content ChangeKind = "content"
	// Routine is any other change that an upgrade is known to make.
	Routine ChangeKind = "routine"
	// Deferred is a deletion that kops makes only with --prune.
	Deferred ChangeKind = "deferred"
	// Unrelated is any creation or update that is not routine, and needs the user's approval.
	Unrelated ChangeKind = "unrelated"
	// Destructive deletes or replaces something, and needs the user's approval.
	Destructive ChangeKind = "destructive"
	// Forbidden would break the cluster, and cannot be allowed.
	Forbidden ChangeKind = "forbidden"
)

// Change is one entry of a terraform plan or a kops dry run. It holds no value that may be a secret.
type Change struct {
	Address string     `json:"address"`
	Action  string     `json:"action"`
	Kind    ChangeKind `json:"kind"`
	Fields  []string   `json:"fields,omitempty"`
	// Values has none for a resource that is the user's own, nor for a file's content.
	Values []Value `json:"values,omitempty"`
	Reason string  `json:"reason,omitempty"`
	Fix    string  `json:"fix,omitempty"`
	// Module is where kops's resources are in the user's terraform code, if this is one of them. An approval may leave it out.
	Module string `json:"-"`
	// IsTainted is set if terraform replaces the resource because it failed to create it.
	IsTainted bool `json:"-"`
	// Policy is set if the change is to one, and the plan has the whole of it.
	Policy Policy `json:"-"`
}

// Policy is an inline policy of an IAM role.
type Policy struct {
	Role, Name string
	Document   []byte
}

func (c Change) String() string {
	if details := c.Details(); details != "" {
		return fmt.Sprintf("%s %s (%s)", c.Action, c.Address, details)
	}
	return c.Action + " " + c.Address
}

// Details says what changes, and why that is not routine.
func (c Change) Details() string {
	var parts []string
	for _, value := range Where(c.Values, Value.isShown) {
		parts = append(parts, value.String())
	}
	if c.Reason != "" {
		parts = append(parts, c.Reason)
	}
	return cmp.Or(strings.Join(parts, "; "), strings.Join(c.Fields, ", "))
}

// Changes is a judged plan.
type Changes []Change

// Of returns the changes of the given kinds.
func (cs Changes) Of(kinds ...ChangeKind) Changes {
	return Where(cs, func(c Change) bool { return slices.Contains(kinds, c.Kind) })
}

// Strings describes each change.
func (cs Changes) Strings() []string {
	lines := make([]string, len(cs))
	for i, c := range cs {
		lines[i] = c.String()
	}
	return lines
}

var bookkeeping = regexp.MustCompile(`(?m)@sha256:[0-9a-f]+|manifestHash: \S+|^  (generation|creationTimestamp): \S+\n`)

// SameButForBookkeeping reports whether two of kops's files differ only in what says nothing of the cluster. kops looks
// image digests up at each render, and leaves them out when a registry does not answer. It counts an edit that was undone.
func SameButForBookkeeping(before, after string) bool {
	return WithoutBookkeeping(before) == WithoutBookkeeping(after)
}

// WithoutBookkeeping is what that compares.
func WithoutBookkeeping(file string) string { return bookkeeping.ReplaceAllString(file, "") }

// ChangesTemplateOf reports whether the change is to a group's launch template, in kops's spelling or terraform's.
func (c Change) ChangesTemplateOf(group Group) bool {
	label := group.TerraformLabel()
	if strings.HasSuffix(c.Address, "aws_autoscaling_group."+label) {
		return c.choosesAnotherVersion()
	}
	return c.Address == "LaunchTemplate/"+group.ASG || strings.HasSuffix(c.Address, "aws_launch_template."+label)
}

// choosesAnotherVersion holds where terraform moves a group to another version of its template, as after a rollback.
func (c Change) choosesAnotherVersion() bool {
	if c.Kind != Routine {
		return false
	}
	return slices.Contains(c.Fields, "launch_template") || slices.Contains(c.Fields, "mixed_instances_policy")
}

// IsOf reports whether the change is to a group's Auto Scaling group, its launch template, or a file that it boots from.
func (c Change) IsOf(group Group) bool {
	names := []string{
		"AutoscalingGroup/" + group.ASG, "aws_autoscaling_group." + group.TerraformLabel(),
		"nodeupconfig-" + group.Name, "nodeupscript-" + group.Name,
	}
	return c.ChangesTemplateOf(group) || slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(c.Address, name) })
}

// ChangesWhatBoots holds for a change to a launch template, to the types of a mixed group, or to a file that nodes boot from.
func (c Change) ChangesWhatBoots() bool {
	isOfTypes := func(v Value) bool { return v.Field == "mixedInstancesPolicy.instances" }
	return c.choosesAnotherVersion() || slices.ContainsFunc(c.Values, isOfTypes) || slices.ContainsFunc([]string{"LaunchTemplate/", "aws_launch_template.", "nodeupconfig-", "nodeupscript-"}, func(part string) bool {
		return strings.Contains(c.Address, part)
	})
}

// IsOfFile holds for a change to a file in the state store, as kops's dry run lists it. Before kops 1.36, each was a ManagedFile.
func (c Change) IsOfFile() bool {
	task, _, _ := strings.Cut(c.Address, "/")
	return slices.Contains([]string{"ManagedFile", "AddonManifest", "BootstrapChannel"}, task)
}
