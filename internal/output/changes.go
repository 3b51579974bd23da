package output

import (
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// ChangeSection is the changes of one kind.
type ChangeSection struct {
	Title   string
	Changes model.Changes
}

// UnusualChanges has the kinds that are always shown whole, if there are any, the worst first.
func UnusualChanges(changes model.Changes) []ChangeSection {
	return model.Where([]ChangeSection{
		{"Changes that would break the cluster", changes.Of(model.Forbidden)},
		{"Deletions and replacements, which need --allow-change", changes.Of(model.Destructive)},
		{"Changes that are not routine, and need --allow-change", changes.Of(model.Unrelated)},
		{"Deleted at the end, and only with --prune", changes.Of(model.Deferred)},
	}, func(section ChangeSection) bool { return len(section.Changes) > 0 })
}

func (p *page) unusualChanges(changes model.Changes) {
	for _, section := range UnusualChanges(changes) {
		p.heading(section.Title)
		p.list(section.Changes.Strings())
	}
}

func (p *page) routineChanges(changes model.Changes, verbose bool) {
	switch routine := changes.Of(model.Content, model.Routine); {
	case len(routine) == 0:
	case verbose:
		p.heading("Routine changes")
		p.list(routine.Strings())
	default:
		p.heading(model.Count(len(routine), "routine change") + " to files in S3, launch templates and the like; --verbose lists them.")
	}
}

// VerdictText shows the guard's judgement of a plan.
func VerdictText(verdict upgrade.Verdict) string {
	var p page
	judgement := "safe to apply"
	if !verdict.Allowed {
		judgement = "NOT safe to apply"
	}
	p.line("The plan is %s to %s, as the %s phase of %s.", judgement, verdict.Cluster, verdict.Phase, verdict.Version)
	p.unusualChanges(verdict.Changes)
	p.routineChanges(verdict.Changes, true)
	return p.String()
}
