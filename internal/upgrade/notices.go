package upgrade

import (
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// planNotices are what an operator must know before approving a run.
func planNotices(upgrade *steps.Upgrade, facts checks.Facts) []string {
	var notices []string
	autoscalers, _ := facts.Autoscalers()
	for _, autoscaler := range autoscalers {
		if autoscaler.Kind == model.ClusterAutoscaler {
			notices = append(notices, fmt.Sprintf("%s %s.", autoscaler, pauseNotice(upgrade)))
		}
	}
	if upgrade.Cluster.ManagedAutoscaler && upgrade.Options.Mode == state.Direct {
		notices = append(notices, noGroupsNotice)
	}
	if len(upgrade.Cluster.APIGroups()) == 1 {
		notices = append(notices, "There is one control-plane node, so the API is down while it is replaced.")
	}
	if upgrade.Options.Mode == state.External {
		notices = append(notices, "Only the files in S3 were previewed. To have terraform's plan judged, run `kops-safe-upgrade check-plan` in your pipeline.")
	}
	return notices
}

const noGroupsNotice = "From update-control-plane until update-nodes, kops's cluster-autoscaler has no node groups and cannot scale up."

func pauseNotice(upgrade *steps.Upgrade) string {
	const held = "scale-down is held while workers are replaced"
	switch {
	case upgrade.Options.PauseAutoscalers == state.PauseNever:
		return "is left alone"
	case upgrade.Options.PauseAutoscalers == state.PauseEarly:
		return "is stopped from before the first change until the workers' configuration is verified, and " + held
	case upgrade.Freezes():
		return "is stopped while the workers' configuration changes, and " + held
	}
	return "keeps running, and " + held
}

// notices are what an operator must know about a run's cluster right now.
func notices(run *state.Run) []string {
	if run.Finished() {
		return run.Remarks
	}
	var notices []string
	for _, undo := range run.Undo {
		switch undo.Kind {
		case state.UndoReplicas:
			notices = append(notices, fmt.Sprintf("SCALING IS PAUSED: %s/%s is stopped, and had %d replicas.", undo.Namespace, undo.Name, undo.Replicas))
		case state.UndoScaleDownHold:
			notices = append(notices, "Scale-down is held on the workers.")
		}
	}
	if steps.AutoscalerHasNoGroups(run) {
		notices = append(notices, noGroupsNotice)
	}
	return notices
}
