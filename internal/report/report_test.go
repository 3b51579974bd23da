package report

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	goldhtml "github.com/yuin/goldmark/renderer/html"
	"golang.org/x/net/html"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

var start = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)

func at(minutes int) time.Time { return start.Add(time.Duration(minutes) * time.Minute) }

// reportWith has text wherever the cluster or a user could have put it. Its second process comes three days late.
func reportWith(text string) upgrade.Report {
	const later = 3 * 24 * 60
	return upgrade.Report{
		Status: upgrade.Status{
			Cluster: "prod.example.com", ID: "run-1", State: "failed", From: "1.30.8", To: "1.31.9", StartedAt: start,
			Hops: []state.Hop{{Version: "1.31.9"}}, Stop: &state.Stop{Message: text, Fix: text}, Notices: []string{text},
			Steps: []state.Step{
				{ID: "preflight", Hop: "1.31.9", State: state.StepDone, StartedAt: start, EndedAt: at(20)},
				{ID: "roll-nodes", Hop: "1.31.9", State: state.StepFailed, StartedAt: at(later)},
				{ID: "validate", Hop: "1.31.9", State: state.StepPending},
			},
			Rolls: []state.Roll{{Hop: "1.31.9", Step: "roll-nodes", Group: text, Total: 2, Replaced: 1}},
		},
		AllowedChanges: []string{text},
		Findings: []state.Finding{
			{Time: at(1), Kind: state.FindingWaived, ID: "bare-pods", Message: text},
			{Time: at(later + 1), Kind: state.FindingDiagnosis, ID: "controller-stuck", Message: text, Fix: text},
		},
		Cures:        []state.Cure{{Time: at(later + 2), Finding: "controller-stuck", Action: text}},
		Replacements: []state.Replacement{{Hop: "1.31.9", Group: text, Instance: "i-1", Node: text, BeganAt: at(later), EndedAt: at(later + 10)}},
		Events: []state.Event{
			{Time: start, Kind: state.EventStart, Message: text},
			{Time: at(later), Kind: state.EventStart, Message: text},
			{Time: at(later + 19), Kind: state.EventStop, Message: text},
		},
	}
}

// outline returns a page's elements and the names of their attributes, code spans aside, and the text of each cell.
func outline(t *testing.T, page string) (elements, cells []string) {
	root, err := html.Parse(strings.NewReader(page))
	require.NoError(t, err)
	for node := range root.Descendants() {
		if node.Type == html.TextNode || node.Data == "code" {
			continue
		}
		element := node.Data
		for _, attribute := range node.Attr {
			element += " " + attribute.Key
		}
		elements = append(elements, element)
		if node.Data == "td" {
			cell := ""
			for part := range node.Descendants() {
				if part.Type == html.TextNode {
					cell += part.Data
				}
			}
			cells = append(cells, cell)
		}
	}
	return elements, cells
}

func TestTextStaysText(t *testing.T) {
	formats := map[string]func(upgrade.Report) string{
		"html": func(r upgrade.Report) string {
			page, err := HTML(r)
			require.NoError(t, err)
			return page
		},
		"markdown": func(r upgrade.Report) string {
			var page bytes.Buffer
			lenient := goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(goldhtml.WithUnsafe()))
			require.NoError(t, lenient.Convert([]byte(Markdown(r)), &page))
			return page.String()
		},
	}
	pieces := []string{
		"<script>", "</td>", `" onload="`, "'", "`", "``", "|", `\`, "*", "_", "~~", "![a](b)", "[x]", "&amp;", "#", "\n", " ", " ", "a", ".", ":",
		"https://example.com", "www.example.com", "me@example.com", "<!--", "{{.}}",
	}
	// Markdown shows backticks as code, and spaces as it likes.
	bare := strings.NewReplacer("`", "", " ", "", "\n", "").Replace
	random := rand.New(rand.NewPCG(1, 0))
	for name, render := range formats {
		want, _ := outline(t, render(reportWith("harmless")))
		for range 300 {
			text := "x"
			for range 1 + random.IntN(8) {
				text += pieces[random.IntN(len(pieces))]
			}
			elements, cells := outline(t, render(reportWith(text)))
			require.Equal(t, want, elements, "%s of %q", name, text)
			require.Len(t, slices.DeleteFunc(cells, func(cell string) bool { return bare(cell) != bare(text) }), 14, "%s of %q", name, text)
		}
		require.NotContains(t, render(reportWith("\x1b[2J\u202e")), "\x1b")
	}
}

func TestMarkdownStaysReadable(t *testing.T) {
	require.Equal(t, "Run `kops get ig`. It (1.30 → 1.31) is `@someone's` `a_b`", inert("Run `kops get ig`. It (1.30 → 1.31) is @someone's a_b"))
}

func TestTimelineCutsThePauseBetweenProcesses(t *testing.T) {
	line := newTimeline(reportWith("nodes"))
	// Twenty minutes of work, one for the pause, and nineteen more.
	var places [][2]float64
	for _, lane := range line.Lanes[1:] {
		places = append(places, [2]float64{lane.Marks[0].Left, lane.Marks[0].Width})
	}
	require.Equal(t, [][2]float64{{0, 50}, {52.5, 47.5}, {52.5, 25}}, places)
	require.Equal(t, []mark{{Left: 50, Width: 2.5, Title: "No process ran for 71h40m0s"}}, line.Breaks)
	require.Equal(t, "2026-03-17 09:09:00", line.Ticks[3].Title)
}
