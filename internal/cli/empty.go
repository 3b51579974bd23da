package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// refuseEmpty keeps a script's variable that is not set, as in --skip-group "$KEEP", from lifting a limit or from
// bringing in a default that was not meant. A flag's own variable does not count as set when it is empty.
func (r *reader) refuseEmpty() {
	for _, f := range flagSpecs {
		if !r.uses(f.name) || !r.flags.IsSet(f.name) || !r.hasEmptyValue(f) || r.mayBeEmpty(f) {
			continue
		}
		fix := "Give it a value, or leave it out."
		if isGate(f) {
			fix = "Give it a value. To go without the gates of a file or a variable, add --drop-gates."
		}
		r.fail(f.name, fault.New(fault.Usage, "--%s is empty", f.name).WithFix("%s", fix))
	}
}

func (r *reader) hasEmptyValue(f flagSpec) bool {
	if !f.kind.repeats {
		return r.text(f.name) == ""
	}
	values := r.flags.StringSlice(f.name)
	// Here "db,$UNSET" would have a group replaced that was to stay.
	if f.name == "skip-group" {
		values = strings.Split(strings.Join(values, ","), ",")
	}
	return slices.ContainsFunc(values, func(value string) bool { return strings.TrimSpace(value) == "" })
}

func (r *reader) mayBeEmpty(f flagSpec) bool {
	switch {
	// An empty value drops the way to the cluster that the run has recorded.
	case f.name == "context", f.name == "api-server":
		return true
	// It waives nothing, or changes only how a result looks.
	case slices.Contains([]string{"skip-check", "allow-change", "output", "log-format", "format"}, f.name):
		return true
	case isGate(f):
		return r.flags.Bool("drop-gates")
	case f.name == "stop-after":
		return r.liftsStop(f)
	}
	return false
}

// liftsStop reports whether an empty --stop-after is there to pass the stop of a file or a variable.
func (r *reader) liftsStop(f flagSpec) bool {
	if r.config.places[f.name] != "" {
		return false
	}
	// This is how the next command is printed, and it may be pasted where the variable is not set.
	isAsPrinted := r.flags.Command.Name == cmdResume && slices.Contains(r.typed, "--stop-after=")
	return isAsPrinted || r.config.keys[f.name] || os.Getenv(f.variable()) != ""
}

func isGate(f flagSpec) bool { return f.name == "gate" || f.name == "gate-query" }
