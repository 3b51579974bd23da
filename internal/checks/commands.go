package checks

import (
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// run is a fix that is one command.
func run(command string) string { return "Run `" + command + "`." }

// kopsEdit is the command that changes the cluster's spec or, if group is not "", that instance group's.
func (f Facts) kopsEdit(group string, flags ...string) string {
	target := "cluster"
	if group != "" {
		target = "instancegroup " + model.ShellQuote(group)
	}
	return strings.Join(append([]string{"kops edit", target, "--name", model.ShellQuote(f.Cluster.Name)}, flags...), " ")
}

func unset(field string) string { return "--unset " + field }

// set quotes for the shell and for kops, which reads the flag as a line of CSV.
func set(field, value string) string {
	setting := field + "=" + value
	if strings.ContainsAny(setting, ",\"\n") {
		setting = `"` + strings.ReplaceAll(setting, `"`, `""`) + `"`
	}
	return "--set " + model.ShellQuote(setting)
}

// setAll writes a list or a map anew, since kops cannot take one item out.
func setAll(field string, items []string) []string {
	flags := []string{unset(field)}
	for _, item := range items {
		flags = append(flags, set(field, item))
	}
	return flags
}

// aws is a command for the cluster's region.
func (f Facts) aws(command string, rest ...string) string {
	return strings.Join(append([]string{"aws", command, "--region", model.ShellQuote(f.Cluster.Region)}, rest...), " ")
}

func kubectl(verb string, object model.Ref, rest ...string) string {
	return strings.Join(append([]string{"kubectl --namespace", model.ShellQuote(object.Namespace), verb, model.ShellQuote(object.Name)}, rest...), " ")
}
