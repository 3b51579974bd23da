package steps

import (
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// PlanExpected says what a terraform plan made now must publish: which version, and for whom.
func PlanExpected(run *state.Run) (model.Phase, model.Version, error) {
	current, previous := currentHop(run)
	phase, expected := model.ControlPlanePhase, previous
	if run.Kind == state.KindControlPlaneRollback && !run.Started(idUpdateNodes, current) {
		expected = current
	} else if run.Started(idUpdateNodes, current) || run.Restore.Run != "" {
		phase, expected = model.NodesPhase, current
	} else if run.Started(idUpdateControlPlane, current) && !run.Aborting {
		expected = current
	}
	version, err := model.ParseVersion(expected)
	return phase, version, err
}

// currentHop returns the version that the run is working towards, and the one before it.
func currentHop(run *state.Run) (current, previous string) {
	current, previous = run.Hops[0].Version, run.From
	for _, next := range run.Hops[1:] {
		if run.Started(idSnapshot, next.Version) {
			current, previous = next.Version, current
		}
	}
	return current, previous
}

// IsControlPlaneDone includes its addons, which a rollback leaves to the end.
func IsControlPlaneDone(run *state.Run, hop string) bool {
	return run.Completed(idSettleAddons, hop) || run.Kind.GoesBack() && run.Completed(idRollControlPlane, hop)
}

// IsReplacingServers holds within the roll of the control plane.
func IsReplacingServers(run *state.Run) bool {
	current, _ := currentHop(run)
	return run.Started(idRollControlPlane, current) && !run.Completed(idRollControlPlane, current)
}

// NoGroupsUntilAnUpdate is for a run that ends while AutoscalerHasNoGroups holds, with no update of all groups.
const NoGroupsUntilAnUpdate = "SCALING IS PAUSED: kops's cluster-autoscaler has no node groups until the next update. Revert the spec, and run `kops-safe-upgrade roll`."

// AutoscalerHasNoGroups reports whether a filtered update has left kops's own cluster-autoscaler with nothing to scale.
func AutoscalerHasNoGroups(run *state.Run) bool {
	if run.Kind.GoesBack() {
		return false
	}
	filtered := false
	for _, hop := range run.Hops {
		filtered = (filtered || run.Started(idUpdateControlPlane, hop.Version)) && !run.Completed(idUpdateNodes, hop.Version)
	}
	kops, _ := model.ParseVersion(run.KopsVersion)
	return filtered && run.ManagedAutoscaler && publish.CapabilitiesOf(run.Options.Mode, kops).FilterLeaks && !run.KeptNodeGroups
}

// StandingOf says in a sentence where a run's steps have left its cluster.
func StandingOf(kind state.RunKind, records []state.Step) string {
	return programOf(kind).standing(records)
}

const podsGivenBack = "Pods may have been moved back to the old nodes; no node has been replaced."

func standingOfRoll(records []state.Step) string {
	sentence := "Nothing has been changed."
	for _, step := range model.Where(records, func(step state.Step) bool { return !step.StartedAt.IsZero() }) {
		switch {
		case step.ID == idUpdateControlPlane:
			sentence = "The control plane's part of the roll has begun; workers are as they were."
		case step.ID == idGiveBack:
			sentence = podsGivenBack
		case step.ID == idUpdateNodes:
			sentence = "The workers' configuration is changing; no worker has been replaced."
		case step.ID == idRollNodes && step.State != state.StepDone:
			sentence = "Workers are being replaced."
		case step.ID == idRollNodes:
			sentence = "The workers have been replaced."
		}
	}
	return sentence
}

func standingOfUpgrade(records []state.Step) string {
	sentence := "Nothing has been changed."
	for _, step := range records {
		done := step.State == state.StepDone
		switch {
		case step.StartedAt.IsZero():
		case step.ID == idSetVersion:
			sentence = fmt.Sprintf("The spec is set, or is being set, to %s; no node has been replaced for that version.", step.Hop)
		case step.ID == idRollControlPlane && !done:
			sentence = fmt.Sprintf("The control plane is being upgraded to %s; workers still boot at their old version.", step.Hop)
		case step.ID == idRollControlPlane:
			sentence = fmt.Sprintf("The control plane runs %s; workers still run their old version.", step.Hop)
		case step.ID == idRollNodes && !done:
			sentence = fmt.Sprintf("The control plane runs %s, and the workers are being upgraded.", step.Hop)
		case step.ID == idRollNodes:
			sentence = fmt.Sprintf("The nodes have been replaced for %s.", step.Hop)
		}
	}
	return sentence
}
