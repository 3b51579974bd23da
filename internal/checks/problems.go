package checks

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// problem is one thing that is wrong. Its text names the object, and its fix is a sentence.
type problem struct {
	result    Result
	text, fix string
	subject   string
}

// problems collects what a check finds, so that it is all reported together.
type problems []problem

// add takes the first of args for the object that a waiver would be for.
func (ps *problems) add(result Result, fix, format string, args ...any) {
	*ps = append(*ps, problem{result: result, text: fmt.Sprintf(format, args...), fix: fix, subject: fmt.Sprint(args[:min(1, len(args))]...)})
}

// addUnknown is for one part of a check that could not be looked up, while the rest could.
func (ps *problems) addUnknown(err error) {
	ps.add(Unknown, fault.FixOf(err), "a part could not be checked: %v", err)
}

// or returns the problems as one finding, the worst first, or if there are none a pass with this message.
func (ps problems) or(format string, args ...any) Finding {
	if len(ps) == 0 {
		return found(Pass, format, args...)
	}
	worstFirst := []Result{Fail, Warn, Unknown}
	slices.SortStableFunc(ps, func(a, b problem) int { return slices.Index(worstFirst, a.result) - slices.Index(worstFirst, b.result) })

	const maxFixes = 5
	finding := Finding{Result: ps[0].result, Message: ps[0].text}
	var fixes []string
	seen := map[string]bool{}
	for _, p := range ps {
		if !seen[p.text] {
			seen[p.text], finding.Objects = true, append(finding.Objects, p.text)
		}
		if p.result == Fail {
			finding.Subjects = append(finding.Subjects, p.subject)
		}
		// What blocks is not mixed up with what is only advice.
		if p.result == finding.Result && p.fix != "" && len(fixes) <= maxFixes && !slices.Contains(fixes, p.fix) {
			fixes = append(fixes, p.fix)
		}
	}
	if more := len(finding.Objects) - 1; more > 0 {
		finding.Message += fmt.Sprintf("; and %d more", more)
	}
	if len(fixes) > maxFixes {
		fixes[maxFixes] = "Then plan again for the rest."
	}
	finding.Fix = strings.Join(fixes, " ")
	return finding
}

// orInTables is or for a check that rests on tables of releases. What was removed stays removed, so a problem holds
// beyond the tables too; its absence does not.
func (ps problems) orInTables(version model.Version, format string, args ...any) Finding {
	return ps.orUpTo(newestInTables, version, format, args...)
}

func (ps problems) orUpTo(newest int, version model.Version, format string, args ...any) Finding {
	if len(ps) == 0 && (version.Minor < oldestInTables || version.Minor > newest) {
		return found(Unknown, "this release has data for 1.%d to 1.%d, but not for %s", oldestInTables, newest, version.Series()).
			withFix("Read the release notes of %s, or use a newer kops-safe-upgrade.", version.Series())
	}
	return ps.or(format, args...)
}

// renderError spares each check that needs a render from repeating kops's error, which the check "render" quotes.
type renderError struct{ error }

func (renderError) Error() string   { return "kops did not render the future configuration" }
func (e renderError) Unwrap() error { return e.error }

func (f Facts) future(hop model.Hop) (inspect.Config, error) {
	config, err := f.Future(hop)
	if err != nil {
		return config, renderError{err}
	}
	return config, nil
}
