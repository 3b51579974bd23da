package cli

import (
	"fmt"
	"slices"
	"strings"
)

// arguments is a command line, sorted so that flags may stand anywhere in it.
type arguments struct {
	// words are the command and its operands, and flags the rest.
	words, flags []string
	// typed names the flags that are on the command line, and not only in a variable or a file.
	typed []string
}

func sortArguments(args []string) (a arguments) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			a.words = append(a.words, args[i+1:]...)
			break
		}
		if arg == "-" || !strings.HasPrefix(arg, "-") {
			a.words = append(a.words, arg)
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		spec := specOf(name)
		a.flags, a.typed = append(a.flags, arg), append(a.typed, spec.name)
		// An unknown flag takes a value too, so that the error is about that flag and not about its value.
		isBuiltIn := slices.Contains([]string{"h", "help", "v", "version"}, name)
		if !hasValue && !isBuiltIn && spec.kind != toggle && i+1 < len(args) {
			i++
			a.flags = append(a.flags, args[i])
		}
	}
	return a
}

// specOf finds a flag by its name or alias. For an unknown one it returns the zero value.
func specOf(name string) flagSpec {
	for _, f := range flagSpecs {
		if f.name == name || slices.Contains(aliases[f.name], name) {
			return f
		}
	}
	return flagSpec{}
}

// commandFirst is the order that the parser needs: command, flags, operands.
func (a arguments) commandFirst() []string {
	if len(a.words) == 0 {
		return a.flags
	}
	return slices.Concat(a.words[:1], a.flags, a.words[1:])
}

func (a arguments) isTyped(name string) bool { return slices.Contains(a.typed, name) }

// readWithoutHelp has the flags that a command's help leaves out, although it reads them. resume compares them with
// the run, status repeats them in its next command, and roll and rollback refuse them.
var readWithoutHelp = map[string][]string{
	cmdResume:   {"to", "via", "roll-workers"},
	cmdRoll:     {"to"},
	cmdRollback: {"to"},
	cmdPlan:     {"accept-changes"},
	cmdStatus:   {"kops", "terraform", "terraform-dir", "prometheus"},
}

// unusedWarnings leaves out variables and the --config file, which serve other commands too.
func (a arguments) unusedWarnings(command string) (warnings []string) {
	// It refuses them.
	if command == cmdApply {
		return nil
	}
	for _, f := range flagSpecs {
		if a.isTyped(f.name) && !slices.Contains(f.commands, command) && !slices.Contains(readWithoutHelp[command], f.name) {
			warnings = append(warnings, fmt.Sprintf("--%s is ignored: %s does not use it.", f.name, commandTitle(command)))
		}
	}
	return warnings
}

func commandTitle(command string) string {
	if command == cmdUpgrade {
		return "an upgrade"
	}
	return command
}
