package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// reader reads flags and keeps the first fault that it finds, so that the user gets one line.
type reader struct {
	flags  *cli.Context
	config config
	// typed has the flags of the command line, as they were spelled.
	typed []string
	err   error
	// overrides apply what was given to a run's options, and leave the rest as recorded.
	overrides []func(*state.Options)
}

// fail refuses the value of a flag. If that came from the --config file, the error says where.
func (r *reader) fail(name string, err error) {
	if place := r.config.places[name]; place != "" {
		err = fmt.Errorf("%s: %w", place, err)
	}
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) text(name string) string { return strings.TrimSpace(r.flags.String(name)) }

// list splits a flag's values at newlines, which is how a variable holds several, and at any of separators.
func (r *reader) list(name, separators string) []string {
	var items []string
	for _, value := range r.flags.StringSlice(name) {
		for item := range strings.FieldsFuncSeq(value, func(c rune) bool { return strings.ContainsRune(separators+"\n", c) }) {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// scripts reads a flag whose values may have several lines. Its variable holds one value a line.
func (r *reader) scripts(name string) []string {
	given := r.flags.StringSlice(name)
	if variable := os.Getenv(flagSpec{name: name}.variable()); len(given) == 1 && given[0] == strings.TrimSpace(variable) {
		return r.list(name, "")
	}
	return given
}

func (r *reader) choice(name string) string {
	value := r.text(name)
	if value != "" && !slices.Contains(choices[name], value) {
		r.fail(name, fault.New(fault.Usage, "--%s cannot be %.40q", name, value).WithFix("Use one of: %s.", strings.Join(choices[name], ", ")))
	}
	return value
}

func (r *reader) duration(name string, least time.Duration) (duration time.Duration, given bool) {
	return r.durationUpTo(name, least, 30*24*time.Hour)
}

func (r *reader) durationUpTo(name string, least, most time.Duration) (duration time.Duration, given bool) {
	value := r.text(name)
	duration, err := time.ParseDuration(value)
	if value != "" && (err != nil || duration < least || duration > most) {
		r.fail(name, fault.New(fault.Usage, "--%s cannot be %.40q", name, value).WithFix("Give a duration with its unit, such as 90s or 15m, from %s to %.0fh.", least, most.Hours()))
	}
	return duration, value != ""
}

func (r *reader) override(given bool, apply func(*state.Options)) {
	if given {
		r.overrides = append(r.overrides, apply)
	}
}

// uses reports whether the command has any use for a flag.
func (r *reader) uses(name string) bool {
	command := r.flags.Command.Name
	if !slices.Contains(commandNames(), command) {
		command = cmdUpgrade
	}
	return slices.ContainsFunc(flagSpecs, func(f flagSpec) bool { return f.name == name && slices.Contains(f.commands, command) })
}

// existing returns the real, absolute path of a directory or file that a flag names.
func (r *reader) existing(flag, path string, wantDir bool) string {
	absolute, err := filepath.Abs(path)
	if err == nil {
		absolute, err = filepath.EvalSymlinks(absolute)
	}
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(absolute)
	}
	from := "the current directory"
	if r.config.places[flag] != "" {
		from = "that file's folder"
	}
	switch {
	case !r.uses(flag):
		// A team's file or variables also serve whoever follows a run from a machine without the checkout.
	case errors.Is(err, fs.ErrNotExist):
		r.fail(flag, fault.New(fault.Usage, "--%s: %s does not exist", flag, path).WithFix("Give the path from %s.", from))
	case err != nil:
		r.fail(flag, fault.New(fault.Usage, "--%s: %w", flag, err).WithFix("Check the path and its permissions."))
	case wantDir && !info.IsDir():
		r.fail(flag, fault.New(fault.Usage, "--%s: %s is not a directory", flag, path).WithFix("Name the directory that holds it."))
	}
	return absolute
}
