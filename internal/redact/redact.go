// Package redact takes secrets out of text.
package redact

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const hidden = "[hidden]"

// In each pattern of this package the groups are kept, and what lies between the first and the second is hidden.
var credentials = []*regexp.Regexp{
	regexp.MustCompile(`(?s)()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|$)`),
	regexp.MustCompile(`(\w://)[^/\s@:]*:[^/\s@]+(@)`),
	// A JSON Web Token.
	regexp.MustCompile(`()\beyJ[\w-]{8,}\.eyJ[\w-]{5,}(?:\.[\w-]*)?`),
}

// New returns a function that hides private keys, tokens, logins in URLs, and each of secrets that has at least minLength
// bytes. A shorter one would hide ordinary words too. It guesses at nothing, so it suits our own messages and JSON.
func New(minLength int, secrets ...string) func(string) string {
	// The longest goes first, in case one begins with another.
	longestFirst := slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range longestFirst {
		if len(secret) >= minLength {
			pairs = append(pairs, secret, hidden)
		}
	}
	known := strings.NewReplacer(pairs...)
	return func(text string) string { return hide(credentials, known.Replace(text)) }
}

// URL drops the login and the query of an address. Any other name, such as an image's, stays as it is.
func URL(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return "(an invalid URL)"
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}

func hide(patterns []*regexp.Regexp, text string) string {
	for _, pattern := range patterns {
		text = pattern.ReplaceAllString(text, "${1}"+hidden+"${2}")
	}
	return text
}
