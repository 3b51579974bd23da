// Package report sets out a plan or a recorded run for people who were not there: as Markdown, or as one HTML page.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// document is what both formats show. Every text in it is plain, and each format escapes it in its own way.
type document struct {
	Title, State string
	Summary      table
	Sections     []table
}

type table struct {
	Title string
	// Empty stands in for the rows if there are none, and Note follows them.
	Empty, Note string
	Columns     []string
	Rows        [][]string
	// Long tables start out folded.
	Long bool
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = output.Plain(cell)
	}
	t.Rows = append(t.Rows, cells)
}

func newDocument(r upgrade.Report) document {
	clock := newClock(r)
	return document{
		Title: output.Plain(r.Cluster + ": " + upgrade.WordingOf(r.Kind, r.Cluster, r.From, r.To).Heading), State: r.State, Summary: summary(r),
		Sections: slices.Concat([]table{commands(r, clock), steps(r, clock)}, planAsApplied(r), []table{
			waivers(r), exceptions(r, clock), findings(r, clock), cures(r, clock), groups(r), instances(r, clock), history(r, clock),
		}),
	}
}

// clock writes times in UTC, with their date only if the run spans several days.
type clock struct{ layout string }

func newClock(r upgrade.Report) clock {
	if r.StartedAt.UTC().Format(time.DateOnly) == lastHeard(r).UTC().Format(time.DateOnly) {
		return clock{time.TimeOnly}
	}
	return clock{time.DateTime}
}

func (c clock) at(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(c.layout)
}

// lastHeard is the latest time in a run's record.
func lastHeard(r upgrade.Report) time.Time {
	last := r.StartedAt
	for _, moment := range moments(r) {
		if moment.After(last) {
			last = moment
		}
	}
	return last
}

func moments(r upgrade.Report) []time.Time {
	all := []time.Time{r.StartedAt, r.EndedAt}
	if r.Holder != nil {
		all = append(all, r.Holder.RenewedAt)
	}
	for _, step := range r.Steps {
		all = append(all, step.StartedAt, step.EndedAt)
	}
	for _, replacement := range r.Replacements {
		all = append(all, replacement.BeganAt, replacement.EndedAt)
	}
	for _, event := range r.Events {
		all = append(all, event.Time)
	}
	for _, finding := range r.Findings {
		all = append(all, finding.Time)
	}
	return all
}

func took(from, to time.Time) string {
	if from.IsZero() || to.IsZero() {
		return ""
	}
	return max(0, to.Sub(from)).Round(time.Second).String()
}

func summary(r upgrade.Report) (t table) {
	row := func(label, value string) {
		if value != "" {
			t.add(label, value)
		}
	}
	row("Result", output.StateText(r.Status))
	if r.Stop != nil {
		row("Stopped", r.Stop.Message)
		row("Fix", r.Stop.Fix)
	}
	for _, notice := range r.Notices {
		row("Take note", notice)
	}
	path := []string{r.From}
	for _, hop := range r.Hops {
		path = append(path, hop.Version)
	}
	if r.From != r.To {
		row("Path", strings.Join(path, " → "))
	}
	dated := clock{time.DateTime + " UTC"}
	row("Started", dated.at(r.StartedAt))
	row("Ended", dated.at(r.EndedAt))
	row("Took", took(r.StartedAt, r.EndedAt))
	row("Mode", string(r.Mode))
	row("kops", r.KopsVersion)
	row("Workers at once", r.Parallel)
	row("Run", r.ID)
	row("Saved plan", r.SavedPlan)
	row("The plan cannot be read", r.PlanError)
	row("Earlier runs", strings.Join(r.EarlierRuns, ", "))
	return t
}

func steps(r upgrade.Report, c clock) table {
	t := table{Title: "Steps", Columns: []string{"Step", "To", "State", "Began", "Took"}}
	for _, step := range r.Steps {
		t.add(step.ID, step.Hop, string(step.State), c.at(step.StartedAt), took(step.StartedAt, step.EndedAt))
	}
	return t
}

func findings(r upgrade.Report, c clock) table {
	t := table{Title: "Findings", Empty: "No check warned, and no trouble was diagnosed.", Columns: []string{"Time", "Kind", "ID", "Found", "Fix"}}
	for _, finding := range r.Findings {
		if finding.Kind == state.FindingWarning || finding.Kind == state.FindingDiagnosis {
			t.add(c.at(finding.Time), string(finding.Kind), finding.ID, finding.Message, finding.Fix)
			t.addDetails(finding, "Found")
		}
	}
	return t
}

func cures(r upgrade.Report, c clock) table {
	t := table{Title: "Cures", Empty: "None was made.", Columns: []string{"Time", "For", "Action"}}
	for _, cure := range r.Cures {
		t.add(c.at(cure.Time), cure.Finding, cure.Action)
	}
	return t
}

func groups(r upgrade.Report) table {
	t := table{Title: "Groups", Empty: "No roll has begun.", Columns: []string{"Group", "To", "Step", "Replaced"}}
	for _, roll := range r.Rolls {
		t.add(roll.Group, roll.Hop, roll.Step, fmt.Sprintf("%d of %d", roll.Replaced, roll.Total))
	}
	return t
}

func instances(r upgrade.Report, c clock) table {
	t := table{Title: "Instances replaced", Empty: "None.", Columns: []string{"Instance", "Node", "Group", "Began", "Gone"}, Long: true}
	for _, replacement := range r.Replacements {
		t.add(replacement.Instance, replacement.Node, replacement.Group, c.at(replacement.BeganAt), cmp.Or(c.at(replacement.EndedAt), "not seen to go"))
	}
	replaced := 0
	for _, roll := range r.Rolls {
		replaced += roll.Replaced
	}
	t.Note = "The run looked about every ten seconds, or less often if the cluster was slow to list."
	if unlisted := replaced - len(r.Replacements); unlisted > 0 {
		t.Note += " " + strconv.Itoa(unlisted) + " more are not listed: they went while no process was looking, or no longer fit in the journal."
	}
	return t
}

func history(r upgrade.Report, c clock) table {
	t := table{Title: "History", Empty: "Nothing is recorded.", Columns: []string{"Time", "Step", "Event"}, Long: true}
	for _, event := range r.Events {
		t.add(c.at(event.Time), event.Step, event.Message)
	}
	t.Note = "Each change is recorded just before it is made."
	if r.EventsDropped > 0 {
		t.Note += fmt.Sprintf(" The oldest %d no longer fit in the journal.", r.EventsDropped)
	}
	return t
}
