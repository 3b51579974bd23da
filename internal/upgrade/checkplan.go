package upgrade

import (
	"context"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Verdict is the guard's judgement of a plan. Its JSON form is a promise to other programs.
type Verdict struct {
	Cluster string        `json:"cluster"`
	Phase   model.Phase   `json:"phase"`
	Version model.Version `json:"version"`
	Allowed bool          `json:"allowed"`
	Changes model.Changes `json:"changes"`
	Refused model.Changes `json:"refused"`
	// Given are the arguments of --allow-change.
	Given []string `json:"-"`
}

// CheckPlan judges a plan that a pipeline made as the run itself would at this moment. It writes nothing.
// If the plan is refused, it returns the verdict and an error.
func (s Service) CheckPlan(ctx context.Context, plan *tfjson.Plan, connect func(state.Options) (steps.Clients, error), request Request) (*Verdict, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	run := s.unfinished(reading)
	if run == nil || !publish.RendersFiles(run.Options.Mode) {
		return nil, fault.New(fault.Usage, "%s has no unfinished terraform upgrade to check a plan for", s.Cluster.Name).
			WithFix("Run check-plan only while `kops-safe-upgrade status` shows one.")
	}
	phase, version, err := steps.PlanExpected(run)
	if err != nil {
		return nil, err
	}
	options := run.Options
	request.Override(&options)
	clients, err := connect(options)
	if err != nil {
		return nil, err
	}
	upgrade := &steps.Upgrade{Clients: clients, Journal: s.Journal, Kind: run.Purpose(), Cluster: s.Cluster, Options: options}
	if upgrade.KopsVersion, err = model.ParseVersion(run.KopsVersion); err != nil {
		return nil, err
	}
	if err := upgrade.SetGoals(ctx, run); err != nil {
		return nil, err
	}
	upgrade.HoldOtherSide(run)
	changes, err := upgrade.JudgePlan(ctx, plan, phase, version)
	if err != nil {
		return nil, err
	}
	// The run was shown kops's values, which terraform spells in its own way.
	approvals := publish.Approvals{All: options.AllowChanges}
	refused := approvals.Refused(changes)
	verdict := &Verdict{
		Cluster: s.Cluster.Name, Phase: phase, Version: version, Allowed: len(refused) == 0, Given: options.AllowChanges,
		Changes: append(model.Changes{}, changes...), Refused: append(model.Changes{}, refused...),
	}
	return verdict, approvals.Refusal("the plan", changes)
}
