package kopsclient

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

var (
	klogPrefix = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ [^\]]+\] `)
	// A drain or a validation that has used up its time is final, whatever else its message quotes.
	outOfTime   = regexp.MustCompile(`global timeout reached|did not validate within`)
	isRetryable = regexp.MustCompile(`connection refused|connection reset|i/o timeout|\bEOF\b|TLS handshake timeout|no such host|` +
		`no route to host|broken pipe|use of closed network connection|server closed idle connection|request send failed|Bad Gateway|Service Unavailable|Gateway Timeout|http2: |etcdserver: |` +
		`Too many requests|unable to handle the request|apiserver is shutting down|` +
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
	doing, text := "kops "+command+" failed", strings.TrimSpace(r.text)
	err := fmt.Errorf("%s: %s", doing, text)
	if outOfTime.MatchString(text) {
		return err
	}
	if ofAWS := cmp.Or(fault.IfDenied(doing, text), fault.IfRetryable(doing, text)); ofAWS != nil {
		return ofAWS
	}
	if isRetryable.MatchString(text) {
		return fault.Transient(err)
	}
	return err
}
