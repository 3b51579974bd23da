package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func countCommands(gates []model.Gate) int {
	return len(model.Where(gates, func(gate model.Gate) bool { return gate.Query == "" }))
}

// recordGates adds the gates that were given to those that the run has had.
func recordGates(options *state.Options, gates []model.Gate) {
	options.GateCommands, options.GateQueries = max(options.GateCommands, countCommands(gates)), slices.Clone(options.GateQueries)
	for _, gate := range gates {
		if gate.Query != "" && !slices.Contains(options.GateQueries, gate.Query) {
			options.GateQueries = append(options.GateQueries, gate.Query)
		}
	}
}

func hasNodeHooks(options state.Options) bool {
	return slices.Contains(options.Hooks, string(model.BeforeDrain)) || slices.Contains(options.Hooks, string(model.AfterTerminate))
}

func hasGates(options state.Options) bool { return options.GateCommands+len(options.GateQueries) > 0 }

func checkEngineRolls(options state.Options) error {
	if options.Parallel == "" && (hasGates(options) || hasNodeHooks(options) || options.Bake.Duration > 0) {
		return fault.New(fault.Usage, "with --parallel 0 kops replaces the nodes, and it cannot wait between them for a gate, --bake or a node's hook").
			WithFix("Add --parallel auto, or --parallel 1.")
	}
	return nil
}

// checkAllGiven keeps a resume from silently going without a hook or a gate. No command is ever run, and no
// token sent, on the journal's word.
func checkAllGiven(upgrade *steps.Upgrade) error {
	lacking := hooksLacking(upgrade, upgrade.Options.Hooks)
	if given, recorded := countCommands(upgrade.Gates), upgrade.Options.GateCommands; given < recorded {
		lacking = append(lacking, fmt.Sprintf("%d of its %s", recorded-given, model.Count(recorded, "--gate command")))
	}
	for _, query := range upgrade.Options.GateQueries {
		if !slices.ContainsFunc(upgrade.Gates, func(gate model.Gate) bool { return gate.Query == query }) {
			lacking = append(lacking, "--gate-query "+model.ShellQuote(query))
		}
	}
	return refuseLacking(lacking)
}

func hooksLacking(upgrade *steps.Upgrade, events []string) (lacking []string) {
	for _, event := range events {
		if len(upgrade.Hooks[model.HookEvent(event)]) == 0 {
			lacking = append(lacking, fmt.Sprintf("--hook %.40s=COMMAND", event))
		}
	}
	return lacking
}

func refuseLacking(lacking []string) error {
	if len(lacking) == 0 {
		return nil
	}
	return fault.New(fault.Usage, "the run was started with hooks or gates that this command lacks: %s", strings.Join(lacking, "; ")).
		WithFix("Give them again. To go without a hook, give it as EVENT=true; to go without a gate, add --drop-gates.")
}

// gateNotices say how the user's own gates and hooks bear on a run.
func gateNotices(upgrade *steps.Upgrade, plan *Plan) (notices []string) {
	options := upgrade.Options
	if plan.NothingToDo {
		return nil
	}
	if hasGates(options) {
		notices = append(notices, fmt.Sprintf("No drain starts while a gate is closed. This run has %s.", model.Count(options.GateCommands+len(options.GateQueries), "gate")))
	}
	if options.Bake.Duration > 0 {
		notices = append(notices, fmt.Sprintf("After the first node of each kind, the run waits for %s. The estimates leave that out.", options.Bake))
	}
	if hasNodeHooks(options) && upgrade.Cluster.Karpenter {
		notices = append(notices, "The hooks before-drain and after-terminate do NOT run for the nodes that Karpenter replaces by drift.")
	}
	return notices
}
