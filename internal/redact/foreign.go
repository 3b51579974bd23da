package redact

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// inURLs are the parts of any URL that can hold a token of no known shape.
var inURLs = []*regexp.Regexp{
	regexp.MustCompile(`(\w://)[^/\s@]+(@)`),
	regexp.MustCompile(`(\w://[^\s?"']+\?)[^\s"']+`),
	regexp.MustCompile(`(\bhooks\.slack\.com/\w+/)[\w/-]+`),
}

// Foreign returns a function for what the user's own commands and servers say. It hides secrets, all that Quoted hides,
// and the login and the query of every URL.
func Foreign(secrets ...string) func(string) string {
	const minLength = 6
	known := New(minLength, secrets...)
	return func(text string) string { return Quoted(hide(inURLs, known(text))) }
}

var secretVariable = regexp.MustCompile(`(?i)^` + secretName + `$`)

// SecretsOfEnvironment returns the values of the variables that are named like a secret.
func SecretsOfEnvironment(environment []string) (secrets []string) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if secretVariable.MatchString(name) && name != "PWD" && name != "OLDPWD" {
			secrets = append(secrets, strings.Split(strings.TrimSpace(value), "\n")...)
		}
	}
	return secrets
}

// SecretsOfURL returns the parts of an address that may be secret: its login, its query's values, and each long word of its path.
func SecretsOfURL(address string) []string {
	parsed, err := url.Parse(address)
	if err != nil {
		return []string{address}
	}
	password, _ := parsed.User.Password()
	secrets := []string{parsed.User.Username(), password, parsed.RawQuery}
	for _, values := range parsed.Query() {
		secrets = append(secrets, values...)
	}
	const shortestToken = 16
	for word := range strings.SplitSeq(parsed.Path, "/") {
		if len(word) >= shortestToken {
			secrets = append(secrets, word)
		}
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}
