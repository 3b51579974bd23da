package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Step IDs. Programs depend on them.
const (
	idPreflight          = "preflight"
	idSnapshot           = "snapshot"
	idSetVersion         = "set-version"
	idUpdateControlPlane = "update-control-plane"
	idApplyControlPlane  = "apply-control-plane"
	idRollControlPlane   = "roll-control-plane"
	idSettleAddons       = "settle-addons"
	idPauseAutoscalers   = "pause-autoscalers"
	idUpdateNodes        = "update-nodes"
	idApplyNodes         = "apply-nodes"
	idReattachNodes      = "reattach-nodes"
	idVerifyNodeConfig   = "verify-node-config"
	idRollNodes          = "roll-nodes"
	idResumeAutoscalers  = "resume-autoscalers"
	idValidate           = "validate"
)

// IDs lists every step that a run may have.
func IDs() []string {
	var ids []string
	for _, e := range (hop{Upgrade: &Upgrade{}}).entries() {
		// The pause has two places, of which a run uses one.
		ids = append(slices.DeleteFunc(ids, func(id string) bool { return id == e.id }), e.id)
	}
	return ids
}

type (
	holdsFunc = func(context.Context, *state.Run) (bool, error)
	runFunc   = func(context.Context, *orchestrator.Session) error
)

// entry is a step, and whether this hop has it.
type entry struct {
	included bool
	id       string
	title    string
	holds    holdsFunc
	run      runFunc
}

// entries is the whole procedure.
func (h hop) entries() []entry {
	workers, early, mode := h.RollsWorkers, h.FreezesEarly(), h.publisher().Mode()
	forward := !h.rollsBack()
	const first, second = model.ControlPlanePhase, model.NodesPhase
	updateFirst, applyFirst := mode.Titles(first)
	updateSecond, applySecond := mode.Titles(second)
	firstHolds, secondHolds := h.phaseHolds(first, idApplyControlPlane), h.phaseHolds(second, idApplyNodes)
	return []entry{
		{true, idPreflight, "check what could go wrong", h.isPastChecking, h.preflight},
		{true, idSnapshot, "save the cluster's spec", always, h.snapshot},
		{early, idPauseAutoscalers, "pause the autoscalers", h.pauseHolds, h.pauseAutoscalers},
		{forward, idSetVersion, h.byKind("set the spec's version to ", "confirm that the spec's version is ", "") + h.id(), h.versionIsSet, h.hookThen(model.BeforeControlPlane, h.setVersion)},
		{forward, idUpdateControlPlane, updateFirst, firstHolds, h.update(first)},
		{forward && applyFirst != "", idApplyControlPlane, applyFirst, firstHolds, h.apply(first)},
		{forward, idRollControlPlane, h.byKind("replace the control plane, a group at a time", "replace what is outdated of the control plane", ""), h.controlPlaneIsRolled, h.whileDiagnosing(h.rollControlPlane)},
		{forward, idSettleAddons, "wait for kops's addons", h.addonsAreSettled, h.thenHook(h.whileDiagnosing(h.settleAddons), model.AfterControlPlane)},
		{workers && !early, idPauseAutoscalers, "pause the autoscalers", h.pauseHolds, h.pauseAutoscalers},
		{workers, idUpdateNodes, updateSecond, secondHolds, h.hookThen(model.BeforeNodes, h.update(second))},
		{workers && applySecond != "", idApplyNodes, applySecond, secondHolds, h.apply(second)},
		{!forward, idReattachNodes, "put detached old workers back into their groups", nothingToSwap, h.reattachNodes},
		{workers, idVerifyNodeConfig, h.byKind("verify that new workers boot at "+h.id(), "verify that new workers can boot", "verify that new workers boot as before"), secondHolds, h.verifyNodeConfig},
		{workers, idRollNodes, h.byKind("replace the workers", "replace the outdated workers", "replace the new workers"), h.workersAreRolled, h.thenHook(h.whileDiagnosing(h.rollNodes), model.AfterNodes)},
		{workers, idResumeAutoscalers, "restore the autoscalers", nothingToUndo, h.resumeAutoscalers},
		{workers, idValidate, "verify that the " + h.byKind("upgrade", "roll", "rollback") + " is complete", never, h.validate},
	}
}

func (u *Upgrade) byKind(upgrade, roll, rollback string) string {
	switch u.Kind {
	case state.KindRoll:
		return roll
	case state.KindRollback:
		return rollback
	}
	return upgrade
}

// Steps lists the steps of every hop, in order. It drives the run, the plan and the status alike.
func (u *Upgrade) Steps() []orchestrator.Step {
	var list []orchestrator.Step
	for i, stop := range u.Hops {
		h, paused := hop{u, stop}, false
		for _, e := range slices.DeleteFunc(h.entries(), func(e entry) bool { return !e.included }) {
			if paused {
				e.run = h.whileAutoscalersPaused(e.run)
			}
			e.run = h.pausable(e.run)
			paused = e.id == idPauseAutoscalers || paused && e.id != idVerifyNodeConfig
			if i+1 < len(u.Hops) {
				e.holds = untilStarted(idSnapshot, u.Hops[i+1].Version.String(), e.holds)
			}
			list = append(list, orchestrator.Step{ID: e.id, Hop: h.id(), Title: e.title, Holds: e.holds, Run: e.run})
		}
	}
	return list
}

// untilStarted stops looking at a goal once a later step has begun to move the cluster past it.
func untilStarted(laterID, laterHop string, holds holdsFunc) holdsFunc {
	return func(ctx context.Context, run *state.Run) (bool, error) {
		if run.Started(laterID, laterHop) {
			return true, nil
		}
		return holds(ctx, run)
	}
}

func always(context.Context, *state.Run) (bool, error) { return true, nil }
func never(context.Context, *state.Run) (bool, error)  { return false, nil }
