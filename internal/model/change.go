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

// Change is one entry of a terraform plan or a kops dry run. It never holds a value, which may be a secret.
type Change struct {
	Address string     `json:"address"`
	Action  string     `json:"action"`
	Kind    ChangeKind `json:"kind"`
	Fields  []string   `json:"fields,omitempty"`
	Reason  string     `json:"reason,omitempty"`
	Fix     string     `json:"fix,omitempty"`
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
	var fixes, flags []string
	for _, c := range cs {
		if c.Fix != "" && !slices.Contains(fixes, c.Fix) {
			fixes = append(fixes, c.Fix)
		}
		flags = append(flags, "--allow-change "+ShellQuote(c.Address))
	}
	if len(fixes) == 0 {
		fixes = []string{"Make or undo these changes before the upgrade."}
	}
	return strings.Join(fixes, " ") + " To have them made now instead, add " + strings.Join(flags, " ")
}

var bookkeeping = regexp.MustCompile(`(?m)@sha256:[0-9a-f]+|manifestHash: \S+|^  (generation|creationTimestamp): \S+\n`)

// SameButForBookkeeping reports whether two of kops's files differ only in what says nothing of the cluster. kops looks
// image digests up at each render, and leaves them out when a registry does not answer. It counts an edit that was undone.
func SameButForBookkeeping(before, after string) bool {
	return bookkeeping.ReplaceAllString(before, "") == bookkeeping.ReplaceAllString(after, "")
}

// ChangesTemplateOf reports whether the change is to a group's launch template, in kops's spelling or terraform's.
func (c Change) ChangesTemplateOf(group Group) bool {
	label := strings.ReplaceAll(group.ASG, ".", "-")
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
		"AutoscalingGroup/" + group.ASG, "aws_autoscaling_group." + strings.ReplaceAll(group.ASG, ".", "-"),
		"nodeupconfig-" + group.Name, "nodeupscript-" + group.Name,
	}
	return c.ChangesTemplateOf(group) || slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(c.Address, name) })
}

// ChangesWhatBoots holds for a change to a launch template, or to a file that nodes boot from.
func (c Change) ChangesWhatBoots() bool {
	return c.choosesAnotherVersion() || slices.ContainsFunc([]string{"LaunchTemplate/", "aws_launch_template.", "nodeupconfig-", "nodeupscript-"}, func(part string) bool {
		return strings.Contains(c.Address, part)
	})
}
