package report

import (
	"fmt"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
)

// RehearsalMarkdown is a rehearsal's result for a ticket or a pull request, in GitHub's dialect.
func RehearsalMarkdown(result rehearse.Result) string {
	var page strings.Builder
	fmt.Fprintf(&page, "# %s\n", inert(output.Plain(fmt.Sprintf("Rehearsal for %s: Kubernetes %s to %s", result.Cluster, result.From, result.To))))
	for _, line := range output.RehearsalVerdict(result) {
		fmt.Fprintf(&page, "\n%s\n", inert(output.Plain(line)))
	}
	problems := table{Title: "Problems", Columns: []string{"Problem", "Reason", "Fix"}}
	for _, problem := range result.Problems {
		problems.add(problem.Message, problem.Reason, problem.Fix)
	}
	workloads := table{Title: "Fewest ready replicas", Columns: []string{"Workload", "Ready"}}
	for _, workload := range result.Workloads {
		workloads.add(workload.String(), output.FewestReady(workload))
	}
	waves := table{Title: "Waves", Columns: []string{"Wave", "To", "Replaces", "Groups"}}
	for i, wave := range result.Waves {
		waves.add(output.WaveCells(i, wave)...)
	}
	notes := table{Title: "Not rehearsed", Columns: []string{"Note"}}
	for _, note := range result.NotRehearsed {
		notes.add(note)
	}

	// A pull request's comment takes 65,536 characters.
	const maxRows = 50
	for _, section := range []table{problems, workloads, waves, notes} {
		if more := len(section.Rows) - maxRows; more > 0 {
			section.Rows, section.Note = section.Rows[:maxRows], fmt.Sprintf("And %d more, which `--output json` has.", more)
		}
		if len(section.Rows) > 0 {
			writeSection(&page, section)
		}
	}
	return page.String()
}
