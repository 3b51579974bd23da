package snapshot

import (
	"context"
	"slices"
	"time"
)

// A Feed tells one reader what has changed, so that its work does not grow with the cluster.
type Feed struct {
	snapshot *Snapshot
	pending  Delta
	changed  <-chan struct{}
}

// Follow returns a Feed whose first Delta is the whole cluster.
func (s *Snapshot) Follow() *Feed {
	s.mu.Lock()
	defer s.mu.Unlock()
	feed := &Feed{snapshot: s, pending: NewDelta()}
	feed.pending.merge(s.objects, false)
	s.feeds = append(s.feeds, feed)
	return feed
}

// Next returns what has changed since the last call, after waiting up to timeout for something to.
func (f *Feed) Next(ctx context.Context, timeout time.Duration) (delta Delta, err error) {
	if timeout > 0 && await(ctx, f.changed, timeout) {
		await(ctx, nil, gatherFor)
	}
	err = f.snapshot.read(ctx, func() { delta, f.pending = f.pending, NewDelta() })
	f.changed = f.snapshot.source.Changed()
	return delta, err
}

// Close ends the Feed, and leaves the watches running.
func (f *Feed) Close() {
	s := f.snapshot
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds = slices.DeleteFunc(s.feeds, func(other *Feed) bool { return other == f })
}
