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
	idPreflight           = "preflight"
	idSnapshot            = "snapshot"
	idGiveBack            = "give-back"
	idSetVersion          = "set-version"
	idUpdateControlPlane  = "update-control-plane"
	idApplyControlPlane   = "apply-control-plane"
	idRollControlPlane    = "roll-control-plane"
	idSettleAddons        = "settle-addons"
	idPauseAutoscalers    = "pause-autoscalers"
	idUpdateNodes         = "update-nodes"
	idApplyNodes          = "apply-nodes"
	idReattachNodes       = "reattach-nodes"
	idVerifyNodeConfig    = "verify-node-config"
	idRollNodes           = "roll-nodes"
	idResumeAutoscalers   = "resume-autoscalers"
	idHoldStatefulSets    = "hold-statefulsets"
	idReleaseStatefulSets = "release-statefulsets"
	idUpdateAddons        = "update-addons"
	idValidate            = "validate"
)

// declaration is what holds for a step in every program.
type declaration struct {
	id string
	// phase is "" for a step that may come in either.
	phase string
	// isPausePoint is set if a run may pause before it. From there it goes on at least to the next, or to a roll, in which
	// the engine pauses between nodes.
	isPausePoint bool
}

const ofControlPlane, ofNodes = "control-plane", "nodes"

var declarations = []declaration{
	{id: idPreflight, isPausePoint: true},
	{id: idSnapshot},
	{id: idGiveBack},
	{id: idHoldStatefulSets, phase: ofControlPlane},
	{id: idSetVersion, phase: ofControlPlane, isPausePoint: true},
	{id: idUpdateControlPlane, phase: ofControlPlane},
	{id: idApplyControlPlane, phase: ofControlPlane},
	{id: idRollControlPlane, phase: ofControlPlane},
	{id: idReleaseStatefulSets, phase: ofControlPlane},
	{id: idSettleAddons, phase: ofControlPlane},
	{id: idPauseAutoscalers, isPausePoint: true},
	{id: idUpdateNodes, phase: ofNodes, isPausePoint: true},
	{id: idApplyNodes, phase: ofNodes},
	{id: idReattachNodes, phase: ofNodes},
	{id: idVerifyNodeConfig, phase: ofNodes},
	{id: idRollNodes, phase: ofNodes},
	{id: idResumeAutoscalers},
	{id: idUpdateAddons},
	{id: idValidate, phase: "validation"},
}

func declared(id string) declaration {
	if i := slices.IndexFunc(declarations, func(d declaration) bool { return d.id == id }); i >= 0 {
		return declarations[i]
	}
	return declaration{}
}

// IDs lists every step that a run may have.
func IDs() (ids []string) {
	for _, d := range declarations {
		ids = append(ids, d.id)
	}
	return ids
}

// PhaseOf names the part of a run that a step belongs to, or returns "" for one that may come in either.
func PhaseOf(stepID string) string { return declared(stepID).phase }

type (
	holdsFunc = func(context.Context, *state.Run) (bool, error)
	runFunc   = func(context.Context, *orchestrator.Session) error
	// wrapper does something for as long as a function runs.
	wrapper = func(runFunc) runFunc
)

// step is one line of a program. The zero value stands for one that this run does not have.
type step struct {
	id, title string
	holds     holdsFunc
	run       runFunc
}

func (s step) onlyIf(wanted bool) step {
	if !wanted {
		return step{}
	}
	return s
}

func (s step) within(wrap wrapper) step { return step{s.id, s.title, s.holds, wrap(s.run)} }
func (s step) after(run runFunc) step   { return step{s.id, s.title, s.holds, inTurn(run, s.run)} }
func (s step) then(run runFunc) step    { return step{s.id, s.title, s.holds, inTurn(s.run, run)} }

func (s step) until(laterID, laterHop string) step {
	return step{s.id, s.title, untilStarted(laterID, laterHop, s.holds), s.run}
}

func inTurn(runs ...runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		for _, run := range runs {
			if err := run(ctx, s); err != nil {
				return err
			}
		}
		return nil
	}
}

// Steps lists the steps of every hop, in order. It drives the run, the plan and the status alike.
func (u *Upgrade) Steps() []orchestrator.Step {
	var list []orchestrator.Step
	for i, stop := range u.Hops {
		h, paused := hop{u, stop}, false
		for _, next := range model.Where(u.program().steps(h), func(s step) bool { return s.id != "" }) {
			if paused {
				next = next.within(scaling{h}.whilePaused)
			}
			paused = next.id == idPauseAutoscalers || paused && next.id != idVerifyNodeConfig
			if i+1 < len(u.Hops) {
				next = next.until(idSnapshot, u.Hops[i+1].Version.String())
			}
			list = append(list, orchestrator.Step{ID: next.id, Hop: h.id(), Title: next.title, Holds: next.holds, Run: pauses{u}.pausable(next.run)})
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
