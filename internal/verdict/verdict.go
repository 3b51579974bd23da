// Package verdict decides which planned changes may go out unasked. kops's dry runs and terraform's plans get the same answer.
package verdict

import (
	"slices"
	"strconv"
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
	// Fields is by path, with dots between nested blocks, and a disk's device in brackets.
	Fields map[string]Field
	// OfNewGroup is set for what is created together with the group that it belongs to.
	OfNewGroup bool
}

func (r Resource) is(types ...string) bool { return slices.Contains(types, r.Type) }

// Field has the values of one field, each once and in order. They may be secret.
type Field struct {
	Before, After []string
	// Opaque is set if it changes in a way that the values do not show, and Secret if they must not be shown.
	Opaque, Secret bool
	// Document is the new text, or the lines of it that differ, where the values only sum that up.
	Document string
}

// Changes reports whether the field would be different.
func (f Field) Changes() bool { return f.Opaque || !slices.Equal(f.Before, f.After) }

// Lost returns the values that would go, and Gained those that would come.
func (f Field) Lost() []string   { return without(f.Before, f.After) }
func (f Field) Gained() []string { return without(f.After, f.Before) }

func without(values, others []string) []string {
	return model.Where(values, func(value string) bool { return !slices.Contains(others, value) })
}

// grows holds for a number that would be higher.
func (f Field) grows() bool { return len(f.Before) > 0 && number(f.After) > number(f.Before) }

// number is zero for a field that is not set.
func number(values []string) float64 {
	n, _ := strconv.ParseFloat(strings.Join(values, ""), 64)
	return n
}

// Judge gives a change its kind, its values and, unless it is Routine, the reason and any fix.
func Judge(change model.Change, r Resource) model.Change {
	r.Fields = r.fieldsInSpecTerms()
	rules := model.Where(routine, func(rule rule) bool { return rule.covers(r) })
	hazards := r.hazards()
	change.Values = r.values(rules, hazards)
	var unusual []string
	for _, value := range model.Where(change.Values, func(v model.Value) bool { return v.Weight == model.Unusual }) {
		unusual = append(unusual, value.Field)
	}
	// Only an update that is understood can be routine.
	isKnown := len(rules) > 0 && (r.Action != "update" || len(r.Fields) > 0)
	switch change.Kind = model.Unrelated; {
	case r.Action == "delete" && !isKnown, r.Action == "replace":
		change.Kind = model.Destructive
	case len(unusual) > 0:
		change.Reason = "it is not routine to change " + strings.Join(unusual, ", ")
	case !isKnown:
		change.Reason = "it is not routine to " + r.Action + " it"
	case len(hazards) == 0:
		change.Kind = model.Routine
	}
	if len(hazards) > 0 {
		change.Reason, change.Fix = describe(hazards)
	}
	return change
}

// isUnder holds for a path that is one of roots, or lies inside one. It goes for any disk's device.
func isUnder(path string, roots ...string) bool {
	path = device.ReplaceAllString(path, "")
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+".") })
}
