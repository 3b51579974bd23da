package upgrade

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Report is all that a run recorded for people. Its JSON form is a promise to other programs.
type Report struct {
	Status
	KopsVersion string `json:"kopsVersion"`
	Parallel    string `json:"parallel,omitempty"`
	// AllowedChanges are the addresses given to --allow-change.
	AllowedChanges []string        `json:"allowedChanges,omitempty"`
	Commands       []state.Command `json:"commands,omitempty"`
	// Plan is the one that was approved, and SavedPlan its ID if it was applied from a file. PlanError says why it is missing.
	Plan         *Plan               `json:"plan,omitempty"`
	SavedPlan    string              `json:"savedPlan,omitempty"`
	PlanError    string              `json:"planError,omitempty"`
	Findings     []state.Finding     `json:"findings,omitempty"`
	Cures        []state.Cure        `json:"cures,omitempty"`
	Replacements []state.Replacement `json:"replacements,omitempty"`
	Events       []state.Event       `json:"events,omitempty"`
	// EventsDropped counts the changes that no longer fitted into Events.
	EventsDropped int `json:"eventsDropped,omitempty"`
	// EarlierRuns has the IDs of the runs before this one, oldest first.
	EarlierRuns []string `json:"earlierRuns,omitempty"`
}

// Report reads the run with an ID, or the latest if id is "". It needs only the state store.
func (s Service) Report(ctx context.Context, id string) (*Report, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	if id == "" && s.ownRun(reading) == nil || reading.Run == nil {
		return nil, fault.New(fault.Usage, "%s has no recorded run", s.Cluster.Name).WithFix("Check --name and --state.")
	}
	if latest := reading.Run; id != "" && id != latest.ID {
		reading, err = s.Journal.ReadEarlier(ctx, id)
		if errors.Is(err, state.ErrNotFound) {
			known := append(slices.Clone(latest.Earlier), latest.ID)
			slices.Reverse(known)
			return nil, fault.New(fault.Usage, "%s has no run %.60q", s.Cluster.Name, id).WithFix("Its latest runs are: %s.", model.Brief(known))
		}
		if err != nil {
			return nil, explain(err)
		}
	}
	run := reading.Run
	report := &Report{
		Status: *s.statusOf(run, reading), KopsVersion: run.KopsVersion, Parallel: run.Options.Parallel, AllowedChanges: run.Options.AllowChanges,
		Findings: run.Findings, Cures: run.Cures, Replacements: run.Progress.Replacements,
		Events: run.Events, EventsDropped: run.EventsDropped, EarlierRuns: run.Earlier,
		Commands: run.Commands, SavedPlan: cmp.Or(run.Shown, &state.Shown{}).Plan,
	}
	// The rest of the report is worth having without it.
	if report.Plan, err = keptPlan(ctx, s.Journal, run); err != nil {
		report.Plan, report.PlanError = nil, err.Error()
	}
	return report, nil
}
