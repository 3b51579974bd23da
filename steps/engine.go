package steps

import (
	"context"
	"path"
	"reflect"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// engine returns the one that replaces nodes, at work for a step.
func (h hop) engine(s *orchestrator.Session, step string) *roller.Engine {
	h.quorumOnce.Do(func() {
		h.quorum = quorum.NewGate(h.Cluster, h.Kube, h.reader().WithNodes(h.Roller.Kube.ServerNodes).View)
	})
	run := engineRun{Session: s, hop: h, step: step, progress: progress.NewCounter(h.id(), step)}
	waived := s.Run().Baseline.Waived
	return &roller.Engine{
		Cloud: h.Roller.Cloud, Kube: h.Roller.Kube, Kops: h.Kops, Reader: h.reader(), Quorum: h.quorum, Run: run, Operator: h.operator(s),
		Policy: h.program().engine, Cluster: h.Cluster, Version: h.Version, Options: h.Options, Waived: waived[checks.ClusterValidates],
		Sizes: groupSizes{h.Upgrade, s}, Hold: workloads.Hold, Rejected: rejectedDigests(s.Run()),
		Consent: eviction.Consent{Skipped: h.Options.SkipChecks, Shown: waived, EndsJobs: h.Options.JobTimeoutIsGiven},
	}
}

// engineRun keeps in the journal what the engine must not keep itself.
type engineRun struct {
	*orchestrator.Session
	hop      hop
	step     string
	progress *progress.Counter
}

func (r engineRun) Emit(event roller.Event) {
	r.Observe(func(progress *state.Progress) { r.progress.Count(progress, event) })
}

// Report passes over an error, which the next change meets too.
func (r engineRun) Report(finding state.Finding) { _ = r.Found(finding) }

func (r engineRun) CheckWriters(ctx context.Context) error {
	return r.hop.publisher().CheckUnchanged(ctx, r.Session)
}

func (r engineRun) AllowDrift(pool string, nodes autoscalers.Drift) {
	r.hop.autoscalers.AllowDrift(pool, nodes)
}

func (r engineRun) LendBudgets(ctx context.Context, budgets []model.LentBudget) error {
	return r.hop.control(r.Session).LendBudgets(ctx, budgets)
}

func (r engineRun) Baseline(short map[string]int) (map[string]int, bool, error) {
	step := r.step + "@" + r.hop.id()
	if earlier := r.Run().Baseline; earlier.Step == step {
		return earlier.ReadyReplicas, true, nil
	}
	return short, false, r.Record(func(run *state.Run) { run.Baseline.Step, run.Baseline.ReadyReplicas = step, short })
}

func (r engineRun) Losses() []state.Loss { return r.Run().Losses }

func (r engineRun) RecordLosses(losses []state.Loss) error {
	if reflect.DeepEqual(losses, r.Losses()) || len(losses)+len(r.Losses()) == 0 {
		return nil
	}
	return r.Record(func(run *state.Run) { run.Losses = losses })
}

func (r engineRun) RecordDetaching(ids []string) error {
	return r.hop.detached.record(r.Session, ids...)
}

func (r engineRun) CanariesPassed(kind roller.CanaryKind) bool {
	return slices.Contains(r.Run().CanariesPassed, path.Join(r.hop.id(), string(kind)))
}

func (r engineRun) PassCanaries(ctx context.Context, kind roller.CanaryKind, nodes []string, all bool) error {
	if len(nodes) > 0 {
		if err := r.Note("The canaries are healthy: " + model.Brief(nodes)); err != nil {
			return err
		}
		if err := r.hop.hooks().run(ctx, r.Session, model.HookContext{Event: model.AfterCanary, Canaries: nodes}); err != nil {
			return err
		}
	}
	if !all {
		return nil
	}
	return r.Record(func(run *state.Run) {
		run.CanariesPassed = append(run.CanariesPassed, path.Join(r.hop.id(), string(kind)))
	})
}
