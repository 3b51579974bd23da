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
	cmdApply      = "apply"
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

// valueKind decides how a flag's value is parsed, completed, and read from a --config file.
type valueKind int

const (
	textValue valueKind = iota
	noValue
	fileValue
	dirValue
	// programValue is a path, or a name to look up on PATH.
	programValue
	// fileOrPairValue is a path, or key=value.
	fileOrPairValue
)

type flagKind struct {
	value   valueKind
	repeats bool
}

var (
	text         = flagKind{value: textValue}
	list         = flagKind{value: textValue, repeats: true}
	toggle       = flagKind{value: noValue}
	oneFile      = flagKind{value: fileValue}
	fileList     = flagKind{value: fileValue, repeats: true}
	oneDir       = flagKind{value: dirValue}
	dirList      = flagKind{value: dirValue, repeats: true}
	executable   = flagKind{value: programValue}
	filesOrPairs = flagKind{value: fileOrPairValue, repeats: true}
)

// isPath reports whether a value of this kind names a place on disk.
func (k flagKind) isPath(value string) bool {
	switch k.value {
	case fileValue, dirValue:
		return true
	case programValue:
		return strings.Contains(value, "/")
	case fileOrPairValue:
		return !strings.Contains(value, "=")
	}
	return false
}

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
	starting = []string{cmdUpgrade, cmdPlan, cmdRehearse}
	// apply is not among those that are asked or judge: what it does is in its file.
	asking     = []string{cmdUpgrade, cmdRoll, cmdRollback, cmdResume}
	running    = slices.Concat(asking, []string{cmdApply})
	changing   = slices.Concat(running, []string{cmdAbort})
	judging    = slices.Concat(asking, []string{cmdPlan, cmdRehearse})
	timing     = slices.Concat(judging, []string{cmdApply})
	planning   = slices.Concat(running, []string{cmdPlan})
	forward    = []string{cmdUpgrade, cmdPlan, cmdRoll, cmdResume}
	updating   = slices.Concat(judging, []string{cmdAbort})
	connecting = slices.Concat(updating, []string{cmdApply})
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
	{"config", oneFile, clusterFlags, "take any flag that is not otherwise given from this YAML `FILE`", everywhere},
	{"name", text, clusterFlags, "the cluster's `NAME`; default $KOPS_CLUSTER_NAME", ofACluster},
	{"state", text, clusterFlags, "the state store's `URL`; default $KOPS_STATE_STORE, then ~/.kops.yaml", everywhere},
	{"kops", executable, clusterFlags, "the kops binary's `PATH`; default kops", reaching},
	{"api-server", text, clusterFlags, "reach the Kubernetes API at this `URL` (kops 1.32.1 or later)", reaching},
	{"use-kubeconfig", toggle, clusterFlags, "reach the API through the kubeconfig context of the cluster's name (kops 1.34 or later)", reaching},
	{"context", text, clusterFlags, "reach the API through the kubeconfig context with this `NAME`", reaching},
	{"kubeconfig", oneFile, clusterFlags, "examine the current context of this `FILE`; AWS is then asked only if --name is given", []string{cmdDiagnose}},

	{"to", text, upgradeFlags, "the Kubernetes `VERSION` to reach, as 1.31.9, or as 1.31 for the patch that the channel recommends", starting},
	{"via", list, upgradeFlags, "the `VERSIONS` to pass through, with commas between; default from the channel", starting},
	{"roll-workers", text, upgradeFlags, "`WHEN` to replace workers on the way: as-needed (default) or every-minor", starting},
	{"group", list, upgradeFlags, "replace only the worker group with this `NAME`; several are replaced in the order given", judging},
	{"skip-group", list, upgradeFlags, "leave out the worker group with this `NAME`", judging},
	{"max-age", text, upgradeFlags, "also replace the nodes that are older than this `DURATION`, such as 720h", forward},
	{"spec", fileList, upgradeFlags, "preview with the cluster and group manifests in this `FILE`, before they are in the state store", []string{cmdPlan}},
	{"out", oneFile, upgradeFlags, "save the plan in this `FILE`, for apply", []string{cmdPlan}},
	{"binaries", dirList, upgradeFlags, "take etcd and the Kubernetes programs from this `DIR`, instead of downloading them", []string{cmdRehearse, cmdRollback, cmdResume, cmdPlan}},
	{"control-plane", toggle, upgradeFlags, "take the control plane back too, by one minor version at most", []string{cmdRollback}},
	{"yes", toggle, upgradeFlags, "do not ask for confirmation", slices.Concat(asking, []string{cmdAbort, cmdUnlock})},
	{"reason", text, upgradeFlags, "record this `TEXT`, such as a ticket, for the report", slices.Concat(changing, []string{cmdPause, cmdUnlock})},
	{"stop-after", text, upgradeFlags, "stop with exit 5 after this `STEP`, given as ID or ID@VERSION", planning},
	{"skip-check", list, upgradeFlags, "continue even if the check with this `ID` fails", judging},
	{"allow-change", list, upgradeFlags, "allow the change at this `ADDRESS`, although it is not routine; a hazard is named as ADDRESS:FIELD", slices.Concat(updating, []string{cmdCheckPlan})},
	{"lifecycle-overrides", list, upgradeFlags, "pass these `OVERRIDES` to each kops update, as TYPE=LIFECYCLE; default $KOPS_LIFECYCLE_OVERRIDES", updating},
	{"accept-changes", toggle, upgradeFlags, "keep what others changed in the spec, launch templates or variables during the run", slices.Concat(asking, []string{cmdAbort})},
	{"retry", toggle, upgradeFlags, "with --yes, roll out again what a rollback or an abort has taken back", []string{cmdUpgrade, cmdRoll, cmdResume}},
	{"pause-autoscalers", text, upgradeFlags, "`WHEN` to pause autoscalers: auto (default), early or never", judging},
	{"parallel", text, upgradeFlags, "replace this `NUMBER` or percentage of workers at once; auto (default) keeps to each group's own settings; 0 leaves it to kops", judging},
	{"heal", toggle, upgradeFlags, "restart known stuck pods and replace instances that can never boot; on unless --heal=false", judging},
	{"hook", list, upgradeFlags, "run a shell command at an event, given as `EVENT=COMMAND`; if it fails, the run stops", slices.Concat(planning, []string{cmdAbort})},
	{"prune", toggle, upgradeFlags, "at the end, delete what kops no longer wants, rules added by hand included (direct mode)", forward},

	{"terraform-dir", oneDir, terraformFlags, "use terraform, run in `DIR`", guarding},
	{"terraform-out", oneDir, terraformFlags, "the `DIR` that kops renders into; default --terraform-dir", guarding},
	{"terraform-apply", text, terraformFlags, "`WHO` applies: auto (default), or external to stop with exit 5 for your pipeline", updating},
	{"terraform", executable, terraformFlags, "the terraform or OpenTofu binary's `PATH`; default terraform, then tofu", connecting},
	{"terraform-workspace", text, terraformFlags, "the workspace's `NAME`; default $TF_WORKSPACE, then the selected one", connecting},
	{"terraform-var-file", fileList, terraformFlags, "pass this `FILE` as -var-file", connecting},
	{"terraform-backend-config", filesOrPairs, terraformFlags, "pass this `SETTING`, a file or key=value, as -backend-config", connecting},
	{"terraform-lock-timeout", text, terraformFlags, "wait this `DURATION` for terraform's state lock; default 5m", connecting},
	{"wait", text, terraformFlags, "wait this `DURATION` for an external apply before stopping", changing},

	{"validation-timeout", text, timingFlags, "wait this `DURATION` for the cluster to be healthy; default 15m", connecting},
	{"drain-timeout", text, timingFlags, "wait this `DURATION` for a node to drain, and again for the successors of its pods; default 15m", timing},
	{"job-timeout", text, timingFlags, "wait this `DURATION` for Jobs, and pods that ask not to be evicted, to end on a node; default 10m. If given, a Job that cannot retry is evicted too", judging},
	{"soak", text, timingFlags, "the canaries must stay healthy for this `DURATION` before a worker is drained", judging},
	{"control-plane-interval", text, timingFlags, "wait this `DURATION` after terminating a control-plane node; default 0s, or 15s with --parallel 0", timing},
	{"node-interval", text, timingFlags, "wait this `DURATION` after terminating any other instance; default 0s, or 15s with --parallel 0", timing},

	{"until", text, unattendedFlags, "start nothing that would end after this `TIME`: 2h, 04:00, '04:00 UTC', or RFC 3339; then pause", planning},
	{"gate", list, unattendedFlags, "this shell `COMMAND` must succeed before each drain", planning},
	{"gate-query", list, unattendedFlags, "this `PROMQL` must return no series before each drain", planning},
	{"prometheus", text, unattendedFlags, "ask the Prometheus at this `ADDRESS`: a URL, or NAMESPACE/SERVICE:PORT", planning},
	{"gate-timeout", text, unattendedFlags, "stop when a gate has been closed for this `DURATION`; default 30m", running},
	{"drop-gates", toggle, unattendedFlags, "continue without the run's recorded gates, except those given again", slices.Concat(asking, []string{cmdPlan})},
	{"bake", text, unattendedFlags, "after the first node of each kind, wait for this `DURATION` with the gates open", judging},
	{"notify", text, unattendedFlags, "post notices to this webhook's `URL`", running},

	{"output", text, outputFlags, "the result's `FORMAT`, on standard output: text (default) or json", everywhere},
	{"log-format", text, outputFlags, "progress's `FORMAT`, on standard error: text (default) or json", everywhere},
	{"watch", toggle, outputFlags, "follow the run until it stops", []string{cmdStatus}},
	{"run", text, outputFlags, "report on the run with this `ID`; default the latest", []string{cmdReport}},
	{"format", text, outputFlags, "write for a ticket, in this `FORMAT`: markdown (a report's default), or html (reports only)", []string{cmdPlan, cmdRehearse, cmdReport}},
	{"bundle", oneFile, outputFlags, "save the findings and their evidence, without secrets, as JSON in this `FILE`", []string{cmdDiagnose}},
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

// placeholder is the word that stands for the flag's value in help texts. Nothing is decided by it.
func (f flagSpec) placeholder() string {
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
		switch {
		case f.kind.repeats:
			flags = append(flags, &cli.StringSliceFlag{Name: f.name, Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden})
		case f.kind == toggle:
			flags = append(flags, &cli.BoolFlag{
				Name: f.name, Aliases: aliases[f.name], Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden, DisableDefaultText: true,
			})
		default:
			flags = append(flags, &cli.StringFlag{Name: f.name, Aliases: aliases[f.name], Usage: f.usage, Category: f.category, EnvVars: variables, Hidden: hidden})
		}
	}
	return flags
}
