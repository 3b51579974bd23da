package checks

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Report is every finding, in a fixed order.
type Report []Finding

// Err returns a Blocked error if any finding stops the upgrade.
func (r Report) Err() error {
	var reasons []string
	fix := ""
	for i, finding := range r {
		if finding.Blocks && !r.Repeats(i) {
			reasons = append(reasons, fmt.Sprintf("%s (%s)", finding.Label(), finding.Message))
			if fix == "" {
				fix = finding.Fix
			}
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return fault.New(fault.Blocked, "blocked by %s", model.Brief(reasons)).WithFix("%s", fix)
}

// Repeats reports whether a finding says just what its check said of the hop before.
func (r Report) Repeats(i int) bool {
	return i > 0 && r[i-1].ID == r[i].ID && r[i-1].Result == r[i].Result && r[i-1].Message == r[i].Message && slices.Equal(r[i-1].Objects, r[i].Objects)
}

// Outage returns the error of a check that blocks only because of a fault that may pass, or nil.
func (r Report) Outage() error {
	for _, finding := range r {
		if finding.Blocks && finding.Result == Unknown && fault.IsTransient(finding.cause) {
			return finding.cause
		}
	}
	return nil
}
