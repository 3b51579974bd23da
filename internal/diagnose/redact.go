package diagnose

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	hidden       = "[hidden]"
	maxLineBytes = 600
	secretName   = `[\w.-]*(?:passw(?:or)?d|passphrase|pwd|secret|token|credential|signature|cookie|(?:api|access|private|client|account|auth|encryption)[_-]?key|[_-]key|[_-]pass)(?:[_-]?(?:data|id|key|value)|s)?`
)

// Each pattern's first group is kept, and the rest of its match is hidden.
var secretPatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?s)()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|$)`),
	// The tail of a log may begin in the middle of a key.
	regexp.MustCompile(`(?m)(^|[ \t])[A-Za-z0-9+/]{16,}={0,2}\s+(?:.*\s)?-----END [A-Z ]*PRIVATE KEY-----`),
	regexp.MustCompile(`(?m)(^|[ \t])[A-Za-z0-9+/]{60,}={0,2}\r?$`),
	regexp.MustCompile(`(\w://)[^/\s@:]*:[^\s@]+@`),
	regexp.MustCompile(`(?i)(authorization\\?["']?\s*[:=]\s*)[^\n]+`),
	regexp.MustCompile(`(?i)(\bbearer\s+)[\w.~+/=-]{8,}`),
	regexp.MustCompile(`(?i)(\b` + secretName + `\\?["']?[ \t]*[:=][ \t]*)(?:\\?"[^"\n]*"|'[^'\n]*'|[^\s&,;]+)`),
	regexp.MustCompile(`(?i)(--` + secretName + `[ \t]+)\S+`),
	regexp.MustCompile(`()\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?`),
	regexp.MustCompile(`()\b(?:AKIA|ASIA)[A-Z0-9]{16}\b`),
	regexp.MustCompile(`()\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk_live_|k8s-aws-v1\.)[\w-]{10,}`),
	// A bootstrap token.
	regexp.MustCompile(`(^|\s)[a-z0-9]{6}\.[a-z0-9]{16}\b`),
}

var longWord = regexp.MustCompile(`[A-Za-z0-9+/]{40,}={0,2}`)

// looksRandom tells a key from a path, a digest or a long identifier: it has much of both cases.
func looksRandom(word string) bool {
	var upper, lower int
	for _, r := range word {
		if unicode.IsUpper(r) {
			upper++
		} else if unicode.IsLower(r) {
			lower++
		}
	}
	return min(upper, lower) > len(word)/6
}

// redact hides what looks like a credential. All text from logs, events, consoles and errors passes through it.
func redact(text string) string {
	for _, pattern := range secretPatterns {
		text = pattern.ReplaceAllString(text, "${1}"+hidden)
	}
	return longWord.ReplaceAllStringFunc(text, func(word string) string {
		if looksRandom(word) {
			return hidden
		}
		return word
	})
}

// clean makes a message safe to show, and short. It cuts only after redacting, since half a secret is not recognised.
func clean(text string) string {
	if text == "" {
		return ""
	}
	return shorten(redact(text))
}

// cleanLines does the same for a log.
func cleanLines(text string) []string {
	var lines []string
	for line := range strings.Lines(redact(text)) {
		if line = shorten(line); line != "" {
			lines = append(lines, line)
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
