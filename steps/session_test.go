package steps

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// bucket honours a write's condition, and nothing else.
type bucket map[string][]byte

func (bucket) URL(key string) string { return key }

func (b bucket) Get(_ context.Context, key string, _ int64) (state.Object, error) {
	if b[key] == nil {
		return state.Object{}, state.ErrNotFound
	}
	return state.Object{Body: b[key], ETag: string(b[key])}, nil
}

func (b bucket) Put(_ context.Context, key string, body []byte, condition state.Condition) (string, error) {
	if condition.IfAbsent && b[key] != nil || condition.IfMatch != "" && condition.IfMatch != string(b[key]) {
		return "", state.ErrConflict
	}
	b[key] = body
	return string(body), nil
}

func newSession(t *testing.T) *orchestrator.Session {
	lease, err := state.NewStore(bucket{}, "test").Acquire(t.Context(), state.Reading{}, "test", &state.Run{ID: "test"})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lease.Release(func(*state.Run) {})) })
	return orchestrator.NewSession(lease, zap.NewNop(), func(text string) string { return text })
}
