package steps

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// addons waits for those that kops applies, in one hop.
type addons struct {
	store       Store
	kube        Kube
	inspector   checks.Inspector
	journal     *state.Store
	kopsVersion model.Version
	hop         string
	timeout     time.Duration
	// areIgnored is for a rollback: an addon may be unhealthy on just the nodes that it replaces.
	areIgnored bool
	areWaived  bool
}

func (h hop) addons() addons {
	return addons{
		store: h.Store, kube: h.Kube, inspector: h.Inspector, journal: h.Journal, kopsVersion: h.KopsVersion, hop: h.id(), timeout: h.timeout(),
		areIgnored: h.program().toleratesFaults, areWaived: slices.Contains(h.Options.SkipChecks, checks.AddonsApplied),
	}
}

func (a addons) settleStep() step {
	return step{idSettleAddons, "wait for kops's addons", untilStarted(idUpdateNodes, a.hop, a.areSettled), a.settle}
}

func (a addons) areSettled(ctx context.Context, run *state.Run) (bool, error) {
	lagging, err := a.lagging(ctx, run)
	return lagging == "", err
}

// settle comes before any worker is rolled, because applying some addons marks every node for replacement.
func (a addons) settle(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "kops's addons to be applied", a.timeout, func(ctx context.Context) (string, error) {
		return a.lagging(ctx, s.Run())
	})
}

// markingTimeout counts from when the addons were published. kops tries each minute, so it allows for a second try.
const markingTimeout = 150 * time.Second

// awaitMarking lets the old control plane apply the addons that mark every node. Applied later, they would mark
// the new control-plane nodes too, which would then be replaced again. It never fails for want of an addon: some need
// the new control plane, and settle-addons waits for those.
func (a addons) awaitMarking(ctx context.Context, s *orchestrator.Session, hasBegun holdsFunc) error {
	wanted, err := a.store.Addons(ctx)
	marking := model.Where(wanted, func(addon model.Addon) bool { return addon.MarksAllNodes })
	if err != nil || len(marking) == 0 {
		return err
	}
	// Once a node has gone, its replacement must not be kept waiting.
	if begun, err := hasBegun(ctx, s.Run()); err != nil || begun {
		return err
	}
	age, err := a.inspector.Kops.AddonsAge(ctx)
	if err != nil || age >= markingTimeout {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, markingTimeout-max(age, 0))
	defer cancel()
	var due []string
	err = s.Wait(limited, "the addons that mark every node", markingTimeout, func(ctx context.Context) (string, error) {
		applied, err := a.kube.AppliedAddons(ctx)
		if err != nil {
			return "", err
		}
		// An addon marks nothing when it is first installed.
		updates := model.Where(marking, func(addon model.Addon) bool {
			return slices.ContainsFunc(applied, func(old model.Addon) bool { return old.Name == addon.Name })
		})
		due = a.awaited(s.Run(), updates, applied)
		return model.Brief(due), nil
	})
	if err == nil || ctx.Err() != nil || limited.Err() == nil {
		return err
	}
	if len(due) == 0 {
		return nil
	}
	return s.Note("The old control plane has not applied " + model.Brief(due) + ". A new control-plane node that this marks will be replaced once more.")
}

// watchStep is for a rollback, which must not fail for want of an addon, and yet should see the older ones start.
func (a addons) watchStep() step {
	a.areIgnored = false
	return step{idSettleAddons, "wait for kops's addons", always, a.watch}
}

// watch gives up with a note, and no error.
func (a addons) watch(ctx context.Context, s *orchestrator.Session) error {
	lagging, began := "", time.Now()
	err := s.Wait(ctx, "kops's addons to be applied", markingTimeout+a.timeout, func(ctx context.Context) (_ string, err error) {
		if lagging, err = a.lagging(ctx, s.Run()); time.Since(began) > markingTimeout {
			return "", err
		}
		return lagging, err
	})
	if err != nil || lagging == "" {
		return err
	}
	return s.Note("The control plane has not applied " + lagging + " yet. `kops-safe-upgrade diagnose` may say why.")
}

// awaitCorrection comes before the doctor looks, who would stop the run for the very pods that the correction replaces.
func (a addons) awaitCorrection(ctx context.Context, s *orchestrator.Session) error {
	if !s.Run().Addons.IsCorrected {
		return nil
	}
	return a.watch(ctx, s)
}

func (a addons) lagging(ctx context.Context, run *state.Run) (string, error) {
	if a.ignoresAll(run) {
		return "", nil
	}
	wanted, err := a.store.Addons(ctx)
	if err != nil {
		return "", err
	}
	applied, err := a.kube.AppliedAddons(ctx)
	return model.Brief(a.awaited(run, wanted, applied)), err
}

func (a addons) ignoresAll(run *state.Run) bool {
	// A waiver that was given too late for any check is for whatever the run is stuck on.
	_, wasChecked := run.Baseline.Waived[checks.AddonsApplied]
	return a.areIgnored || a.areWaived && !wasChecked
}

// awaited leaves out what the user has waived, and a cluster-autoscaler that the run has stopped: kops records an addon only once it is healthy.
func (a addons) awaited(run *state.Run, wanted, applied []model.Addon) (names []string) {
	stopped := slices.ContainsFunc(run.Undo, func(record state.Undo) bool { return record.Kind == state.UndoReplicas })
	for _, addon := range wanted {
		switch {
		case addon.IsAmong(applied):
		case a.ignoresAll(run), slices.Contains(run.Baseline.Waived[checks.AddonsApplied], addon.Name):
		case stopped && strings.HasPrefix(addon.Name, "cluster-autoscaler"):
		default:
			names = append(names, addon.Name)
		}
	}
	return names
}
