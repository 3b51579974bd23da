package redact

import (
	"regexp"
	"unicode"
)

const (
	secretName = `[\w.-]*(?:passw(?:or)?d|passphrase|pwd|secret|token|credential|signature|cookie|(?:api|access|private|client|account|auth|encryption)[_-]?key|[_-]key|[_-]pass)(?:[_-]?(?:data|id|key|value)|s)?`
	// gap parts two arguments, on a command line or in a JSON list.
	gap      = `(?:\\?["'], ?\\?["']|[ \t]+)`
	argument = `(?:\\?"[^"\n]*"|'[^'\n]*'|[^\s"]+)`
)

var likelySecrets = []*regexp.Regexp{
	// The tail of a log may begin in the middle of a key.
	regexp.MustCompile(`(?m)(^|[ \t])[A-Za-z0-9+/]{16,}={0,2}\s+(?:.*\s)?-----END [A-Z ]*PRIVATE KEY-----`),
	regexp.MustCompile(`(?m)(^|[ \t])[A-Za-z0-9+/]{60,}={0,2}\r?$`),
	// A password with a slash that should have been escaped.
	regexp.MustCompile(`(\w://)[^/\s@:]*:[^\s@]+(@)`),
	// A data source name, as MySQL's driver for Go takes it.
	regexp.MustCompile(`(\b[\w.-]+:)\S+(@(?:tcp|unix)\()`),
	regexp.MustCompile(`(?i)(authorization\\?["']?\s*[:=]\s*)[^\n]+`),
	regexp.MustCompile(`(?i)(\bbearer\s+)[\w.~+/=-]{8,}`),
	regexp.MustCompile(`(?i)(\b` + secretName + `\\?["']?[ \t]*[:=][ \t]*)(?:\\?"[^"\n]*"|'[^'\n]*'|[^\s&,;]+)`),
	regexp.MustCompile(`(?i)((?:--|\B-)` + secretName + gap + `)` + argument),
	// Here -p and then a space asks for the password, and the next word is the database.
	passwordOption(`(?:mysql|mariadb)[\w-]*`, `-p`),
	passwordOption(`sshpass|mongo\w*|cqlsh|clickhouse-client|(?:docker|podman|buildah|skopeo|oras|crane|helm|oc|az)\b[^\n]*?\blogin`, `-p`+gap+`?`),
	passwordOption(`(?:redis|valkey|keydb)-\w+`, `(?:-a|--pass)`+gap),
	passwordOption(`ldap\w+`, `-w`+gap+`?`),
	passwordOption(`sqlcmd|bcp|mosquitto_\w+`, `-P`+gap+`?`),
	passwordOption(`curl|etcdctl`, `(?:-[A-Za-z]*u|--user|--proxy-user)(?:=|`+gap+`)?["']?[^\s:"']*:`),
	regexp.MustCompile(`()\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?`),
	regexp.MustCompile(`()\b(?:AKIA|ASIA)[A-Z0-9]{16}\b`),
	regexp.MustCompile(`()\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk_live_|k8s-aws-v1\.)[\w-]{10,}`),
	// A bootstrap token.
	regexp.MustCompile(`(^|\s)[a-z0-9]{6}\.[a-z0-9]{16}\b`),
}

// passwordOption matches an option that takes a password for some programs only: to others -p is a port.
func passwordOption(programs, option string) *regexp.Regexp {
	return regexp.MustCompile(`(\b(?:` + programs + `)\b[^\n]*?[\s"']` + option + `)` + argument)
}

var longWord = regexp.MustCompile(`[A-Za-z0-9+/]{40,}={0,2}`)

// Quoted is for what other programs wrote: logs, events, consoles and errors. Beyond what New hides, it hides whatever
// is named or shaped like a secret. That would spoil our own text, which has hashes and a JSON field named "key".
func Quoted(text string) string {
	return longWord.ReplaceAllStringFunc(hide(likelySecrets, hide(credentials, text)), func(word string) string {
		if looksRandom(word) {
			return hidden
		}
		return word
	})
}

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
