package output

import (
	"bytes"
	"fmt"
	"strings"
	"text/tabwriter"
)

// page builds a text whose every value has passed through Plain.
type page struct {
	bytes.Buffer
}

func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight(Plain(fmt.Sprintf(format, args...)), " ") + "\n")
}

func (p *page) heading(title string) {
	p.line("")
	p.line("%s", title)
}

// table aligns rows, indented.
func (p *page) table(rows [][]string) {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(columns, "\t", Plain(cell))
		}
		_, _ = fmt.Fprintln(columns)
	}
	_ = columns.Flush() // It writes to memory.
	for row := range strings.Lines(aligned.String()) {
		p.line("%s", row)
	}
}

func (p *page) list(items []string) {
	for _, item := range items {
		p.line("  %s", item)
	}
}

// notices are left for the terminal to wrap, so that a command in one can be copied whole.
func (p *page) notices(notices []string) {
	if len(notices) > 0 {
		p.heading("Take note")
	}
	for _, notice := range notices {
		p.line("  - %s", notice)
	}
}
