package diagnose

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const maxEvidence = 20

// add records a finding about a subject, which may be "", and returns its key.
// A second sign of the same cause adds its evidence and its nodes to the first.
func (e *exam) add(subject string, finding model.Finding) string {
	finding.Key = string(finding.ID)
	if subject != "" {
		finding.Key += ":" + subject
	}
	f := e.finding(finding.Key)
	if f == nil {
		e.findings = append(e.findings, finding)
		f = &e.findings[len(e.findings)-1]
	} else {
		f.Evidence, f.Nodes, f.Fatal = append(f.Evidence, finding.Evidence...), append(f.Nodes, finding.Nodes...), f.Fatal || finding.Fatal
	}
	f.Evidence = f.Evidence[:min(len(f.Evidence), maxEvidence)]
	f.Nodes = slices.Compact(slices.Sorted(slices.Values(f.Nodes)))
	if finding.Shared == (model.NodeTraits{}) {
		f.Shared = e.sharedBy(f.Nodes)
	}
	return f.Key
}

func (e *exam) finding(key string) *model.Finding {
	if i := slices.IndexFunc(e.findings, func(f model.Finding) bool { return f.Key == key }); i >= 0 {
		return &e.findings[i]
	}
	return nil
}

func (e *exam) sharedBy(nodes []string) model.NodeTraits {
	if len(nodes) == 0 {
		return model.NodeTraits{}
	}
	same := func(a, b string) string {
		if a != b {
			return ""
		}
		return a
	}
	shared := e.node[nodes[0]].Traits
	for _, name := range nodes[1:] {
		other := e.node[name].Traits
		shared = model.NodeTraits{
			Group: same(shared.Group, other.Group), Architecture: same(shared.Architecture, other.Architecture),
			Version: same(shared.Version, other.Version), Image: same(shared.Image, other.Image),
		}
	}
	return shared
}

// noteReadError records what could not be read, if err is not nil. The diagnosis goes on without it.
func (e *exam) noteReadError(err error) {
	if err == nil {
		return
	}
	if note := "Not seen: " + clean(err.Error()); !slices.Contains(e.notes, note) {
		e.notes = append(e.notes, note)
	}
}

func (e *exam) keepExcerpt(source string, lines []string) {
	if len(lines) > 0 {
		e.excerpts = append(e.excerpts, Excerpt{source, lines})
	}
}

func last[T any](items []T, n int) []T { return items[max(0, len(items)-n):] }

func labelled(label string, lines []string) []string {
	var out []string
	for _, line := range lines {
		out = append(out, label+": "+line)
	}
	return out
}
