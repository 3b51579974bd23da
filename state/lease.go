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
var ErrLeaseLost = errors.New("lost the lock on the cluster")

// ErrJournalGone means that someone deleted the journal under a run.
var ErrJournalGone = errors.New("the journal is gone")

// errLapsed is why a lease ends if its store stopped answering. Only such a lease can be regained.
var errLapsed = fmt.Errorf("%w: the state store does not answer", ErrLeaseLost)

var errReleased = errors.New("the lease was released")

// Lease is the right to change a cluster and its journal. It renews itself, and is safe for concurrent use.
type Lease struct {
	store *Store

	// turn is held for the whole of a write, and guards etag and unconfirmed.
	turn chan struct{}
	etag string
	// unconfirmed has the ID of each write since the last that is known to have landed.
	unconfirmed map[string]bool

	mu      sync.Mutex
	journal Journal
	term    *term
	// progress is ahead of the journal's, and goes out with the next write.
	progress Progress
}

// A term is one unbroken hold of a lease.
type term struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	expiry   *time.Timer
	renewing sync.WaitGroup
}

func (l *Lease) currentTerm() *term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term
}

// beginTerm proves the lease with a write, and keeps renewing it.
func (l *Lease) beginTerm(ctx context.Context, change func(*Run)) error {
	t := &term{}
	t.ctx, t.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	t.expiry = time.AfterFunc(renewDeadline, func() { t.cancel(errLapsed) })
	l.mu.Lock()
	l.term = t
	l.mu.Unlock()
	if err := l.Update(change); err != nil {
		return err
	}
	t.renewing.Go(func() {
		for sleep(t.ctx, renewEvery) == nil {
			// A failure ends the term's context, and with it this loop.
			_ = l.Update(func(*Run) {})
		}
	})
	return nil
}

// Context ends when the lease does. Whatever changes the cluster must stop within ChildGrace of that.
// After Regain there is a new one.
func (l *Lease) Context() context.Context { return l.currentTerm().ctx }

// Lapsed reports whether the lease has ended only because the state store stopped answering.
func (l *Lease) Lapsed() bool { return errors.Is(context.Cause(l.Context()), errLapsed) }

// Regain waits up to timeout for the state store, and takes a lapsed lease again if nobody else has written meanwhile.
// All that was started under the lease must have stopped.
func (l *Lease) Regain(ctx context.Context, timeout time.Duration) error {
	defer context.AfterFunc(ctx, func() { l.currentTerm().cancel(errLapsed) })()
	stoppedAt := time.Now()
	for l.Lapsed() && time.Since(stoppedAt) < timeout {
		l.stop()
		if err := sleep(ctx, watchEvery); err != nil {
			return err
		}
		// The write is conditional on our last, so it fails if anyone else has made one.
		if l.beginTerm(ctx, func(run *Run) { closeTerraformCalls(run, stoppedAt.UTC()) }) == nil {
			return nil
		}
	}
	return context.Cause(l.Context())
}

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
	t := l.currentTerm()
	t.cancel(errReleased)
	t.renewing.Wait()
	t.expiry.Stop()
}

func (l *Lease) save(change func(*Run), keep bool) error {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	t := l.currentTerm()
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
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
		l.unconfirmed[next.WriteID] = true
		err = retry(t.ctx, func(ctx context.Context) error { return l.put(ctx, body, next.WriteID) })
	}
	if err != nil {
		cause := ErrLeaseLost
		if isRetryable(err) {
			cause = errLapsed
		}
		t.expiry.Stop()
		t.cancel(fmt.Errorf("%w: %w", cause, err))
		return context.Cause(t.ctx)
	}

	clear(l.unconfirmed)
	// Others may have seen the write from the moment that it was first sent.
	t.expiry.Reset(renewDeadline - time.Since(began))
	l.mu.Lock()
	l.journal = next
	l.mu.Unlock()
	if !keep {
		t.cancel(errReleased)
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
	if !errors.Is(putErr, ErrConflict) && !isRetryable(putErr) {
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
	case l.unconfirmed[stored.WriteID]:
		// An earlier write landed after we had given it up. Nothing was done on its strength, so this one replaces it.
		l.etag = stored.etag
		return errTryAgain
	case stored.Run == nil:
		return fmt.Errorf("%w from %s", ErrJournalGone, l.store.bucket.URL(l.store.journalKey()))
	case stored.Lease != nil:
		return &HeldError{Holder: *stored.Lease}
	default:
		return &HeldError{}
	}
}
