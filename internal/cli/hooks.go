package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// hooks reads --hook. The journal gets only the events, so that a resume knows which commands it must be given again.
func (r *reader) hooks() map[model.HookEvent][]string {
	commands := map[model.HookEvent][]string{}
	var events []string
	for _, hook := range r.scripts("hook") {
		// refuseEmpty tells of it, if the command has a use for hooks.
		if hook == "" {
			continue
		}
		name, command, _ := strings.Cut(hook, "=")
		event := model.HookEvent(strings.TrimSpace(name))
		if !slices.Contains(model.HookEvents, event) || strings.TrimSpace(command) == "" {
			r.fail("hook", fault.New(fault.Usage, "--hook is not EVENT=COMMAND with a known event").WithFix("The events are: %s.", strings.Trim(fmt.Sprint(model.HookEvents), "[]")))
		}
		commands[event], events = append(commands[event], command), append(events, string(event))
	}
	r.override(true, func(o *state.Options) { o.Hooks = union(o.Hooks, events) })
	return commands
}

func (sh *shell) hooks() map[model.HookEvent][]steps.Hook {
	hooks := map[model.HookEvent][]steps.Hook{}
	for event, commands := range sh.settings.hooks {
		for _, command := range commands {
			hooks[event] = append(hooks[event], func(ctx context.Context, about model.HookContext) error { return sh.runHook(ctx, command, about) })
		}
	}
	return hooks
}

// runHook gives the command its context in variables, so that no text from the cluster is ever parsed by a shell.
func (sh *shell) runHook(ctx context.Context, command string, about model.HookContext) error {
	variables := []string{
		"UPGRADE_EVENT=" + string(about.Event), "UPGRADE_FROM=" + about.From, "UPGRADE_TO=" + about.To, "UPGRADE_HOP=" + about.Hop,
		"UPGRADE_PHASE=" + string(about.Phase), "UPGRADE_TERRAFORM_OUT=" + about.TerraformOut, "UPGRADE_CANARIES=" + strings.Join(about.Canaries, " "),
		"UPGRADE_NODE=" + about.Node, "UPGRADE_INSTANCE=" + about.Instance, "UPGRADE_GROUP=" + about.Group,
	}
	return sh.run(ctx, command, variables, func(line string) { sh.log.Info("  " + line) })
}
