// Package verdict decides which planned changes may go out unasked. kops's dry runs and terraform's plans get the same answer.
package verdict

import (
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Resource is one entry of a plan.
type Resource struct {
	// Type is kops's name for the task, or terraform's for the resource. Name is the one that it has in AWS.
	Type, Name string
	// Label is its name in terraform's code.
	Label  string
	Action string
	// Fields is by path, with dots between nested blocks.
	Fields map[string]Field
}

// Field has the values of one field, each once and in order. They may be secret.
type Field struct {
	Before, After []string
	// Opaque is set if it changes in a way that the values do not show.
	Opaque bool
}

// Changes reports whether the field would be different.
func (f Field) Changes() bool { return f.Opaque || !slices.Equal(f.Before, f.After) }

// Lost returns the values that would go.
func (f Field) Lost() []string {
	return model.Where(f.Before, func(value string) bool { return !slices.Contains(f.After, value) })
}

// Judge gives a change its kind and, unless that is Routine, the reason and any fix.
func Judge(change model.Change, r Resource) model.Change {
	unusual, known := r.unusualFields()
	hazard, fix := r.hazard(unusual)
	switch {
	case known && len(unusual) == 0 && hazard == "":
		change.Kind = model.Routine
		return change
	case r.Action == "delete" || r.Action == "replace":
		change.Kind = model.Destructive
	case len(unusual) > 0:
		change.Kind, change.Reason = model.Unrelated, "an upgrade does not change "+strings.Join(unusual, ", ")
	default:
		change.Kind, change.Reason = model.Unrelated, "an upgrade does not "+r.Action+" it"
	}
	if hazard != "" {
		change.Reason, change.Fix = hazard, fix
	}
	return change
}

// unusualFields returns those that change and that no rule allows. known is false if no rule is about such a change at all.
func (r Resource) unusualFields() (unusual []string, known bool) {
	rules := model.Where(routine, func(rule rule) bool { return rule.covers(r) })
	if r.Action != "update" {
		return nil, len(rules) > 0
	}
	for _, path := range slices.Sorted(maps.Keys(r.Fields)) {
		field := r.Fields[path]
		if field.Changes() && !slices.ContainsFunc(rules, func(rule rule) bool { return rule.allows(path, field) }) {
			unusual = append(unusual, path)
		}
	}
	// Only an update that is understood can be routine.
	return unusual, len(rules) > 0 && len(r.Fields) > 0
}

// isUnder holds for a path that is one of roots, or lies inside one.
func isUnder(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+".") })
}
