package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Assess runs the checks ahead of a run. Unless facts has hops, they are for the whole path.
func (u *Upgrade) Assess(facts checks.Facts) checks.Report {
	if facts.Hops == nil {
		facts.Hops = u.Hops
	}
	u.assessed, u.assessedAt = checks.Run(facts), time.Now()
	return u.assessed
}

// FactsLeft is Facts for what an unfinished run has yet to do.
func (u *Upgrade) FactsLeft(ctx context.Context, run *state.Run) checks.Facts {
	return u.hopOf(run).factsLeft(ctx, run)
}

// hopOf is the hop that a run has got to.
func (u *Upgrade) hopOf(run *state.Run) hop {
	current, _ := currentHop(run)
	return hop{u, u.Hops[slices.IndexFunc(u.Hops, func(h model.Hop) bool { return h.Version.String() == current })]}
}

func (h hop) factsLeft(ctx context.Context, run *state.Run) checks.Facts {
	facts := h.Facts(ctx)
	facts.Hops = h.Hops[slices.Index(h.Hops, h.Hop):]
	facts.Underway, facts.Paused = run.Started(idUpdateControlPlane, h.id()), len(run.Undo) > 0
	facts.Estimate = func() time.Duration { return TimeLeft(run) }
	// A later hop must not block on what the first could not show, or was let past.
	if validation := facts.Validation; h.Hop != h.Hops[0] {
		facts.Validation = func() ([]model.Failure, error) {
			failures, err := validation()
			if err != nil {
				return nil, err
			}
			return h.addons().withoutExcusedPod(ctx, run, failures)
		}
	}
	return facts
}

// preflight runs the checks within a run.
type preflight struct{ hop }

func (h preflight) step() step {
	return step{idPreflight, "check what could go wrong", h.isPastChecking, h.run}
}

// isPastChecking holds once the hop's first node has gone: from then on, finishing is safer than stopping. It also holds
// while an update is half published, which must be repaired first. It asks only AWS, since the API may be down.
func (h preflight) isPastChecking(ctx context.Context, run *state.Run) (bool, error) {
	if run.Publishing || run.Started(idRollNodes, h.id()) {
		return true, nil
	}
	if !run.Started(idUpdateControlPlane, h.id()) {
		return false, nil
	}
	groups, err := h.reader().Groups(ctx, h.Cluster.APIGroups())
	isNew := func(instance model.Instance) bool {
		return instance.LaunchedAt.After(run.Step(idSnapshot, h.id()).StartedAt)
	}
	return slices.ContainsFunc(groups, func(g model.GroupView) bool { return g.IsShort() || slices.ContainsFunc(g.Instances, isNew) }), err
}

func (h preflight) run(ctx context.Context, s *orchestrator.Session) error {
	// A plan that sat at a prompt for longer than this is checked again.
	const freshFor = 5 * time.Minute
	report := h.assessed
	h.assessed = nil
	if report == nil || time.Since(h.assessedAt) > freshFor {
		var err error
		if report, err = h.reassessPatiently(ctx, s); err != nil {
			return err
		}
	}
	var accepted []state.Finding
	for i, finding := range report {
		if finding.Result == checks.Pass || finding.Blocks || report.Repeats(i) || finding.SameCauseAs != "" {
			continue
		}
		record := state.Finding{Kind: state.FindingWarning, ID: finding.ID, Message: finding.Message, Fix: finding.Fix, Details: strings.Join(finding.Objects, "\n")}
		if finding.Waived {
			record.Kind = state.FindingWaived
			s.Log().Warn(fmt.Sprintf("Check %s was skipped on request: %s", finding.Label(), finding.Message))
		} else {
			s.Log().Warn(fmt.Sprintf("%s: %s", finding.Label(), finding.Message))
		}
		accepted = append(accepted, record)
	}
	if err := cmp.Or(s.Found(accepted...), report.Err()); err != nil {
		return err
	}
	return h.recordWaived(s, report)
}

// recordWaived keeps what the waived checks have found, unless the run itself may have caused that.
func (h preflight) recordWaived(s *orchestrator.Session, report checks.Report) error {
	waived := model.Where(report, func(f checks.Finding) bool { return slices.Contains(h.Options.SkipChecks, f.ID) })
	// Once workers have been replaced, the checks run again only for groups that were left out.
	if len(waived) == 0 || s.Run().Started(idUpdateControlPlane, h.id()) && !s.Run().Started(idRollNodes, h.id()) {
		return nil
	}
	return s.Record(func(run *state.Run) {
		if run.Shown != nil {
			run.Shown.Waived = merged(run.Shown.Waived, report.SubjectsOf(h.Options.SkipChecks))
		}
		run.Baseline.Waived = map[string][]string{}
		for _, finding := range waived {
			run.Baseline.Waived[finding.ID] = append([]string{}, finding.Faulty...)
		}
	})
}

func merged(earlier, later map[string][]string) map[string][]string {
	for id, subjects := range earlier {
		later[id] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(subjects, later[id]))))
	}
	return later
}

// NoteLateWaivers ties consent to a loss, which a resume has only now been given, to what would be lost at this moment.
func (u *Upgrade) NoteLateWaivers(ctx context.Context, run *state.Run) {
	late := model.Where(u.Given.SkipChecks, func(id string) bool {
		_, isTied := run.Baseline.Waived[id]
		return !isTied && (id == eviction.BarePodsCheck || id == eviction.LocalDataCheck)
	})
	if len(late) == 0 {
		return
	}
	for _, finding := range checks.RunOnly(u.FactsLeft(ctx, run), late) {
		if finding.Result != checks.Unknown {
			run.Baseline.Waived = merged(run.Baseline.Waived, map[string][]string{finding.ID: finding.Faulty})
			run.AddFinding(state.Finding{Time: time.Now().UTC(), Kind: state.FindingWaived, ID: finding.ID, Message: finding.Message, Details: strings.Join(finding.Faulty, "\n")})
		}
	}
}

// reassessPatiently looks again after an error. The same look has worked before the run, and kops and terraform do not
// always say that a connection has dropped.
func (h preflight) reassessPatiently(ctx context.Context, s *orchestrator.Session) (checks.Report, error) {
	const tries, pause = 3, 10 * time.Second
	for try := 1; ; try++ {
		report, err := h.reassess(ctx, s)
		if err != nil || !report.BlocksOnAnError() || try == tries {
			return report, err
		}
		s.Log().Warn(fmt.Sprintf("Checking again in %s: %v", pause, report.Err()))
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// reassess checks this hop and those after it, against the cluster as it is now.
func (h preflight) reassess(ctx context.Context, s *orchestrator.Session) (checks.Report, error) {
	// The hop before may have only just replaced the control plane.
	if h.Hop != h.Hops[0] && !slices.Contains(h.Options.SkipChecks, checks.ClusterValidates) && !s.Run().Started(idUpdateControlPlane, h.id()) {
		if err := completion(h).awaitValid(ctx, s); err != nil {
			return nil, err
		}
	}
	cluster, err := h.Store.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	facts := h.factsLeft(ctx, s.Run())
	facts.Cluster.Version, facts.Cluster.Spec = cluster.Version, cluster.Spec
	// An outage is the runner's to retry; as a finding it would block the run.
	if _, err := facts.View(); err != nil {
		return nil, err
	}
	if !facts.IsOnlyServerDown() {
		if _, err := facts.Validation(); err != nil {
			return nil, err
		}
	}
	report := checks.Run(facts)
	return report, cmp.Or(ctx.Err(), report.Outage())
}
