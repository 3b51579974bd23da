package model

import (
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
	// Routine is any other harmless change to kops's own resources.
	Routine ChangeKind = "routine"
	// Deferred is a deletion that kops makes only with --prune.
	Deferred ChangeKind = "deferred"
	// Unrelated has nothing to do with the upgrade, and needs the user's leave.
	Unrelated ChangeKind = "unrelated"
	// Destructive deletes or replaces something, and needs the user's leave.
	Destructive ChangeKind = "destructive"
	// Forbidden would break the cluster, and cannot be allowed.
	Forbidden ChangeKind = "forbidden"
)

// ChangesCapacity is the reason why such a change to an Auto Scaling group needs the user's leave.
const ChangesCapacity = "it would change the group's size limits or suspended processes"

// Change is one entry of a terraform plan or a kops dry run. It never holds a value, which may be a secret.
type Change struct {
	Address string     `json:"address"`
	Action  string     `json:"action"`
	Kind    ChangeKind `json:"kind"`
	Fields  []string   `json:"fields,omitempty"`
	Reason  string     `json:"reason,omitempty"`
}

func (c Change) String() string {
	text := c.Action + " " + c.Address
	if c.Reason != "" {
		return fmt.Sprintf("%s (%s)", text, c.Reason)
	}
	if len(c.Fields) > 0 {
		return fmt.Sprintf("%s (%s)", text, strings.Join(c.Fields, ", "))
	}
	return text
}

// Changes is a judged plan.
type Changes []Change

// Of returns the changes of the given kinds.
func (cs Changes) Of(kinds ...ChangeKind) Changes {
	return Where(cs, func(c Change) bool { return slices.Contains(kinds, c.Kind) })
}

// Refused returns the changes that must not be applied, given the addresses that the user allowed.
func (cs Changes) Refused(allowed []string) Changes {
	return slices.DeleteFunc(cs.Of(Unrelated, Destructive, Forbidden), func(c Change) bool {
		return c.Kind != Forbidden && slices.Contains(allowed, c.Address)
	})
}

// Strings describes each change.
func (cs Changes) Strings() []string {
	lines := make([]string, len(cs))
	for i, c := range cs {
		lines[i] = c.String()
	}
	return lines
}

// Remedy says how to get past changes that were refused.
func (cs Changes) Remedy() string {
	if forbidden := cs.Of(Forbidden); len(forbidden) > 0 {
		return "This cannot be allowed: check the directory and the workspace, and apply the files as this tool rendered them."
	}
	flags := make([]string, len(cs))
	for i, c := range cs {
		flags[i] = "--allow-change " + ShellQuote(c.Address)
	}
	return "Settle these changes before the upgrade or, if you want them made now, add " + strings.Join(flags, " ")
}

var resolvedAnew = regexp.MustCompile(`@sha256:[0-9a-f]+|manifestHash: \S+`)

// SameButForDigests reports whether two texts differ only in image digests and the hashes that follow from them.
// kops looks digests up at each render, and leaves them out when a registry does not answer.
func SameButForDigests(before, after string) bool {
	return resolvedAnew.ReplaceAllString(before, "") == resolvedAnew.ReplaceAllString(after, "")
}

// ChangesTemplateOf reports whether the change is to a group's launch template, in kops's spelling or terraform's.
func (c Change) ChangesTemplateOf(group Group) bool {
	return c.Address == "LaunchTemplate/"+group.ASG ||
		strings.HasSuffix(c.Address, "aws_launch_template."+strings.ReplaceAll(group.ASG, ".", "-"))
}
