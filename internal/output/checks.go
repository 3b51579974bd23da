package output

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

func (p *page) checks(plan upgrade.Plan, verbose bool) {
	if len(plan.Checks) == 0 {
		return
	}
	var rows [][]string
	for _, finding := range plan.Checks.Attention() {
		result, label := FindingLabels(plan, finding)
		rows = append(rows, []string{result, label, finding.Message})
		for _, detail := range limited(FindingDetails(plan, finding), verbose) {
			rows = append(rows, []string{"", "", "- " + detail})
		}
		if finding.Fix != "" {
			rows = append(rows, []string{"", "", "Fix: " + finding.Fix})
		}
	}
	passed := plan.Checks.Passed()
	for i, finding := range plan.Checks {
		if verbose && slices.Contains(passed, finding.ID) && !plan.Checks.Repeats(i) {
			_, label := FindingLabels(plan, finding)
			rows = append(rows, []string{"pass", label, finding.Message})
		}
	}
	p.heading("Checks")
	p.table(rows)
	if !verbose {
		p.line("  %s passed; --verbose lists them.", model.Count(len(passed), "check"))
	}
}

// FindingLabels says how a check came out, and which it is.
func FindingLabels(plan upgrade.Plan, finding checks.Finding) (result, check string) {
	result, check = string(finding.Result), finding.ID
	if finding.Waived {
		result = "skipped"
	} else if finding.Blocks {
		result = strings.ToUpper(result)
	}
	if len(plan.Hops) > 1 {
		check = finding.Label()
	}
	return result, check
}

// FindingDetails has what neither a finding's message nor another part of the plan says.
func FindingDetails(plan upgrade.Plan, finding checks.Finding) (details []string) {
	elsewhere := map[string]bool{}
	for _, setting := range plan.Settings {
		elsewhere[setting.String()] = true
	}
	for _, change := range plan.Changes.Strings() {
		elsewhere[change] = true
	}
	if others := plan.Checks.NotRunBecauseOf(finding); len(others) > 0 {
		details = []string{fmt.Sprintf("For the same reason, %s could not run.", model.Count(len(others), "other check"))}
	}
	return append(details, model.Where(finding.Objects, func(object string) bool { return !elsewhere[object] && !strings.Contains(finding.Message, object) })...)
}
