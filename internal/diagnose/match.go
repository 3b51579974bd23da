package diagnose

import (
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// A match is a signature and the line that it was found in.
type match struct {
	signature
	line string
}

// matchSignature returns the first signature of a source that any of the lines shows. pod is for inPod alone.
func matchSignature(from source, lines []string, pod model.Pod) (match, bool) {
	for _, s := range signatures {
		if s.source != from || s.when != nil && !s.when(pod) {
			continue
		}
		for _, line := range slices.Backward(lines) {
			if s.pattern.MatchString(line) {
				return match{s, line}, true
			}
		}
	}
	return match{}, false
}

// finding fills in the signature's texts. placeholders holds pairs of a placeholder and its value.
func (m match) finding(placeholders ...string) (subject string, finding model.Finding) {
	// One pass, so that text from the cluster is never taken for a placeholder.
	for i, group := range m.pattern.FindStringSubmatch(m.line) {
		placeholders = append(placeholders, "${"+string(rune('0'+i))+"}", group)
	}
	fill := strings.NewReplacer(placeholders...).Replace
	return fill(m.subject), model.Finding{ID: m.id, Message: fill(m.message), Fix: fill(m.fix), Fatal: m.fatal}
}
