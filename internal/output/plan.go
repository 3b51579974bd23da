package output

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"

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
	p.groups(plan)
	p.addons(plan.Addons)
	p.changes(plan.Changes)
	p.plannedSteps(plan)
	p.notices(plan.Notices)
	if plan.EstimatedMinutes > 0 {
		p.heading(fmt.Sprintf("Allow roughly %d minutes.", plan.EstimatedMinutes))
	}
	return p.String()
}

// checks spells out what did not pass, and only names the rest.
func (p *page) checks(report checks.Report, manyHops bool) {
	if len(report) == 0 {
		return
	}
	var rows [][]string
	troubled := map[string]bool{}
	for i, finding := range report {
		if finding.Result == checks.Pass {
			continue
		}
		troubled[finding.ID] = true
		if !report.Repeats(i) {
			rows = append(rows, findingRows(finding, manyHops)...)
		}
	}
	var passed []string
	for _, finding := range report {
		if !troubled[finding.ID] && !slices.Contains(passed, finding.ID) {
			passed = append(passed, finding.ID)
		}
	}
	p.heading("Checks")
	p.table(rows)
	const width = 72
	for names := range strings.Lines(wordwrap.WrapString(strings.Join(passed, ", "), width)) {
		p.line("  pass  %s", strings.TrimRight(names, ",\n"))
	}
}

func findingRows(finding checks.Finding, manyHops bool) [][]string {
	const maxObjects = 10
	result, label := string(finding.Result), finding.ID
	if finding.Waived {
		result = "skipped"
	} else if finding.Blocks {
		result = strings.ToUpper(result)
	}
	if manyHops {
		label = finding.Label()
	}
	rows := [][]string{{result, label, finding.Message}}
	objects := model.Where(finding.Objects, func(object string) bool { return !strings.Contains(finding.Message, object) })
	for _, object := range objects[:min(len(objects), maxObjects)] {
		rows = append(rows, []string{"", "", "- " + object})
	}
	if more := len(objects) - maxObjects; more > 0 {
		rows = append(rows, []string{"", "", fmt.Sprintf("- and %d more; --output json lists them all", more)})
	}
	if finding.Fix != "" {
		rows = append(rows, []string{"", "", "Fix: " + finding.Fix})
	}
	return rows
}

func (p *page) groups(plan upgrade.Plan) {
	if len(plan.Groups) == 0 {
		return
	}
	const maxNames = 3
	rows := [][]string{{"GROUP", "ROLE", "INSTANCES", "KUBERNETES", "TO REPLACE"}}
	var images [][]string
	for _, group := range plan.Groups {
		var versions []string
		for _, version := range group.Versions {
			versions = append(versions, version.String())
		}
		moves := strings.Join(versions, ", ")
		if moves != "" && moves != plan.To.String() {
			moves += " → " + plan.To.String()
		}
		replaced := strconv.Itoa(group.Replacements)
		if names := group.Replaced; len(names) > maxNames {
			replaced += ": " + strings.Join(names[:maxNames], ", ") + ", …"
		} else if len(names) > 0 {
			replaced += ": " + strings.Join(names, ", ")
		}
		rows = append(rows, []string{group.Name, string(group.Role), strconv.Itoa(group.Instances), moves, replaced})
		if group.Image != nil {
			images = append(images, []string{group.Name, imageMove(*group.Image)})
		}
	}
	p.heading("Instance groups")
	p.table(rows)
	if len(images) > 0 {
		p.heading("Machine images")
		p.table(images)
	}
}

func (p *page) addons(addons []upgrade.AddonPlan) {
	if len(addons) == 0 {
		return
	}
	p.heading("Addons")
	for _, addon := range addons {
		p.line("  %s %s", addon.Action, addon.Name)
		for _, image := range addon.Images {
			p.line("      %s %s", image.Name, imageMove(image))
		}
	}
}

func imageMove(change upgrade.ImageChange) string {
	return cmp.Or(change.From, "none") + " → " + cmp.Or(change.To, "none")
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
