package output

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

// DiagnosisText shows each finding, and then what could not be looked at.
func DiagnosisText(diagnosis model.Diagnosis) string {
	var p page
	switch count := len(diagnosis.Findings); {
	case count > 0:
		p.line("%s.", model.Count(count, "finding"))
	case len(diagnosis.Notes) > 0:
		p.line("No finding in what could be seen.")
	default:
		p.line("No finding.")
	}
	for _, finding := range diagnosis.Findings {
		p.line("")
		p.WriteString(findingText(finding))
	}
	if len(diagnosis.Notes) > 0 {
		p.heading("Take note")
		const maxNotes = 30
		p.list(diagnosis.Notes[:min(len(diagnosis.Notes), maxNotes)])
		if more := len(diagnosis.Notes) - maxNotes; more > 0 {
			p.line("  and %d more; --output json lists them all", more)
		}
	}
	return p.String()
}

// findingText shows a cause, where it strikes, its evidence and its fix.
func findingText(finding model.Finding) string {
	var p page
	p.line("%s: %s", finding.ID, finding.Message)
	row := func(label, text string) {
		if text != "" {
			p.line("  %-9s %s", label, text)
		}
	}
	row("Nodes:", model.Brief(finding.Nodes))
	row("Shared:", finding.Shared.String())
	label := "Evidence:"
	for _, line := range finding.Evidence {
		row(label, line)
		label = ""
	}
	if finding.Fatal {
		row("Outlook:", "This will not clear by itself.")
	}
	row("Fix:", finding.Fix)
	return p.String()
}
