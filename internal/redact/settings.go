package redact

import "regexp"

var (
	// secretPath matches the fields that are meant for secrets, and those that take free text: scripts, files and variables.
	secretPath = regexp.MustCompile(`(?i)secret|passw|token|credential|(^|\.)(extra)?env|content|manifest|script|command|args|userdata|header[s.]|` +
		`override$|additions|additional(config|policies)|corefile|annotations|license|dsn|keys?(\[|$)|^CAs|httpProxy|^hooks`)
	// plainValue has no room for a URL's login or query, for quoted text, or for a second line.
	plainValue  = regexp.MustCompile(`^[\w .,:/=<>%*#+{}-]{0,200}(@sha256:[0-9a-f]+)?$`)
	isASwitch   = regexp.MustCompile(`^(true|false|\{\})$`)
	secretValue = regexp.MustCompile(`(^|=)[A-Za-z0-9+/]{40,}={0,2}$|(?i:secret|passw\w*|token|key)=`)
)

// IsSecretSetting reports whether the value at a path of a spec or a nodeupconfig may be secret, and must be hidden whole.
func IsSecretSetting(path, value string) bool {
	return !isASwitch.MatchString(value) && (secretPath.MatchString(path) || !plainValue.MatchString(value) || secretValue.MatchString(value))
}
