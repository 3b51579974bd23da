package diagnose

import (
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

const maxLineBytes = 600

// clean makes a message safe to show, and short. It cuts only after redacting, since half a secret is not recognised.
func clean(text string) string {
	if text == "" {
		return ""
	}
	return shorten(redact.Quoted(text))
}

// cleanLines does the same for a log.
func cleanLines(text string) []string {
	var lines []string
	for line := range strings.Lines(redact.Quoted(text)) {
		if short := shorten(line); short != "" {
			lines = append(lines, short)
		}
	}
	return lines
}

// shorten drops the middle: a wrapped error has its cause at the end.
func shorten(line string) string {
	line = strings.TrimSpace(line)
	if len(line) > maxLineBytes {
		line = line[:maxLineBytes/2] + " … " + line[len(line)-maxLineBytes/2:]
	}
	return strings.ToValidUTF8(line, "?")
}
