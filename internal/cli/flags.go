package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// The commands. The upgrade itself has no name.
const (
	cmdUpgrade    = ""
	cmdPlan       = "plan"
	cmdRehearse   = "rehearse"
	cmdRoll       = "roll"
	cmdRollback   = "rollback"
	cmdList       = "list"
	cmdResume     = "resume"
	cmdPause      = "pause"
	cmdStatus     = "status"
	cmdDiagnose   = "diagnose"
	cmdReport     = "report"
	cmdCompletion = "completion"
	cmdAbort      = "abort"
	cmdUnlock     = "unlock"
	cmdCheckPlan  = "check-plan"
)

type flagKind int

const (
	text flagKind = iota
	list
	toggle
)

// flagSpec describes a flag. Every command accepts every flag, so that one set of variables serves a whole pipeline;
// a command's help shows only those that it uses.
type flagSpec struct {
	name     string
	kind     flagKind
	category string
	usage    string
	commands []string
}

var (
	starting   = []string{cmdUpgrade, cmdPlan, cmdRehearse}
	running    = []string{cmdUpgrade, cmdRoll, cmdRollback, cmdResume}
	changing   = slices.Concat(running, []string{cmdAbort})
	judging    = slices.Concat(running, []string{cmdPlan, cmdRehearse})
	planning   = slices.Concat(running, []string{cmdPlan})
	timed      = slices.Concat(running, []string{cmdRehearse})
	forward    = []string{cmdUpgrade, cmdPlan, cmdRoll, cmdResume}
	connecting = slices.Concat(judging, []string{cmdAbort})
	reaching   = slices.Concat(connecting, []string{cmdDiagnose})
	guarding   = slices.Concat(connecting, []string{cmdCheckPlan})
	ofACluster = slices.Concat(reaching, []string{cmdPause, cmdStatus, cmdReport, cmdUnlock, cmdCheckPlan})
	everywhere = slices.Concat(ofACluster, []string{cmdList})
)

const (
	clusterFlags    = "Cluster"
	upgradeFlags    = "Upgrade"
	terraformFlags  = "Terraform"
	timingFlags     = "Timing"
	unattendedFlags = "Unattended"
	outputFlags     = "Output"
)

