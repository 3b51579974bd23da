package snapshot

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// script is a Source that is behind until a time.
type script struct {
	pending Delta
	behind  error
	until   time.Time
}

func (s *script) Take(context.Context) (delta Delta, err error) {
	if time.Now().Before(s.until) {
		return delta, s.behind
	}
	delta, s.pending = s.pending, NewDelta()
	return delta, nil
}

func (*script) Changed() <-chan struct{} { return nil }

func withNodes(names ...string) (*Snapshot, *script) {
	source := &script{pending: NewDelta()}
	for _, name := range names {
		source.pending.Nodes[name] = &model.Node{Name: name}
	}
	return New(func() Source { return source }), source
}

func TestAFeedMissesNothingThatAnotherReaderTook(t *testing.T) {
	snapshot, source := withNodes("a", "b")
	early := snapshot.Follow()
	first, err := early.Next(t.Context(), 0)
	require.NoError(t, err)
	require.Len(t, first.Nodes, 2)

	source.pending.Nodes["a"] = nil
	nodes, err := snapshot.Nodes(t.Context())
	require.NoError(t, err)
	require.Equal(t, []model.Node{{Name: "b"}}, nodes)

	next, err := early.Next(t.Context(), 0)
	require.NoError(t, err)
	require.Equal(t, map[string]*model.Node{"a": nil}, next.Nodes)
	whole, err := snapshot.Follow().Next(t.Context(), 0)
	require.NoError(t, err)
	require.Equal(t, map[string]*model.Node{"b": {Name: "b"}}, whole.Nodes, "a later Feed begins with the cluster as it is")
}

func TestNothingOutOfDateIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshot, source := withNodes("a")
		source.behind, source.until = ErrCatchingUp, time.Now().Add(time.Minute)
		nodes, err := snapshot.Nodes(t.Context())
		require.NoError(t, err)
		require.Len(t, nodes, 1, "a reader waits for the first list")

		source.behind, source.until = errors.New("the API is down"), time.Now().Add(time.Minute)
		nodes, err = snapshot.Nodes(t.Context())
		require.ErrorIs(t, err, source.behind)
		require.Empty(t, nodes)
	})
}
