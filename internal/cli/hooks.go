package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// hooks reads --hook. The journal gets only the events, so that a resume knows which commands it must be given again.
func (r *reader) hooks() map[model.HookEvent][]string {
	commands := map[model.HookEvent][]string{}
	var events []string
	given := r.flags.StringSlice("hook")
	// A variable holds one hook a line, whereas a flag may hold a script of several lines.
	if variable := os.Getenv("KOPS_SAFE_UPGRADE_HOOK"); len(given) == 1 && given[0] == strings.TrimSpace(variable) {
		given = r.list("hook", "")
	}
	for _, hook := range given {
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

func (in *invocation) hooks() map[model.HookEvent][]steps.Hook {
	hooks := map[model.HookEvent][]steps.Hook{}
	for event, commands := range in.settings.hooks {
		for _, command := range commands {
			hooks[event] = append(hooks[event], func(ctx context.Context, about model.HookContext) error { return in.runHook(ctx, command, about) })
		}
	}
	return hooks
}

// runHook gives the command its context in variables, so that no text from the cluster is ever parsed by a shell.
func (in *invocation) runHook(ctx context.Context, command string, about model.HookContext) error {
	_, err := child.Run(ctx, child.Command{
		// Standard output is kept for our own result.
		Path: "/bin/sh", Args: []string{"-c", "exec >&2\n" + command},
		Env: append(os.Environ(),
			"KOPS_CLUSTER_NAME="+in.settings.cluster, "KOPS_STATE_STORE="+in.settings.stateStore.String(),
			"UPGRADE_EVENT="+string(about.Event), "UPGRADE_FROM="+about.From, "UPGRADE_TO="+about.To, "UPGRADE_HOP="+about.Hop,
			"UPGRADE_PHASE="+string(about.Phase), "UPGRADE_TERRAFORM_OUT="+about.TerraformOut, "UPGRADE_CANARIES="+strings.Join(about.Canaries, " "),
		),
		OnStderr: func(line string) { in.log.Info("  " + line) },
	})
	// It succeeded, and left something in the background that has now been killed.
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}
