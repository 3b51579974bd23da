package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// PlanMarkdown is a plan for a ticket or a pull request, in GitHub's dialect.
func PlanMarkdown(plan upgrade.Plan) string {
	var page strings.Builder
	paragraph := func(prefix, text string) { fmt.Fprintf(&page, "\n%s%s\n", prefix, inert(output.Plain(text))) }
	fmt.Fprintf(&page, "# %s\n", inert(output.Plain("Plan for "+plan.Cluster+": "+plan.Wording().Heading)))
	for _, line := range output.Verdict(plan) {
		paragraph("", line)
	}
	if plan.NothingToDo {
		return page.String()
	}
	if plan.PointOfNoReturn != "" {
		paragraph("**Point of no return:** ", plan.PointOfNoReturn)
		paragraph("**Way back:** ", plan.WayBack)
	}
	for _, section := range slices.Concat([]table{plannedChecks(plan)}, plannedChanges(plan), []table{plannedSteps(plan)}) {
		if len(section.Rows) > 0 || section.Empty != "" {
			writeSection(&page, section)
		}
	}
	return page.String()
}

// plannedChanges has a table for each kind that there is any of.
func plannedChanges(plan upgrade.Plan) []table {
	return model.Where(slices.Concat(unusualChanges(plan), settings(plan),
		[]table{plannedGroups(plan), plannedAddons(plan), notices(plan), changeTable("Routine changes", output.OtherChanges(plan.Changes))},
	), func(t table) bool { return len(t.Rows) > 0 })
}

func plannedChecks(plan upgrade.Plan) table {
	// A pull request's comment takes 65,536 characters.
	const maxDetails = 20
	passed := model.Count(len(plan.Checks.Passed()), "check") + " passed."
	t := table{Title: "Checks", Empty: passed, Note: passed, Columns: []string{"Result", "Check", "Found", "Fix"}}
	for _, finding := range plan.Checks.Attention() {
		result, check := output.FindingLabels(plan, finding)
		t.add(result, check, finding.Message, finding.Fix)
		details := output.FindingDetails(plan, finding)
		for _, detail := range details[:min(len(details), maxDetails)] {
			t.add("", "", detail, "")
		}
		if more := len(details) - maxDetails; more > 0 {
			t.add("", "", fmt.Sprintf("and %d more", more), "")
		}
	}
	return t
}

func unusualChanges(plan upgrade.Plan) (tables []table) {
	for _, section := range output.UnusualChanges(plan.Changes, plan.Allowed) {
		tables = append(tables, changeTable(section.Title, section.Changes))
	}
	return tables
}

func changeTable(title string, changes model.Changes) table {
	t := table{Title: title, Columns: []string{"Action", "Address", "What"}}
	for _, change := range changes {
		t.add(change.Action, change.Address, change.Details())
	}
	return t
}

func settings(plan upgrade.Plan) (tables []table) {
	for _, cause := range inspect.Causes {
		t := table{Title: output.SettingsTitle(plan, cause), Columns: []string{"Setting", "Change", "Groups"}}
		for _, setting := range model.Where(plan.Settings, func(s inspect.SettingChange) bool { return s.Cause == cause }) {
			t.add(setting.Name, setting.Values(), cmp.Or(strings.Join(setting.Groups, ", "), "all"))
		}
		tables = append(tables, t)
	}
	return tables
}

func plannedGroups(plan upgrade.Plan) table {
	t := table{Title: "Instance groups", Columns: []string{"Group", "Role", "Instances", "Kubernetes", "To replace", "Machine image"}}
	for _, group := range plan.Groups {
		image := "stays"
		if group.Image != nil {
			image = group.Image.From + " → " + group.Image.To
		}
		t.add(group.Name, string(group.Role), strconv.Itoa(group.Instances), output.VersionMove(group), strconv.Itoa(group.Replacements), image)
	}
	return t
}

func plannedAddons(plan upgrade.Plan) table {
	t := table{Title: "Addons", Columns: []string{"Action", "Addon", "Images"}}
	for _, addon := range plan.Addons {
		t.add(addon.Action, addon.Name, output.ImageMoves(addon))
	}
	return t
}

func notices(plan upgrade.Plan) table {
	t := table{Title: "Take note", Columns: []string{"Note"}}
	for _, notice := range plan.Notices {
		t.add(notice)
	}
	return t
}

func plannedSteps(plan upgrade.Plan) table {
	t := table{Title: "Steps", Columns: []string{"Step", "To", "Does", "State"}}
	for _, step := range plan.Steps {
		t.add(step.ID, step.Hop, step.Title, string(step.State))
	}
	return t
}
