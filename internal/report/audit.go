package report

import (
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func commands(r upgrade.Report, c clock) table {
	t := table{
		Title: "Commands", Empty: "The release that made this run did not record them.",
		Columns: []string{"Time", "Command", "AWS principal", "Process", "Reason", "Job", "Commit", "Consent"},
		Note:    "A pause and an unlock are in the history.",
	}
	for _, command := range r.Commands {
		t.add(c.at(command.Time), command.Name, command.Principal, command.Process, command.Reason, command.Job, command.Commit, strings.Join(command.Consent, "; "))
	}
	return t
}

func planAsApplied(r upgrade.Report) []table {
	if r.Plan == nil {
		return nil
	}
	tables := plannedChanges(*r.Plan)
	for i := range tables {
		tables[i].Title = "The plan: " + tables[i].Title
	}
	return tables
}

func waivers(r upgrade.Report) table {
	t := table{Title: "Waivers", Empty: "No check was skipped, and no change was allowed by name.", Columns: []string{"Flag", "For", "What the check found"}}
	for _, finding := range model.Where(r.Findings, func(f state.Finding) bool { return f.Kind == state.FindingWaived }) {
		t.add("--skip-check", finding.ID, finding.Message)
		t.addDetails(finding, "What the check found")
	}
	for _, address := range r.AllowedChanges {
		t.add("--allow-change", address, "")
	}
	return t
}

func exceptions(r upgrade.Report, c clock) table {
	t := table{Title: "Accepted, forced or given back", Empty: "Nothing was.", Columns: []string{"Time", "Kind", "Of", "What"}}
	for _, finding := range r.Findings {
		switch finding.Kind {
		case state.FindingAccepted, state.FindingForced, state.FindingGivenBack:
			t.add(c.at(finding.Time), string(finding.Kind), finding.ID, finding.Message)
			t.addDetails(finding, "What")
		}
	}
	return t
}

// addDetails gives a row to each thing that a finding's message does not name.
func (t *table) addDetails(finding state.Finding, column string) {
	for detail := range strings.SplitSeq(finding.Details, "\n") {
		if !strings.Contains(finding.Message, detail) {
			row := make([]string, len(t.Columns))
			row[slices.Index(t.Columns, column)] = detail
			t.add(row...)
		}
	}
}
