package output

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// PlanText shows a plan as a change request: the verdict, what needs attention, and then the rest in brief, unless verbose.
func PlanText(plan upgrade.Plan, verbose bool) string {
	var p page
	for _, line := range Verdict(plan) {
		p.line("%s", line)
	}
	if plan.NothingToDo {
		return p.String()
	}
	if len(plan.Differences) > 0 {
		p.heading("Differences from the saved plan")
		p.list(plan.Differences)
		return p.String()
	}
	p.checks(plan, verbose)
	p.unusualChanges(plan.Changes, plan.Allowed)
	p.settings(plan, verbose)
	p.groups(plan)
	p.addons(plan.Addons)
	p.routineChanges(plan.Changes, verbose)
	p.plannedSteps(plan, verbose)
	if plan.PointOfNoReturn != "" {
		p.line("")
		p.line("Point of no return: %s", plan.PointOfNoReturn)
		p.line("Way back: %s", plan.WayBack)
	}
	p.notices(plan.Notices)
	return p.String()
}

// Verdict is the first lines of a plan.
func Verdict(plan upgrade.Plan) []string {
	if plan.NothingToDo {
		return append([]string{plan.Wording().NothingToDo}, plan.Notices...)
	}
	lines := []string{fmt.Sprintf("%s, in %s mode, with kops %s.", Purpose(plan), plan.Mode, plan.KopsVersion)}
	if len(plan.SpecFiles) > 0 {
		lines = append(lines, "This is a preview with "+strings.Join(plan.SpecFiles, ", ")+". An upgrade uses what is in the state store.")
	}
	if plan.Window != nil {
		lines = append(lines, plan.Window.String())
	}
	attention := plan.Checks.Attention()
	blocking := len(model.Where(attention, func(f checks.Finding) bool { return f.Blocks }))
	switch {
	case len(plan.Differences) > 0:
		return slices.Insert(lines, 0, "BLOCKED: the saved plan no longer holds.")
	case len(plan.Checks) == 0:
		return lines
	case blocking > 0:
		return slices.Insert(lines, 0, "BLOCKED by "+model.Count(blocking, "check")+".")
	}
	verdict := "READY: every check passes."
	if len(attention) > 0 {
		verdict = "READY, with " + model.Count(len(attention), "finding") + " to read."
	}
	if plan.EstimatedMinutes > 0 {
		verdict += fmt.Sprintf(" Allow roughly %d minutes.", plan.EstimatedMinutes)
	}
	return slices.Insert(lines, 0, verdict)
}

// Purpose says what a run would do, as an order.
func Purpose(plan upgrade.Plan) string {
	if plan.Resumes {
		return plan.Wording().OrderToGoOn
	}
	return plan.Wording().Order
}

// limited keeps a list short, unless verbose.
func limited(items []string, verbose bool) []string {
	const maxItems = 8
	if verbose || len(items) <= maxItems+1 {
		return items
	}
	return append(slices.Clone(items[:maxItems]), fmt.Sprintf("and %d more; --verbose lists them all", len(items)-maxItems))
}

// SettingsTitle heads the settings that change for one cause.
func SettingsTitle(plan upgrade.Plan, cause inspect.Cause) string {
	return "Settings that change " + map[inspect.Cause]string{
		inspect.ByEdit: "because of an edit", inspect.ByKops: "with kops " + plan.KopsVersion, inspect.ByVersion: "with Kubernetes " + plan.To.String(),
	}[cause]
}

// settings never shortens the edits, which nobody expects of an upgrade.
func (p *page) settings(plan upgrade.Plan, verbose bool) {
	for _, cause := range inspect.Causes {
		var lines []string
		for _, setting := range model.Where(plan.Settings, func(s inspect.SettingChange) bool { return s.Cause == cause }) {
			lines = append(lines, setting.String())
		}
		if len(lines) > 0 {
			p.heading(SettingsTitle(plan, cause))
			p.list(limited(lines, verbose || cause == inspect.ByEdit))
		}
	}
}

func (p *page) groups(plan upgrade.Plan) {
	if len(plan.Groups) == 0 {
		return
	}
	const maxNames = 3
	rows := [][]string{{"GROUP", "ROLE", "INSTANCES", "KUBERNETES", "TO REPLACE"}}
	var images [][]string
	for _, group := range plan.Groups {
		replaced := strconv.Itoa(group.Replacements)
		if names := group.Replaced; len(names) > maxNames {
			replaced += ": " + strings.Join(names[:maxNames], ", ") + ", …"
		} else if len(names) > 0 {
			replaced += ": " + strings.Join(names, ", ")
		}
		rows = append(rows, []string{group.Name, string(group.Role), strconv.Itoa(group.Instances), VersionMove(group), replaced})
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

// VersionMove says what a group's nodes run, and what they will.
func VersionMove(group upgrade.GroupPlan) string {
	var versions []string
	for _, version := range group.Versions {
		versions = append(versions, version.String())
	}
	move := strings.Join(versions, ", ")
	switch {
	case group.New:
		return group.To.String() + " (new group)"
	case group.LeftOut:
		return strings.TrimSpace(move + " (left out)")
	case move != "" && move != group.To.String():
		return move + " → " + group.To.String()
	}
	return move
}

func (p *page) addons(addons []upgrade.AddonPlan) {
	if len(addons) == 0 {
		return
	}
	p.heading("Addons")
	for _, addon := range addons {
		p.line("  %s %s  %s", addon.Action, addon.Name, ImageMoves(addon))
	}
}

// ImageMoves names an addon's images by the last part of their paths.
func ImageMoves(addon upgrade.AddonPlan) string {
	var moves []string
	for _, image := range addon.Images {
		moves = append(moves, path.Base(image.Name)+" "+imageMove(image))
	}
	return strings.Join(moves, ", ")
}

func imageMove(change upgrade.ImageChange) string {
	return cmp.Or(change.From, "none") + " → " + cmp.Or(change.To, "none")
}

func (p *page) plannedSteps(plan upgrade.Plan, verbose bool) {
	for _, hop := range plan.Hops {
		var rows [][]string
		var left []string
		for _, step := range model.Where(plan.Steps, func(s upgrade.PlannedStep) bool { return s.Hop == hop.Version.String() }) {
			if step.State != state.StepPending {
				step.Title += " [" + string(step.State) + "]"
			}
			if step.State != state.StepDone {
				left = append(left, step.ID)
			}
			rows = append(rows, []string{step.ID, step.Title})
		}
		const width = 110
		switch {
		case verbose:
			p.heading("Steps" + towards(plan.Wording(), hop.Version.String()))
			p.table(rows)
		case len(left) > 0:
			p.heading(map[bool]string{false: "Steps", true: "Steps left"}[len(left) < len(rows)] + towards(plan.Wording(), hop.Version.String()))
			p.list(strings.Split(wordwrap.WrapString(strings.Join(left, ", "), width), "\n"))
		}
	}
}
