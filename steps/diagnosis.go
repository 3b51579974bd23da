package steps

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	examineEvery = 10 * time.Second
	// Cures are bounded for the whole run, over all its processes: one that does not help must not go on for ever.
	maxCuresOfAKind = 3
	maxCures        = 12
)

// whileDiagnosing looks for the cause of any trouble while a step rolls or waits. It shows each finding once,
// cures what is safe to cure, and stops the step as soon as a cause is known that will not clear by itself.
func (h hop) whileDiagnosing(run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		var examined time.Time
		shown := map[string]bool{}
		examine := func(ctx context.Context) error {
			if time.Since(examined) < examineEvery {
				return nil
			}
			examined = time.Now()
			// A diagnosis that cannot be made is no reason to stop an upgrade.
			findings, _ := h.Doctor.Examine(ctx)
			for _, finding := range slices.DeleteFunc(findings, func(f model.Finding) bool { return h.isBeingRepaired(s.Run(), f) }) {
				if !shown[finding.Key] {
					shown[finding.Key] = true
					if err := report(s, finding); err != nil {
						return err
					}
				}
				if err := h.actOn(ctx, s, finding); err != nil {
					return err
				}
			}
			return nil
		}
		return s.Alongside(ctx, examine, func(ctx context.Context) error { return run(ctx, s) })
	}
}

// isBeingRepaired holds for the two findings to which this very run is the answer.
func (h hop) isBeingRepaired(run *state.Run, finding model.Finding) bool {
	return finding.ID == model.FindingWorkersBehind || finding.ID == model.FindingWorkerTooNew && !run.Completed(idRollControlPlane, h.id())
}

func report(s *orchestrator.Session, finding model.Finding) error {
	s.Log().Warn(fmt.Sprintf("Finding %s: %s", finding.ID, finding.Message))
	if shared := finding.Shared; len(finding.Nodes) > 0 {
		traits := slices.DeleteFunc([]string{shared.Group, shared.Architecture, shared.Version, shared.Image}, func(t string) bool { return t == "" })
		s.Log().Warn(fmt.Sprintf("  Nodes: %s (%s)", model.Brief(finding.Nodes), strings.Join(traits, ", ")))
	}
	for _, line := range finding.Evidence {
		s.Log().Warn("  Evidence: " + line)
	}
	s.Log().Warn("  Fix: " + finding.Fix)
	return s.Found(state.Finding{Kind: state.FindingDiagnosis, ID: string(finding.ID), Message: finding.Message, Fix: finding.Fix})
}

func (u *Upgrade) actOn(ctx context.Context, s *orchestrator.Session, finding model.Finding) error {
	stop := func(why string) error {
		return fault.New(fault.Failed, "%s: %s%s", finding.ID, finding.Message, why).WithFix("%s", finding.Fix)
	}
	if finding.Cure == nil {
		if finding.Fatal {
			return stop("")
		}
		return nil
	}

	cures := s.Run().Cures
	record := state.Cure{Time: time.Now().UTC(), Finding: string(finding.ID), Action: finding.Cure.String(), Key: finding.Key}
	ofAKind := slices.DeleteFunc(slices.Clone(cures), func(c state.Cure) bool { return c.Finding != record.Finding })
	switch {
	case u.Options.NoHeal:
		return stop(" It was not cured, because of --heal=false.")
	// Taking the same cure again, as after a lost reply, does not count twice.
	case slices.ContainsFunc(ofAKind, func(c state.Cure) bool { return c.Key == record.Key && c.Action == record.Action }):
	case len(cures) >= maxCures || len(ofAKind) >= maxCuresOfAKind*len(u.Cluster.APIGroups()):
		return stop(fmt.Sprintf(" It has come back after %s.", model.Count(len(ofAKind), "cure")))
	default:
		if err := s.Record(func(run *state.Run) { run.Cures = append(run.Cures, record) }); err != nil {
			return err
		}
	}
	err := s.Change(ctx, "Curing "+record.Finding+": "+record.Action, smallChangeTimeout, func(ctx context.Context) error {
		if pod := finding.Cure.RestartPod; pod != nil {
			return u.Kube.RestartUnreadyPod(ctx, pod.Namespace, pod.Name, pod.UID)
		}
		return u.Cloud.Terminate(ctx, finding.Cure.ReplaceInstance.ID)
	})
	if err != nil && !fault.IsTransient(err) && ctx.Err() == nil {
		return stop(" It could not be cured: " + err.Error())
	}
	return err
}
