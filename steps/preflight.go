package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Assess runs the checks for the whole path, ahead of a run.
func (u *Upgrade) Assess(facts checks.Facts) checks.Report {
	facts.Hops = u.Hops
	u.assessed, u.assessedAt = checks.Run(facts), time.Now()
	return u.assessed
}

func (h hop) preflight(ctx context.Context, s *orchestrator.Session) error {
	// A plan that sat at a prompt for longer than this is checked again.
	const freshFor = 5 * time.Minute
	report := h.assessed
	h.assessed = nil
	if report == nil || time.Since(h.assessedAt) > freshFor {
		var err error
		if report, err = h.reassess(ctx, s); err != nil {
			return err
		}
	}
	var accepted []state.Finding
	for i, finding := range report {
		if finding.Result == checks.Pass || finding.Blocks || report.Repeats(i) {
			continue
		}
		record := state.Finding{Kind: state.FindingWarning, ID: finding.ID, Message: finding.Message, Fix: finding.Fix}
		if finding.Waived {
			record.Kind = state.FindingWaived
			s.Log().Warn(fmt.Sprintf("Check %s was skipped on request: %s", finding.Label(), finding.Message))
		} else {
			s.Log().Warn(fmt.Sprintf("%s: %s", finding.Label(), finding.Message))
		}
		accepted = append(accepted, record)
	}
	return cmp.Or(s.Found(accepted...), report.Err())
}

// reassess checks this hop and those after it, against the cluster as it is now.
func (h hop) reassess(ctx context.Context, s *orchestrator.Session) (checks.Report, error) {
	// The hop before may have only just replaced the control plane.
	if h.Hop != h.Hops[0] && !slices.Contains(h.Options.SkipChecks, "cluster-validates") {
		if err := h.awaitValid(ctx, s); err != nil {
			return nil, err
		}
	}
	cluster, err := h.Store.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	facts := h.Facts(ctx)
	facts.Cluster, facts.Hops = cluster, h.Hops[slices.Index(h.Hops, h.Hop):]
	facts.Estimate = func() time.Duration { return TimeLeft(s.Run()) }
	// An outage is the runner's to retry; as a finding it would block the run.
	if _, err := facts.View(); err != nil {
		return nil, err
	}
	if _, err := facts.Validation(); err != nil {
		return nil, err
	}
	report := checks.Run(facts)
	return report, cmp.Or(ctx.Err(), report.Outage())
}
