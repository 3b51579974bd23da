package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrLeaseLost is the cause of a lease's end when we could not keep it.
var ErrLeaseLost = errors.New("lost the lease on the cluster")

var errReleased = errors.New("the lease was released")

// Lease is the right to change a cluster and its journal. It renews itself, and is safe for concurrent use.
type Lease struct {
	store    *Store
	ctx      context.Context
	cancel   context.CancelCauseFunc
	expiry   *time.Timer
	renewing sync.WaitGroup

	// turn is held for the whole of a write, and guards etag.
	turn chan struct{}
	etag string

	mu      sync.Mutex
	journal Journal
	// progress is ahead of the journal's, and goes out with the next write.
	progress Progress
}

// Context ends when the lease does. Whatever changes the cluster must stop within ChildGrace of that.
func (l *Lease) Context() context.Context { return l.ctx }

// Run returns a copy of the run as last saved, with its latest progress.
func (l *Lease) Run() *Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	run := l.journal.Run.clone()
	run.Progress = l.progress.clone()
	return run
}

// Observe changes the run's progress. It costs no write: a renewal carries it to the journal within seconds.
func (l *Lease) Observe(change func(*Progress)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.progress)
}

// Update saves a change to the run. If it cannot be saved, the lease is over.
func (l *Lease) Update(change func(*Run)) error { return l.save(change, true) }

// Release saves a last change and frees the lease.
func (l *Lease) Release(change func(*Run)) error {
	defer l.stop()
	return l.save(change, false)
}

func (l *Lease) stop() {
	l.cancel(errReleased)
	l.renewing.Wait()
	l.expiry.Stop()
}

func (l *Lease) renew() {
	for sleep(l.ctx, renewEvery) == nil {
		// A failure ends the lease's context, and with it this loop.
		_ = l.Update(func(*Run) {})
	}
}

func (l *Lease) save(change func(*Run), keep bool) error {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}

	began := time.Now()
	holder := *l.journal.Lease
	holder.RenewedAt = began.UTC()
	next := Journal{FormatVersion: formatVersion, WriteID: rand.Text(), Run: l.Run()}
	change(next.Run)
	if keep {
		next.Lease = &holder
	}
	body, err := json.Marshal(next)
	if err == nil {
		err = retry(l.ctx, func(ctx context.Context) error { return l.put(ctx, body, next.WriteID) })
	}
	if err != nil {
		l.expiry.Stop()
		l.cancel(fmt.Errorf("%w: %w", ErrLeaseLost, err))
		return context.Cause(l.ctx)
	}

	// Others may have seen the write from the moment that it was first sent.
	l.expiry.Reset(renewDeadline - time.Since(began))
	l.mu.Lock()
	l.journal = next
	l.mu.Unlock()
	if !keep {
		l.cancel(errReleased)
	}
	return nil
}

// put makes one conditional write. After any failure it reads the journal, since the write may have landed.
func (l *Lease) put(ctx context.Context, body []byte, writeID string) error {
	etag, putErr := l.store.bucket.Put(ctx, l.store.journalKey(), body, Condition{IfMatch: l.etag, IfAbsent: l.etag == ""})
	if putErr == nil {
		l.etag = etag
		return nil
	}
	if !errors.Is(putErr, ErrConflict) && !mayPass(putErr) {
		return putErr
	}
	stored, err := l.store.Read(ctx)
	switch {
	case err != nil:
		return err
	case stored.WriteID == writeID:
		l.etag = stored.etag
		return nil
	case stored.etag == l.etag:
		return fmt.Errorf("%w: %w", errTryAgain, putErr)
	case stored.Lease != nil:
		return &HeldError{Holder: *stored.Lease}
	default:
		return &HeldError{}
	}
}
