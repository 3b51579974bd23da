package model

import (
	"fmt"
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:=@,+-]+$`)

// ShellQuote makes text one word of a command that the user may paste.
func ShellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// BriefItems is how many items Brief shows.
const BriefItems = 5

// Brief joins the first few items and counts the rest.
func Brief(items []string) string {
	if len(items) <= BriefItems {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:BriefItems], "; "), len(items)-BriefItems)
}

// Count writes "1 node" or "3 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
