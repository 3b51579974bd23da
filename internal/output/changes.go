package output

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// ChangeSection is the changes of one kind.
type ChangeSection struct {
	Title   string
	Changes model.Changes
}

// UnusualChanges has the kinds that are always shown whole, if there are any, the worst first. allowed are the arguments of --allow-change.
func UnusualChanges(changes model.Changes, allowed []string) []ChangeSection {
	refused := changes.Refused(allowed)
	return model.Where([]ChangeSection{
		{"Changes that would break the cluster", changes.Of(model.Forbidden)},
		{"Deletions and replacements, which need --allow-change", refused.Of(model.Destructive)},
		{"Changes that are not routine, and need --allow-change", refused.Of(model.Unrelated)},
		{"Changes that are allowed with --allow-change", model.Where(changes, func(c model.Change) bool { return c.NeedsApproval() && c.IsAllowedBy(allowed) })},
		{"Routine changes to machines and permissions", model.Where(changes.Of(model.Routine), isWorthReading)},
		{"Deleted at the end, and only with --prune", changes.Of(model.Deferred)},
	}, func(section ChangeSection) bool { return len(section.Changes) > 0 })
}

func isWorthReading(change model.Change) bool {
	return slices.ContainsFunc(change.Values, func(v model.Value) bool {
		return v.Weight == model.Edit || slices.Contains(verdict.PolicyFields, v.Field)
	})
}

// OtherChanges are those that UnusualChanges leaves out.
func OtherChanges(changes model.Changes) model.Changes {
	return slices.DeleteFunc(changes.Of(model.Content, model.Routine), isWorthReading)
}

func (p *page) unusualChanges(changes model.Changes, allowed []string) {
	for _, section := range UnusualChanges(changes, allowed) {
		p.heading(section.Title)
		p.list(section.Changes.Strings())
	}
}

func (p *page) routineChanges(changes model.Changes, verbose bool) {
	switch routine := OtherChanges(changes); {
	case len(routine) == 0:
	case verbose:
		p.heading("Routine changes")
		p.list(routine.Strings())
	default:
		p.heading(model.Count(len(routine), "routine change") + " to files in S3, launch templates and the like; --verbose lists them.")
	}
}

// VerdictText shows the guard's judgement of a plan.
func VerdictText(judged upgrade.Verdict) string {
	var p page
	judgement := "safe to apply"
	if !judged.Allowed {
		judgement = "NOT safe to apply"
	}
	p.line("The plan is %s to %s, as the %s phase of %s.", judgement, judged.Cluster, judged.Phase, judged.Version)
	p.unusualChanges(judged.Changes, judged.Given)
	p.routineChanges(judged.Changes, true)
	return p.String()
}