var flagSpecs = []flagSpec{
	{"config", text, clusterFlags, "take any flag that is not otherwise given from this YAML `FILE`", everywhere},
	{"name", text, clusterFlags, "the cluster's `NAME`; default $KOPS_CLUSTER_NAME", ofACluster},
	{"state", text, clusterFlags, "the state store's `URL`; default $KOPS_STATE_STORE, then ~/.kops.yaml", everywhere},
	{"kops", text, clusterFlags, "the kops binary's `PATH`; default kops", reaching},
	{"api-server", text, clusterFlags, "reach the Kubernetes API at this `URL` (kops 1.32.1 or later)", reaching},
	{"use-kubeconfig", toggle, clusterFlags, "reach the API through the kubeconfig context of the cluster's name (kops 1.34 or later)", reaching},
	{"context", text, clusterFlags, "reach the API through the kubeconfig context with this `NAME`", reaching},
	{"kubeconfig", text, clusterFlags, "examine the current context of this `FILE`; AWS is then asked only if --name is given", []string{cmdDiagnose}},

	{"to", text, upgradeFlags, "the Kubernetes `VERSION` to reach, as 1.31.9, or as 1.31 for the patch that the channel recommends", starting},
	{"via", list, upgradeFlags, "the `VERSIONS` to pass through, with commas between; default from the channel", starting},
	{"roll-workers", text, upgradeFlags, "`WHEN` to replace workers on the way: as-needed (default) or every-minor", starting},
	{"group", list, upgradeFlags, "replace only the worker group with this `NAME`; several take turns, in that order", judging},
	{"skip-group", list, upgradeFlags, "leave out the worker group with this `NAME`", judging},
	{"max-age", text, upgradeFlags, "also replace the nodes that are older than this `DURATION`, such as 720h", forward},
	{"spec", list, upgradeFlags, "preview with the cluster and group manifests in this `FILE`, before they are in the state store", []string{cmdPlan}},
	{"binaries", list, upgradeFlags, "take etcd and the Kubernetes programs from this `DIR`, instead of downloading them", []string{cmdRehearse}},
	{"yes", toggle, upgradeFlags, "go ahead without asking", slices.Concat(changing, []string{cmdUnlock})},
	{"stop-after", text, upgradeFlags, "stop with exit 5 after this `STEP`, given as ID or ID@VERSION", running},
	{"skip-check", list, upgradeFlags, "go on although the check with this `ID` fails", judging},
	{"allow-change", list, upgradeFlags, "allow the change at this `ADDRESS`, although it is not routine", guarding},
	{"accept-changes", toggle, upgradeFlags, "keep what others changed in the spec, launch templates or variables during the run", changing},
	{"pause-autoscalers", text, upgradeFlags, "`WHEN` to stop autoscalers: auto (default), early or never", judging},
	{"parallel", text, upgradeFlags, "replace this `NUMBER` or percentage of workers at once; auto (default) keeps to each group's own settings; 0 leaves it to kops", judging},
	{"heal", toggle, upgradeFlags, "restart known stuck pods and replace instances that can never boot; on unless --heal=false", judging},
	{"hook", list, upgradeFlags, "run a shell command at an event, given as `EVENT=COMMAND`; if it fails, the run stops", connecting},
	{"prune", toggle, upgradeFlags, "at the end, delete what kops no longer wants, rules added by hand included (direct mode)", forward},

	{"terraform-dir", text, terraformFlags, "use terraform, run in `DIR`", guarding},
	{"terraform-out", text, terraformFlags, "the `DIR` that kops renders into; default --terraform-dir", guarding},
	{"terraform-apply", text, terraformFlags, "`WHO` applies: auto (default), or external to stop with exit 5 for your pipeline", connecting},
	{"terraform", text, terraformFlags, "the terraform or OpenTofu binary's `PATH`; default terraform, then tofu", connecting},
	{"terraform-workspace", text, terraformFlags, "the workspace's `NAME`; default $TF_WORKSPACE, then the selected one", connecting},
	{"terraform-var-file", list, terraformFlags, "pass this `FILE` as -var-file", connecting},
	{"terraform-backend-config", list, terraformFlags, "pass this `SETTING`, a file or key=value, as -backend-config", connecting},
	{"terraform-lock-timeout", text, terraformFlags, "wait this `DURATION` for terraform's state lock; default 5m", connecting},
	{"wait", text, terraformFlags, "wait this `DURATION` for an external apply before stopping", changing},

	{"validation-timeout", text, timingFlags, "wait this `DURATION` for the cluster to be healthy; default 15m", timed},
	{"drain-timeout", text, timingFlags, "wait this `DURATION` for a node to drain; default 15m", timed},
	{"job-timeout", text, timingFlags, "wait this `DURATION` for Jobs, and pods that ask not to be evicted, to end on a node; default 10m", timed},
	{"soak", text, timingFlags, "the canaries must stay healthy for this `DURATION` before a worker is drained", timed},
	{"control-plane-interval", text, timingFlags, "pause this `DURATION` after terminating a control-plane node; default 0s, or 15s with --parallel 0", timed},
	{"node-interval", text, timingFlags, "pause this `DURATION` after terminating any other instance; default 0s, or 15s with --parallel 0", timed},

	{"until", text, unattendedFlags, "begin nothing that would end after this `TIME`: 2h, 04:00, '04:00 UTC', or RFC 3339; then pause", planning},
	{"gate", list, unattendedFlags, "this shell `COMMAND` must succeed before each drain", planning},
	{"gate-query", list, unattendedFlags, "this `PROMQL` must return no series before each drain", planning},
	{"prometheus", text, unattendedFlags, "ask the Prometheus at this `ADDRESS`: a URL, or NAMESPACE/SERVICE:PORT", planning},
	{"gate-timeout", text, unattendedFlags, "pause when a gate has been shut for this `DURATION`; default 30m", running},
	{"drop-gates", toggle, unattendedFlags, "go on without the gates that the run has recorded, unless they are given again", planning},
	{"bake", text, unattendedFlags, "after the first node of each kind, hold for this `DURATION` with the gates open", planning},
	{"notify", text, unattendedFlags, "post notices to this webhook's `URL`", running},

	{"output", text, outputFlags, "the result's `FORMAT`, on standard output: text (default) or json", everywhere},
	{"log-format", text, outputFlags, "progress's `FORMAT`, on standard error: text (default) or json", everywhere},
	{"watch", toggle, outputFlags, "follow the run until it stops", []string{cmdStatus}},
	{"run", text, outputFlags, "report on the run with this `ID`; default the latest", []string{cmdReport}},
	{"format", text, outputFlags, "the `FORMAT` for a ticket: markdown, which is a report's default; or for a report, html", []string{cmdPlan, cmdRehearse, cmdReport}},
	{"bundle", text, outputFlags, "save the findings and their evidence, without secrets, as JSON in this `FILE`", []string{cmdDiagnose}},
	{"verbose", toggle, outputFlags, "show all of a plan, and what kops and terraform say", connecting},
}

