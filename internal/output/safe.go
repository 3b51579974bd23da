// Package output writes results and progress, for people and for programs.
package output

import (
	"regexp"
	"strings"
	"unicode"
)

// secretVariables hold credentials that a child may echo.
var secretVariables = []string{"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "S3_SECRET_ACCESS_KEY"}

var (
	urlCredentials = regexp.MustCompile(`(\w://)[^/\s@:]+:[^/\s@]+@`)
	privateKey     = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)
)

// NewRedactor returns a function that takes credentials out of a text.
func NewRedactor(getenv func(string) string) func(string) string {
	// Hiding a very short value, as a mock's is, would hide ordinary words too.
	const shortestSecret = 8
	var pairs []string
	for _, name := range secretVariables {
		if value := getenv(name); len(value) >= shortestSecret {
			pairs = append(pairs, value, "[hidden]")
		}
	}
	secrets := strings.NewReplacer(pairs...)
	return func(text string) string {
		text = urlCredentials.ReplaceAllString(secrets.Replace(text), "${1}[hidden]@")
		return privateKey.ReplaceAllString(text, "[hidden]")
	}
}

// Plain makes a text one line that a terminal will only show: no escape sequences, and no reordering marks.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || r == '\r':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
