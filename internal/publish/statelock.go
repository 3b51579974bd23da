package publish

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// withLockRecord runs a terraform command that takes the state lock. The journal knows of it for as long as it runs,
// so that if we are killed the next process can tell that the lock left behind is ours.
func (p *Publisher) withLockRecord(s *orchestrator.Session, operation string, command func() error) error {
	call := state.TerraformCall{Who: tfrunner.LockOwner(), Operation: operation, StartedAt: time.Now().UTC()}
	if err := s.Record(func(run *state.Run) { run.TerraformCalls = append(run.TerraformCalls, call) }); err != nil {
		return err
	}
	err := command()
	_, lockedOut := errors.AsType[*tfrunner.LockError](err)
	recordErr := s.Record(func(run *state.Run) {
		last := len(run.TerraformCalls) - 1
		switch {
		case err == nil:
			// It got the lock, so no earlier call of ours still has it.
			run.TerraformCalls = nil
		case lockedOut:
			run.TerraformCalls = run.TerraformCalls[:last]
		default:
			run.TerraformCalls[last].DeadBy = time.Now().UTC()
		}
	})
	if err != nil {
		return explainLock(err)
	}
	return recordErr
}

func explainLock(err error) error {
	if lock, ok := errors.AsType[*tfrunner.LockError](err); ok {
		return fault.New(fault.Failed, "%w, and this run cannot prove that the lock is its own", err).
			WithFix("Let that command finish or, if you are sure that it is dead, run `terraform force-unlock %s`.", model.ShellQuote(lock.ID))
	}
	return err
}

// ReleaseStateLock frees the lock that a killed terraform of this run may have left. Only a plan shows whether there is one.
func (p *Publisher) ReleaseStateLock(ctx context.Context, s *orchestrator.Session) error {
	if p.Terraform == nil || len(s.Run().TerraformCalls) == 0 {
		return nil
	}
	_, err := p.unlockAndPlan(ctx, s)
	return err
}

// unlockAndPlan plans, after releasing a lock that a dead process of this run left.
func (p *Publisher) unlockAndPlan(ctx context.Context, s *orchestrator.Session) (plan *tfrunner.Plan, err error) {
	attempt := func(waitForLock bool) error {
		return p.withLockRecord(s, tfrunner.OperationPlan, func() (err error) {
			plan, err = p.Terraform.Plan(ctx, waitForLock)
			return err
		})
	}
	if unfinished := s.Run().TerraformCalls; len(unfinished) > 0 {
		err := attempt(false)
		lock, locked := errors.AsType[*tfrunner.LockError](err)
		if !locked {
			return plan, err
		}
		if slices.ContainsFunc(unfinished, matchesLock(lock)) {
			err := s.Change(ctx, "Releasing terraform's state lock, which this run left behind", smallChangeTimeout, func(ctx context.Context) error {
				return p.Terraform.ForceUnlock(ctx, lock.ID)
			})
			if err == nil {
				err = s.Found(state.Finding{Kind: state.FindingForced, ID: "terraform-lock", Message: "The state lock " + lock.ID + ", which this run had left behind, was released."})
			}
			if err != nil {
				return nil, err
			}
		}
	}
	err = attempt(true)
	return plan, err
}

// matchesLock matches a call with a lock by the same user on the same machine, for the same operation, made while it ran.
func matchesLock(lock *tfrunner.LockError) func(state.TerraformCall) bool {
	return func(call state.TerraformCall) bool {
		return call.Who == lock.Who && call.Operation == lock.Operation &&
			!lock.Created.Before(call.StartedAt) && !lock.Created.After(call.DeadBy)
	}
}
