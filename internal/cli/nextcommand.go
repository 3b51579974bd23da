package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// nextCommand is the exact command that continues a run, with what the journal does not keep.
func (in *invocation) nextCommand(status upgrade.Status) string {
	command := cmdResume
	if status.Aborting {
		command = cmdAbort
	}
	next := fmt.Sprintf("%s %s --yes --name %s --state %s", program, command, status.Cluster, model.ShellQuote(in.settings.stateStore.String()))
	for _, name := range []string{"config", "kops", "terraform", "terraform-dir"} {
		switch value := in.flags.String(name); {
		case in.config.places[name] != "":
		case value != "":
			next += " --" + name + " " + model.ShellQuote(value)
		case name == "kops" && status.NamedKops != "":
			next += " --kops " + model.ShellQuote("PATH_OF_KOPS_"+status.NamedKops)
		case name == "terraform-dir" && publish.RendersFiles(status.Mode):
			next += " --terraform-dir DIR"
		}
	}
	if status.Kind == state.KindControlPlaneRollback && !status.Aborting && in.config.places["binaries"] == "" {
		for _, dir := range in.flags.StringSlice("binaries") {
			next += " --binaries " + model.ShellQuote(dir)
		}
	}
	next += in.overruled(len(status.GroupsLeft) > 0)
	for _, group := range status.GroupsLeft {
		next += " --group " + model.ShellQuote(group)
	}
	if !status.Aborting {
		next += in.nextStop(status)
	}
	// Values that may be secret are left for the user to fill in.
	if in.config.places["hook"] == "" {
		for _, event := range status.Hooks {
			next += " --hook " + model.ShellQuote(event+"=COMMAND")
		}
	}
	if !status.Aborting {
		next += in.nextGates(status)
	}
	if in.config.places["terraform-backend-config"] != "" {
		return next
	}
	for _, setting := range in.settings.terraform.backendSettings {
		key, _, _ := strings.Cut(setting, "=")
		next += " --terraform-backend-config " + model.ShellQuote(key+"=VALUE")
	}
	return next
}

// nextGates leaves out what the file gives. It repeats no --until, which was for one window.
func (in *invocation) nextGates(status upgrade.Status) (flags string) {
	if in.config.places["gate"] == "" {
		flags += strings.Repeat(" --gate COMMAND", status.GateCommands)
	}
	if in.config.places["gate-query"] == "" {
		for _, query := range status.GateQueries {
			flags += " --gate-query " + model.ShellQuote(query)
		}
	}
	if len(status.GateQueries) > 0 && in.config.places["prometheus"] == "" {
		address := strings.TrimSpace(in.flags.String("prometheus"))
		if address == "" || len(redact.SecretsOfURL(in.settings.gates.prometheus.URL)) > 0 {
			address = "ADDRESS"
		}
		flags += " --prometheus " + model.ShellQuote(address)
	}
	if in.settings.notify != "" && in.isTyped("notify") {
		flags += " --notify URL"
	}
	return flags
}

// nextStop keeps an approval gate that is still ahead, and lifts one that a file or a variable would set again.
func (in *invocation) nextStop(status upgrade.Status) string {
	name := in.settings.request.StopAfter
	isAhead := func(step state.Step) bool {
		return step.State != state.StepDone && orchestrator.Step{ID: step.ID, Hop: step.Hop}.Named(name)
	}
	switch {
	case slices.ContainsFunc(status.Steps, isAhead):
		return " --stop-after " + model.ShellQuote(name)
	case in.config.keys["stop-after"] || os.Getenv(flagSpec{name: "stop-after"}.variable()) != "":
		return " --stop-after="
	}
	return ""
}

// overruled repeats each flag that beat the file or a variable, which would otherwise win over the journal next time.
func (in *invocation) overruled(choosesGroups bool) (flags string) {
	// These have rules of their own, except the consent to others' changes, which is given for one command only.
	apart := []string{
		"config", "name", "state", "kops", "terraform", "terraform-dir", "yes", "stop-after", "hook", "terraform-backend-config", "accept-changes",
		"until", "gate", "gate-query", "prometheus", "drop-gates", "notify", "retry", "reason",
	}
	if choosesGroups {
		apart = append(apart, "group", "skip-group")
	}
	for _, f := range flagSpecs {
		if !in.flags.IsSet(f.name) || f.category == outputFlags || slices.Contains(apart, f.name) || !slices.Contains(f.commands, cmdUpgrade) {
			continue
		}
		values := []string{in.flags.String(f.name)}
		if f.kind.repeats {
			values = in.flags.StringSlice(f.name)
		}
		variable := os.Getenv(f.variable())
		beatsVariable := variable != "" && strings.TrimSpace(variable) != strings.TrimSpace(strings.Join(values, "\n"))
		if beatsFile := in.config.keys[f.name] && in.config.places[f.name] == ""; beatsFile || beatsVariable {
			for _, value := range values {
				flags += " --" + f.name + "=" + model.ShellQuote(value)
			}
		}
	}
	return flags
}
