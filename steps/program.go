package steps

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// program is all that differs between an upgrade, a roll and a rollback. Nothing else in this package asks which one it is.
type program struct {
	// steps lists those of one hop.
	steps func(hop) []step
	// putBack is its part of an abort.
	putBack  func(abort, context.Context, model.View) ([]string, error)
	standing func([]state.Step) string

	checks     checks.Scope
	publishing publish.Policy
	engine     roller.Policy
	// toleratesFaults is set if the cluster is expected to be sick. Its addons and kops's validation are then not waited for.
	toleratesFaults bool
}

func programOf(kind state.RunKind) program {
	switch kind {
	case state.KindRoll:
		return program{
			steps: rollSteps, putBack: abort.ofRoll, standing: standingOfRoll,
			checks:     checks.Scope{KeepsVersion: true},
			publishing: publish.Policy{KeepsVersion: true},
			engine:     roller.Policy{GroupsDiffer: true},
		}
	case state.KindRollback:
		return program{
			steps: rollbackSteps, putBack: abort.ofRollback, standing: standingOfRoll, toleratesFaults: true,
			checks:     checks.Scope{KeepsVersion: true, OnlyRestores: true},
			publishing: publish.Policy{OnlyRestores: true},
			engine:     roller.Policy{OutdatedAreBad: true},
		}
	case state.KindControlPlaneRollback:
		return program{
			steps: serversBackSteps, putBack: abort.ofServersBack, standing: standingOfServersBack, toleratesFaults: true,
			checks:     checks.Scope{KeepsVersion: true, OnlyRestores: true, TakesServersBack: true},
			publishing: publish.Policy{OnlyRestores: true, SetsSpecBack: true},
			engine:     roller.Policy{OutdatedAreBad: true, ServersAreSuspect: true},
		}
	}
	return program{steps: upgradeSteps, putBack: abort.ofUpgrade, standing: standingOfUpgrade}
}

func (u *Upgrade) program() program { return programOf(u.Kind) }

// CheckScope is what the checks are to take the run for.
func (u *Upgrade) CheckScope() checks.Scope { return u.program().checks }

const first, second = model.ControlPlanePhase, model.NodesPhase

func upgradeSteps(h hop) []step {
	hooks, scaling, updates, doctor := h.hooks(), scaling{h}, updates{h}, doctor{h}
	list := []step{
		preflight{h}.step(),
		h.snapshot(h.saveBoots),
		scaling.pauseStep().onlyIf(h.FreezesEarly()),
		h.setVersionStep("set the spec's version to " + h.id()).after(hooks.of(model.BeforeControlPlane)).then(h.remindOfGit),
		updates.updateStep(first),
		updates.applyStep(first),
		h.rollControlPlaneStep("replace the control plane, a group at a time").within(doctor.watch).after(h.prepareServers).then(h.NoteBootedEtcd),
		h.addons().settleStep().within(doctor.watch).after(h.addons().awaitCorrection).then(hooks.of(model.AfterControlPlane)),
	}
	if !h.RollsWorkers {
		return list
	}
	return append(list,
		scaling.pauseStep().onlyIf(!h.FreezesEarly()),
		// This is what keeps workers from running ahead of the API server, so no journal entry is trusted for it.
		updates.updateStep(second).after(h.awaitServers).after(hooks.of(model.BeforeNodes)),
		updates.applyStep(second),
		updates.verifyStep("verify that new workers boot at "+h.id()),
		workers{h}.step("replace the workers", doctor.watch).after(h.addons().awaitCorrection).then(hooks.of(model.AfterNodes)),
		scaling.resumeStep(),
		completion{h}.step("verify that nothing is left to do", doctor.watch),
	)
}

func rollSteps(h hop) []step {
	hooks, scaling, updates, doctor := h.hooks(), scaling{h}, updates{h}, doctor{h}
	return []step{
		preflight{h}.step(),
		h.snapshot(h.saveBoots),
		scaling.pauseStep().onlyIf(h.FreezesEarly()),
		h.setVersionStep("confirm that the spec's version is " + h.id()).after(hooks.of(model.BeforeControlPlane)),
		updates.updateStep(first),
		updates.applyStep(first),
		h.rollControlPlaneStep("replace what is outdated of the control plane").within(doctor.watch).after(h.prepareServers).then(h.NoteBootedEtcd),
		h.addons().settleStep().within(doctor.watch).after(h.addons().awaitCorrection).then(hooks.of(model.AfterControlPlane)),
		scaling.pauseStep().onlyIf(!h.FreezesEarly()),
		updates.updateStep(second).after(h.awaitServers).after(hooks.of(model.BeforeNodes)),
		updates.applyStep(second),
		updates.verifyStep("verify that new workers can boot"),
		workers{h}.step("replace the outdated workers", doctor.watch).after(h.addons().awaitCorrection).then(hooks.of(model.AfterNodes)),
		scaling.resumeStep(),
		completion{h}.step("verify that the roll is complete", doctor.watch),
	}
}

// unwatched is for the rollbacks, which have no doctor: what is wrong with the new nodes is their reason, and none to stop them.
func unwatched(run runFunc) runFunc { return run }

func rollbackSteps(h hop) []step {
	return slices.Concat(
		[]step{preflight{h}.step().until(idUpdateNodes, h.id()), h.snapshot(h.ignoreExistingFaults)},
		workersBackSteps(h),
		[]step{completion{h}.step("verify that the rollback is complete", unwatched)},
	)
}

func workersBackSteps(h hop) []step {
	hooks, scaling, updates := h.hooks(), scaling{h}, updates{h}
	return []step{
		{idGiveBack, "give the old nodes that are left their pods back", always, h.giveBack},
		scaling.pauseStep(),
		updates.updateStep(second).after(hooks.of(model.BeforeNodes)),
		updates.applyStep(second),
		{idReattachNodes, "put detached old workers back into their groups", nothingToSwap, h.swaps().reattach},
		updates.verifyStep("verify that new workers boot as before"),
		workers{h}.step("replace the new workers", unwatched).then(hooks.of(model.AfterNodes)),
		scaling.resumeStep(),
	}
}

// serversBackSteps has a hop of its own, at the version that is being left, for workers that must go back before the control plane can.
func serversBackSteps(h hop) []step {
	hooks, updates, servers, sets, spec := h.hooks(), updates{h}, serversBack{h}, statefulSets{h}, specBack{h}
	checking := preflight{h}.step().until(idUpdateNodes, h.id()).until(idUpdateControlPlane, h.id()).onlyIf(h.Hop == h.Hops[0])
	list := []step{checking, servers.snapshotStep()}
	if h.Hop != h.lastHop().Hop {
		return append(list, h.holding(isServer, workersBackSteps(h)...)...)
	}
	list = append(list, sets.holdStep(), spec.step().after(servers.awaitWorkers).after(hooks.of(model.BeforeControlPlane)))
	list = append(list, h.holding(isWorker,
		updates.updateStep(first).after(servers.awaitWorkers),
		updates.applyStep(first),
		servers.rollStep().after(h.NoteBootedEtcd).then(hooks.of(model.AfterControlPlane)),
	)...)
	list = append(list, sets.releaseStep())
	if h.RollsWorkers {
		list = append(list, workersBackSteps(h)...)
	} else {
		// The run that this one has ended may have paused them.
		list = append(list, scaling{h}.resumeStep())
	}
	return append(list, spec.addonsStep(), h.addons().watchStep().after(h.NoteBootedEtcd), completion{h}.step("verify that the rollback is complete", unwatched))
}
