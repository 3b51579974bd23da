package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// apiThreshold outlasts a flap, and a DNS record that is catching up.
const apiThreshold = 2 * time.Minute

func (e *exam) trackAPI() {
	if e.apiErr == nil {
		e.apiDownSince = time.Time{}
	} else if e.apiDownSince.IsZero() {
		e.apiDownSince = e.now
	}
}

// findOutage names an API that is down, unless AWS shows why or shows its server being replaced.
func (e *exam) findOutage(threshold time.Duration) {
	if e.apiErr == nil {
		return
	}
	apiError := clean(e.apiErr.Error())
	m, _ := matchSignature(inAPIError, []string{apiError}, model.Pod{})
	e.notes = append(e.notes, "Not seen: nodes and pods, since the Kubernetes API cannot be read: "+apiError)
	evidence := []string{apiError}
	explained, replacing := false, false
	for _, group := range e.groups {
		serving := model.Where(group.Instances, model.Instance.IsMember)
		status := fmt.Sprintf("%s has %d of %d instances, and boots Kubernetes %s", group.Name, len(serving), group.Desired, group.Config.Version)
		var newest model.Instance
		if len(serving) > 0 {
			newest = slices.MaxFunc(serving, func(a, b model.Instance) int { return a.LaunchedAt.Compare(b.LaunchedAt) })
			status += fmt.Sprintf("; the newest, %s, was launched %s ago", newest.ID, e.age(newest.LaunchedAt))
		}
		e.notes = append(e.notes, status)
		if group.Role != model.ControlPlane {
			continue
		}
		evidence = append(evidence, status)
		explained = explained || slices.ContainsFunc(e.findings, func(f model.Finding) bool { return f.Shared.Group == group.Name })
		replacing = replacing || len(serving) < group.Desired || !e.lasted(newest.LaunchedAt, bootThreshold)
	}
	if replacing && m.id != "api-credentials" && !e.lasted(e.apiDownSince, bootThreshold) {
		if !explained {
			e.notes = append(e.notes, "A control-plane instance is being replaced, which may be why the API is down.")
		}
		return
	}
	if !explained && e.lasted(e.apiDownSince, threshold) {
		subject, finding := m.finding()
		finding.Evidence = evidence
		e.add(subject, finding)
	}
}
