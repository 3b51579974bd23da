package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
)

// A holder renews every renewEvery and gives up after renewDeadline. Its children then have ChildGrace to stop,
// and all that is over well before leaseDuration lets anyone take over.
const (
	renewEvery    = 10 * time.Second
	renewDeadline = 30 * time.Second
	leaseDuration = 60 * time.Second

	// ChildGrace is how long a child process may live on after the lease's context has ended.
	ChildGrace = 15 * time.Second

	watchEvery = 2 * time.Second
)

// HeldError reports that a live process holds the lease.
type HeldError struct {
	Holder Holder
}

func (e *HeldError) Error() string {
	if e.Holder.ID == "" {
		return "another run changed the journal just now"
	}
	return fmt.Sprintf("another run has locked the cluster: %s, since %s", e.Holder.Name, e.Holder.AcquiredAt.Format(time.RFC3339))
}

// AwaitFree returns a reading whose lease may be taken, and writes nothing. If the lease is held, it calls onWait
// and watches: a renewal means a HeldError, and a minute of silence, on our own clock, means that the holder is gone.
func (s *Store) AwaitFree(ctx context.Context, onWait func(Holder)) (Reading, error) {
	first, err := s.Read(ctx)
	if err != nil || first.Lease == nil {
		return first, err
	}
	onWait(*first.Lease)
	for silentUntil := time.Now().Add(leaseDuration); ; {
		if err := sleep(ctx, watchEvery); err != nil {
			return Reading{}, err
		}
		expired := time.Now().After(silentUntil)
		now, err := s.Read(ctx)
		switch {
		case err != nil && isRetryable(err) && !expired:
		case err != nil:
			return Reading{}, err
		case now.Lease == nil:
			return now, nil
		case now.etag != first.etag:
			return Reading{}, &HeldError{Holder: *now.Lease}
		case expired:
			return now, nil
		}
	}
}

// Acquire takes the lease and saves run, provided that the journal is still as AwaitFree saw it.
// Another run that the journal held is kept beside it.
// The lease outlasts ctx, so that an interrupted run can still save: end it with Release.
func (s *Store) Acquire(ctx context.Context, free Reading, holderName string, run *Run) (*Lease, error) {
	if err := s.probe(ctx); err != nil {
		return nil, err
	}
	if free.Run != nil && free.Run.ID != run.ID {
		if err := s.archive(ctx, free.Run); err != nil {
			return nil, err
		}
		run.follow(free.Run)
	}
	now := time.Now().UTC()
	lease := &Lease{store: s, etag: free.etag, progress: run.Progress.clone(), turn: make(chan struct{}, 1), unconfirmed: map[string]bool{}}
	lease.journal = Journal{Lease: &Holder{ID: rand.Text(), Name: holderName, AcquiredAt: now}, Run: run}
	err := lease.beginTerm(ctx, func(run *Run) {
		if free.Lease != nil {
			closeTerraformCalls(run, free.Lease.RenewedAt.Add(renewEvery))
		}
	})
	if held, ok := errors.AsType[*HeldError](err); ok {
		return nil, held
	}
	if err != nil {
		return nil, err
	}
	return lease, nil
}

func closeTerraformCalls(run *Run, deadBy time.Time) {
	for i := range run.TerraformCalls {
		if run.TerraformCalls[i].DeadBy.IsZero() {
			run.TerraformCalls[i].DeadBy = deadBy
		}
	}
}

// Unlock takes the lease from its holder, dead or alive, and frees it once that holder must have stopped.
func (s *Store) Unlock(ctx context.Context, held Reading, holderName string) error {
	take := func(from Reading) (*Lease, error) {
		from.Run.AddEvent(Event{Time: time.Now().UTC(), Kind: EventStop, Message: "Unlocked by " + holderName + ", who took the lock from " + from.Lease.Name})
		return s.Acquire(ctx, from, holderName, from.Run)
	}
	lease, err := take(held)
	// A live holder keeps renewing, which is no reason to give up.
	for tries := 0; tries < 3; tries++ {
		if _, renewed := errors.AsType[*HeldError](err); !renewed {
			break
		}
		now, readErr := s.Read(ctx)
		if readErr != nil || now.Lease == nil {
			return readErr
		}
		if now.Lease.ID != held.Lease.ID {
			break
		}
		lease, err = take(now)
	}
	if err != nil {
		return err
	}
	if err := sleep(ctx, renewDeadline+ChildGrace); err != nil {
		// Freeing it early would let a new run overlap the old one; this way it expires.
		lease.stop()
		return err
	}
	return lease.Release(func(run *Run) {
		if run.State == Running {
			run.State, run.Stop = Failed, NewStop("the run was unlocked by "+holderName, "")
		}
	})
}
