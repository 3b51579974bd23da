package kopsclient

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

var (
	klogPrefix = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ [^\]]+\] `)
	// A drain or a validation that has used up its time is final, whatever else its message quotes.
	outOfTime = regexp.MustCompile(`global timeout reached|did not validate within|deadline exceeded executing task`)
	mayPass   = regexp.MustCompile(`connection refused|connection reset|i/o timeout|\bEOF\b|TLS handshake timeout|no such host|` +
		`no route to host|Bad Gateway|Service Unavailable|Gateway Timeout|http2: |etcdserver: |StatusCode: 5\d\d|Throttling|` +
		`RequestLimitExceeded|SlowDown|Too many requests|unable to handle the request|apiserver is shutting down|` +
		`apiserver not ready|\bUnauthorized\b|certificate has expired`)
)

// errorReport keeps the part of kops's standard error that explains a failure: its final error, or else its last line.
type errorReport struct {
	text     string
	sawError bool
}

func (r *errorReport) add(line string) {
	const maxText = 1500
	message, isError := strings.CutPrefix(line, "Error: ")
	switch {
	case isError:
		r.text, r.sawError = message, true
	case !r.sawError:
		r.text = klogPrefix.ReplaceAllString(line, "")
	case !klogPrefix.MatchString(line):
		r.text += " " + strings.TrimSpace(line)
	}
	r.text = strings.ToValidUTF8(r.text[:min(len(r.text), maxText)], "")
}

func (r *errorReport) err(command string, exit error) error {
	if r.text == "" {
		return fmt.Errorf("kops %s failed: %w", command, exit)
	}
	err := fmt.Errorf("kops %s failed: %s", command, strings.TrimSpace(r.text))
	if expired := fault.IfCredentialsExpired("kops "+command+" failed", r.text); expired != nil {
		return expired
	}
	if mayPass.MatchString(r.text) && !outOfTime.MatchString(r.text) {
		return fault.Transient(err)
	}
	return err
}
