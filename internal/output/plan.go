package output

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// PlanText shows a plan as a change request.
func PlanText(plan upgrade.Plan) string {
	var p page
	if plan.NothingToDo {
		p.line("%s is at Kubernetes %s, and there is nothing to do.", plan.Cluster, plan.To)
		return p.String()
	}
	verb := "Upgrade"
	if plan.Resumes {
		verb = "Continue upgrading"
	}
	p.line("%s %s from %s to %s, in %s mode, with kops %s.", verb, plan.Cluster, plan.From, plan.To, plan.Mode, plan.KopsVersion)
	p.checks(plan.Checks, len(plan.Hops) > 1)
	p.groups(plan.Groups)
	p.changes(plan.Changes)
	p.plannedSteps(plan)
	if len(plan.Notices) > 0 {
		p.heading("Take note")
		p.list(plan.Notices, len(plan.Notices))
	}
	if plan.EstimatedMinutes > 0 {
		p.heading(fmt.Sprintf("Allow roughly %d minutes.", plan.EstimatedMinutes))
	}
	return p.String()
}

func (p *page) checks(report checks.Report, manyHops bool) {
	if len(report) == 0 {
		return
	}
	const maxObjects = 10
	var rows [][]string
	for _, finding := range report {
		result, label := string(finding.Result), finding.ID
		if finding.Waived {
			result = "skipped"
		} else if finding.Blocks {
			result = strings.ToUpper(result)
		}
		if manyHops {
			label = finding.Label()
		}
		rows = append(rows, []string{result, label, finding.Message})
		for _, object := range finding.Objects[:min(len(finding.Objects), maxObjects)] {
			rows = append(rows, []string{"", "", "- " + object})
		}
		if more := len(finding.Objects) - maxObjects; more > 0 {
			rows = append(rows, []string{"", "", fmt.Sprintf("- and %d more", more)})
		}
		if finding.Fix != "" && finding.Result != checks.Pass {
			rows = append(rows, []string{"", "", "Fix: " + finding.Fix})
		}
	}
	p.heading("Checks")
	p.table(rows)
}

func (p *page) groups(groups []upgrade.GroupPlan) {
	if len(groups) == 0 {
		return
	}
	rows := [][]string{{"GROUP", "ROLE", "INSTANCES", "RUNS", "TO REPLACE"}}
	for _, group := range groups {
		var versions []string
		for _, version := range group.Versions {
			versions = append(versions, version.String())
		}
		rows = append(rows, []string{group.Name, string(group.Role), strconv.Itoa(group.Instances), strings.Join(versions, ", "), strconv.Itoa(group.Replacements)})
	}
	p.heading("Instance groups")
	p.table(rows)
}

func (p *page) changes(changes model.Changes) {
	const maxRoutine = 30
	for _, section := range []struct {
		title   string
		changes model.Changes
		limit   int
	}{
		{"Changes", changes.Of(model.Content, model.Routine), maxRoutine},
		{"Changes that have nothing to do with the upgrade", changes.Of(model.Unrelated), len(changes)},
		{"Deletions and replacements", changes.Of(model.Destructive), len(changes)},
		{"Deleted at the end, and only with --prune", changes.Of(model.Deferred), len(changes)},
		{"Changes that would break the cluster", changes.Of(model.Forbidden), len(changes)},
	} {
		if len(section.changes) > 0 {
			p.heading(section.title)
			p.list(section.changes.Strings(), section.limit)
		}
	}
}

func (p *page) plannedSteps(plan upgrade.Plan) {
	for _, hop := range plan.Hops {
		var rows [][]string
		for _, step := range plan.Steps {
			if step.Hop != hop.Version.String() {
				continue
			}
			if step.State != state.StepPending {
				step.Title += " [" + string(step.State) + "]"
			}
			rows = append(rows, []string{step.ID, step.Title})
		}
		p.heading("Steps to " + hop.Version.String())
		p.table(rows)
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
	p.changes(verdict.Changes)
	return p.String()
}