var aliases = map[string][]string{"yes": {"y"}, "output": {"o"}}

// choices has the values of the flags that take only a few.
var choices = map[string][]string{
	"roll-workers":      {"as-needed", "every-minor"},
	"pause-autoscalers": {string(state.PauseAuto), string(state.PauseEarly), string(state.PauseNever)},
	"terraform-apply":   {"auto", "external"},
	"output":            {"text", "json"},
	"log-format":        {"text", "json"},
	"format":            {"markdown", "html"},
}

func flagNames() (names []string) {
	for _, f := range flagSpecs {
		names = append(names, f.name)
	}
	return names
}

// operand is what the usage calls the flag's value, or "" for a toggle.
func (f flagSpec) operand() string {
	if parts := strings.Split(f.usage, "`"); len(parts) > 1 {
		return parts[1]
	}
	return ""
}

func (f flagSpec) variable() string {
	return "KOPS_SAFE_UPGRADE_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_"))
}

func flagsFor(command string) []cli.Flag {
	var flags []cli.Flag
	for _, f := range flagSpecs {
		variables, hidden := []string{f.variable()}, !slices.Contains(f.commands, command)
		// Pipelines often define a variable and leave it empty, which must not count as false.
		if os.Getenv(f.variable()) == "" {
			variables = nil
		}
		switch f.kind {
		case text:
			flags = append(flags, &cli.StringFlag{Name: f.name, Aliases: aliases[f.name], Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden})
		case list:
			flags = append(flags, &cli.StringSliceFlag{Name: f.name, Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden})
		case toggle:
			flags = append(flags, &cli.BoolFlag{
				Name: f.name, Aliases: aliases[f.name], Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden, DisableDefaultText: true,
			})
		}
	}
	return flags
}

// commandFirst orders the arguments as command, flags, operands, so that flags may stand anywhere.
func commandFirst(args []string) []string {
	var flags, words []string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			words, i = append(words, args[i+1:]...), len(args)
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
		case takesValue(strings.TrimLeft(arg, "-")) && i+1 < len(args):
			flags, i = append(flags, arg, args[i+1]), i+1
		default:
			flags = append(flags, arg)
		}
	}
	if len(words) == 0 {
		return flags
	}
	return slices.Concat(words[:1], flags, words[1:])
}

// takesValue holds for an unknown flag too, so that the error is about that flag and not about its value.
func takesValue(name string) bool {
	if strings.Contains(name, "=") || slices.Contains([]string{"h", "help", "v", "version"}, name) {
		return false
	}
	return !slices.ContainsFunc(flagSpecs, func(f flagSpec) bool {
		return f.kind == toggle && (f.name == name || slices.Contains(aliases[f.name], name))
	})
}
