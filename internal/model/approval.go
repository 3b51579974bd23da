package model

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// Weight says what it takes for a field's new value to go out.
type Weight string

// The weights, the least first.
const (
	// Incidental comes with any upgrade, as a tag that is gained does.
	Incidental Weight = "incidental"
	// Edit is routine too, but someone has chosen it, as a machine type. A saved plan holds a run to it.
	Edit Weight = "edit"
	// Unusual needs the approval of its change's address.
	Unusual Weight = "unusual"
	// Hazardous is known to do harm, or to lower security. An approval must name the field.
	Hazardous Weight = "hazardous"
)

// Value is how one field changes. Of a list, From and To have only the items that go and come. For a creation or a
// deletion that is hazardous in itself, Field is the action.
type Value struct {
	Field  string `json:"field"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	List   bool   `json:"list,omitempty"`
	Weight Weight `json:"weight"`
	// Digest stands for what From and To leave out, such as the rest of a policy.
	Digest string `json:"digest,omitempty"`
}

// DigestOf is for a Value.
func DigestOf(content string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(content))) }

func (v Value) String() string {
	switch {
	case !v.List:
		return v.Field + ": " + cmp.Or(v.From, "unset") + " → " + cmp.Or(v.To, "unset")
	case v.From == "":
		return v.Field + " gains " + v.To
	case v.To == "":
		return v.Field + " loses " + v.From
	}
	return v.Field + " loses " + v.From + ", and gains " + v.To
}

func (v Value) isShown() bool { return v.From+v.To != "" }

// NeedsApproval is false for a field that may change unasked.
func (v Value) NeedsApproval() bool { return v.Weight == Unusual || v.Weight == Hazardous }

// NeedsApproval is false for a change that is routine, and for one that cannot be allowed.
func (c Change) NeedsApproval() bool { return c.Kind == Unrelated || c.Kind == Destructive }

// lacks returns the arguments of --allow-change that the change needs beyond those that were given.
func (c Change) lacks(given []string) (needed []string) {
	has := func(suffix string) bool {
		return slices.Contains(given, c.Address+suffix) || slices.Contains(given, strings.TrimPrefix(c.Address, c.Module+".")+suffix)
	}
	concerns := Where(c.Values, Value.NeedsApproval)
	if len(concerns) == 0 {
		concerns = []Value{{Field: c.Action, Weight: Unusual}}
	}
	for _, value := range concerns {
		switch {
		case has(":" + value.Field):
		case value.Weight == Hazardous:
			needed = append(needed, c.Address+":"+value.Field)
		case !has(""):
			needed = append(needed, c.Address)
		}
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}

// IsAllowedBy reports whether some arguments of --allow-change cover all of the change.
func (c Change) IsAllowedBy(given []string) bool { return len(c.lacks(given)) == 0 }

// Refused returns the changes that must not be applied, given the arguments of --allow-change.
func (cs Changes) Refused(given []string) Changes {
	return Where(cs, func(c Change) bool { return c.Kind == Forbidden || c.NeedsApproval() && !c.IsAllowedBy(given) })
}

// Remedy says how to get past changes that were refused.
func (cs Changes) Remedy(given []string) string {
	if forbidden := cs.Of(Forbidden); len(forbidden) > 0 {
		return "This cannot be allowed: check the directory and the workspace, and apply the files as this tool rendered them."
	}
	var fixes, flags []string
	for _, c := range cs {
		if c.Fix != "" && !slices.Contains(fixes, c.Fix) {
			fixes = append(fixes, c.Fix)
		}
		for _, argument := range c.lacks(given) {
			flags = append(flags, "--allow-change "+ShellQuote(argument))
		}
	}
	if len(fixes) == 0 {
		fixes = []string{"Make or undo these changes first."}
	}
	return strings.Join(fixes, " ") + " To have them made now instead, add " + strings.Join(flags, " ")
}

// Seals sums up, a field at a time, all in the changes that someone has had to choose or to approve.
func (cs Changes) Seals() (seals []string) {
	for _, c := range cs {
		shown := Where(c.Values, func(v Value) bool { return v.Weight != Incidental })
		if len(shown) == 0 && c.NeedsApproval() {
			shown = []Value{{Field: strings.Join(c.Fields, ",")}}
		}
		for _, value := range shown {
			seals = append(seals, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, c.Action, c.Address, value, value.Weight, value.Digest))))
		}
	}
	slices.Sort(seals)
	return slices.Compact(seals)
}

// Beyond returns the changes that do more than some which were shown, given by their seals.
func (cs Changes) Beyond(shown []string) Changes {
	return Where(cs, func(c Change) bool {
		return slices.ContainsFunc(Changes{c}.Seals(), func(seal string) bool { return !slices.Contains(shown, seal) })
	})
}
