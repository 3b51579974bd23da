package upgrade

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// planName is the attachment that holds a run's plan, as it was approved.
const planName = "plan.json"

func (s Service) caller(ctx context.Context) (caller state.Caller) {
	if s.Caller != nil {
		caller = s.Caller(ctx)
	}
	caller.Process, caller.Reason, caller.Job = s.Holder, s.Redact(caller.Reason), s.Redact(caller.Job)
	return caller
}

func recordCommand(run *state.Run, caller state.Caller, request Request) {
	name, turn := "resume", "Resumed by "
	if run.Aborting {
		name, turn = "abort", "Abort by "
	} else if run.State == "" {
		name, turn = "start", "Started by "
	}
	now := time.Now().UTC()
	run.AddEvent(state.Event{Time: now, Kind: state.EventStart, Message: turn + caller.Process})
	run.AddCommand(state.Command{Time: now, Name: name, Caller: caller, Consent: request.consent()})
}

// consent has the flags by which a command lets something pass. Trying again shows in the plan.
func (r Request) consent() (flags []string) {
	given := r.given()
	for _, id := range given.SkipChecks {
		flags = append(flags, "--skip-check "+id)
	}
	for _, address := range given.AllowChanges {
		flags = append(flags, "--allow-change "+address)
	}
	if r.AcceptChanges {
		flags = append(flags, "--accept-changes")
	}
	if r.DropGates {
		flags = append(flags, "--drop-gates")
	}
	if given.JobTimeoutIsGiven {
		flags = append(flags, "--job-timeout "+given.JobTimeout.String())
	}
	return flags
}

// keepPlan comes before the run is in the journal, so that no run is without its plan.
func (s Service) keepPlan(ctx context.Context, run *state.Run, plan *Plan) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(plan); err != nil {
		return err
	}
	return s.Journal.Attach(ctx, run.ID, planName, []byte(s.Redact(encoded.String())))
}

// keptPlan is nil for a run of an earlier release, which has kept none.
func keptPlan(ctx context.Context, journal *state.Store, run *state.Run) (plan *Plan, err error) {
	if run.Shown == nil {
		return nil, nil
	}
	body, err := journal.Attachment(ctx, run.ID, planName)
	if err == nil {
		err = json.Unmarshal(body, &plan)
	}
	return plan, err
}
