package report

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// Markdown is the report for a change ticket, in GitHub's dialect.
func Markdown(r upgrade.Report) string {
	d := newDocument(r)
	var page strings.Builder
	fmt.Fprintf(&page, "# %s\n\n", inert(d.Title))
	writeRow(&page, d.Summary.Rows[0])
	page.WriteString("|---|---|\n")
	for _, row := range d.Summary.Rows[1:] {
		writeRow(&page, row)
	}
	page.WriteString("\nAll times are UTC.\n")
	for _, section := range d.Sections {
		writeSection(&page, section)
	}
	return page.String()
}

func writeSection(page *strings.Builder, section table) {
	fmt.Fprintf(page, "\n## %s\n\n", inert(section.Title))
	if len(section.Rows) == 0 {
		page.WriteString(section.Empty + "\n")
		return
	}
	writeRow(page, section.Columns)
	page.WriteString(strings.Repeat("|---", len(section.Columns)) + "|\n")
	for _, row := range section.Rows {
		writeRow(page, row)
	}
	if section.Note != "" {
		page.WriteString("\n" + section.Note + "\n")
	}
}

func writeRow(page *strings.Builder, cells []string) {
	for _, cell := range cells {
		page.WriteString("| " + strings.ReplaceAll(inert(cell), "|", `\|`) + " ")
	}
	page.WriteString("|\n")
}

var (
	// A phrase is a command that a message has put in backticks, or else one word.
	phrase     = regexp.MustCompile("(`[^`]+`)([.,;:]?)(?: +|$)|([^ ]+) *")
	harmless   = regexp.MustCompile(`^[\pL\pN.,;:'"()%/=+?→…-]+$`)
	becomesURL = regexp.MustCompile(`(?i)://|www\.`)
	backticks  = regexp.MustCompile("`+")
)

// inert puts each word that Markdown could act on into a code span. A backslash would not do: ticket systems
// still turn an escaped address into a link, and an escaped @name into a mention.
func inert(text string) string {
	var words []string
	for _, match := range phrase.FindAllStringSubmatch(text, -1) {
		switch command, punctuation, word := match[1], match[2], match[3]; {
		case command != "":
			words = append(words, command+punctuation)
		case harmless.MatchString(word) && !becomesURL.MatchString(word):
			words = append(words, word)
		default:
			words = append(words, codeSpan(word))
		}
	}
	return strings.Join(words, " ")
}

func codeSpan(word string) string {
	fence := "`"
	for _, run := range backticks.FindAllString(word, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	if fence != "`" {
		word = " " + word + " "
	}
	return fence + word + fence
}
