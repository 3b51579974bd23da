package checks

import (
	"cmp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// autoscalersRunning finds a pause that nothing is going to undo, as a run whose journal was deleted leaves behind.
func autoscalersRunning(facts Facts) (Finding, error) {
	autoscalers, errAutoscalers := facts.Autoscalers()
	pools, errPools := facts.Pools()
	var stopped problems
	for _, text := range model.StoppedAutoscalers(autoscalers, pools) {
		stopped.add(Warn, "The upgrade leaves it so. If an earlier run paused it, put it back first.", "%s", text)
	}
	return stopped.or("no autoscaler is stopped"), cmp.Or(errAutoscalers, errPools)
}
