package checks

import (
	"cmp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// autoscalersRunning finds a pause that nothing is going to undo, as a run whose journal was deleted leaves behind.
func autoscalersRunning(facts Facts) (Finding, error) {
	if facts.Paused {
		return found(Pass, "the run has paused the autoscalers, and restores them"), nil
	}
	autoscalers, errAutoscalers := facts.Autoscalers()
	pools, errPools := facts.Pools()
	var stopped problems
	for _, text := range model.StoppedAutoscalers(autoscalers, pools) {
		stopped.add(Warn, "The run does not start it. If an earlier run paused it, start it again first.", "%s", text)
	}
	return stopped.or("no autoscaler is stopped"), cmp.Or(errAutoscalers, errPools)
}

// autoscalerManagers finds what would undo the pause, which comes after the control plane has been replaced.
func autoscalerManagers(facts Facts) (Finding, error) {
	if facts.Options.PauseAutoscalers == state.PauseNever {
		return found(Pass, "the autoscalers are left alone"), nil
	}
	autoscalers, errAutoscalers := facts.Autoscalers()
	pools, errPools := facts.Pools()
	managers := map[string]model.Manager{}
	for _, autoscaler := range autoscalers {
		if autoscaler.Kind == model.ClusterAutoscaler && facts.PausesAutoscalers {
			managers[autoscaler.String()] = autoscaler.Manager
		}
	}
	for _, pool := range pools {
		managers[pool.String()] = pool.Manager
	}
	var wrong problems
	for _, object := range inspect.SortedKeys(managers) {
		manager := managers[object]
		if manager.Suspend == "" {
			continue
		}
		// Argo CD may run in another cluster, or be closed to us.
		healing, _ := facts.SelfHealing()
		fix := "Suspend it for the run with `" + manager.Suspend + "`, or use --pause-autoscalers never."
		switch heals, known := healing[manager.Application]; {
		case heals:
			wrong.add(Fail, fix, "%s has self-heal on, and would keep undoing the pause of %s", manager.Name, object)
		case !known:
			wrong.add(Warn, fix, "%s manages %s, and may undo its pause", manager.Name, object)
		}
	}
	return wrong.or("nothing is known to undo a pause of the autoscalers"), cmp.Or(errAutoscalers, errPools)
}
