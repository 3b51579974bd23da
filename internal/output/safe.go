// Package output writes results and progress, for people and for programs.
package output

import (
	"strings"
	"unicode"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

// NewRedactor returns a function that takes credentials out of a text, also those of ours that a child may echo.
func NewRedactor(getenv func(string) string, secrets ...string) func(string) string {
	const minLength = 8
	ofAWS := []string{getenv("AWS_SECRET_ACCESS_KEY"), getenv("AWS_SESSION_TOKEN"), getenv("AWS_SECURITY_TOKEN"), getenv("S3_SECRET_ACCESS_KEY")}
	return redact.New(minLength, append(ofAWS, secrets...)...)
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
