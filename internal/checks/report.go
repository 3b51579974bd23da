package checks

import (
	"errors"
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
		if finding.Blocks && !r.Repeats(i) && finding.SameCauseAs == "" {
			reasons = append(reasons, fmt.Sprintf("%s (%s)", finding.Label(), finding.withObjects()))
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

// Outage returns the error of a check that blocks only because of a transient error, or nil.
func (r Report) Outage() error {
	for _, finding := range r {
		if finding.Blocks && finding.Result == Unknown && fault.IsTransient(finding.cause) {
			return finding.cause
		}
	}
	return nil
}

// withObjects is for a resume, which shows no plan. These two checks only count in their messages.
func (f Finding) withObjects() string {
	if len(f.Objects) == 0 || !slices.Contains([]string{"planned-changes", ClusterValidates}, f.ID) {
		return f.Message
	}
	return f.Message + ": " + model.Brief(f.Objects)
}

// withCausesShared lets one finding speak for all that one error has caused: the first that fails, or else that blocks.
func (r Report) withCausesShared() Report {
	weight := func(f Finding) int {
		switch {
		case f.Blocks && f.Result == Fail:
			return 2
		case f.Blocks:
			return 1
		}
		return 0
	}
	primary := map[string]Finding{}
	for _, finding := range r {
		if first, known := primary[rootCause(finding.cause)]; finding.cause != nil && (!known || weight(finding) > weight(first)) {
			primary[rootCause(finding.cause)] = finding
		}
	}
	for i, finding := range r {
		if first := primary[rootCause(finding.cause)]; finding.Result == Unknown && finding.cause != nil && first.ID != finding.ID {
			r[i].SameCauseAs = first.ID
		}
	}
	return r
}

// rootCause leaves out what was being done.
func rootCause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprint(err)
}

// Attention returns the findings that are worth a look, each once, with those that block first.
func (r Report) Attention() (findings Report) {
	for i, finding := range r {
		if finding.Result != Pass && !r.Repeats(i) && finding.SameCauseAs == "" {
			findings = append(findings, finding)
		}
	}
	return append(model.Where(findings, func(f Finding) bool { return f.Blocks }), model.Where(findings, func(f Finding) bool { return !f.Blocks })...)
}

// NotRunBecauseOf names the checks for which a finding speaks.
func (r Report) NotRunBecauseOf(primary Finding) (ids []string) {
	for _, finding := range r {
		if finding.SameCauseAs == primary.ID && !slices.Contains(ids, finding.ID) {
			ids = append(ids, finding.ID)
		}
	}
	return ids
}

// Passed names the checks that have passed for every hop.
func (r Report) Passed() []string {
	return model.Where(IDs(), func(id string) bool {
		findings := model.Where(r, func(f Finding) bool { return f.ID == id })
		return len(findings) > 0 && !slices.ContainsFunc(findings, func(f Finding) bool { return f.Result != Pass })
	})
}

// SubjectsOf has, for each of some checks, the objects that it would block for.
func (r Report) SubjectsOf(ids []string) map[string][]string {
	subjects := map[string][]string{}
	for _, finding := range model.Where(r, func(f Finding) bool { return slices.Contains(ids, f.ID) }) {
		subjects[finding.ID] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(subjects[finding.ID], finding.Subjects))))
	}
	return subjects
}

// BlocksOnAnError reports whether a finding that blocks rests on a look that has failed, and not on what was seen.
func (r Report) BlocksOnAnError() bool {
	return slices.ContainsFunc(r, func(f Finding) bool { return f.Blocks && f.cause != nil })
}
