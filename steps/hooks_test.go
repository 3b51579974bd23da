package steps

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestTheHookOfAnInstanceThatEndedUnseenRunsUntilItSucceeds(t *testing.T) {
	var ranFor []string
	failure := errors.New("exit status 1")
	hook := func(_ context.Context, event model.HookContext) error {
		ranFor = append(ranFor, event.Instance)
		return failure
	}
	s, h := newSession(t), hooks{
		byEvent: map[model.HookEvent][]Hook{model.AfterTerminate: {hook}},
		groups: func(context.Context) ([]model.GroupView, error) {
			return []model.GroupView{{ScalingGroup: model.ScalingGroup{Instances: []model.Instance{{ID: "i-running"}}}}}, nil
		},
	}
	for _, id := range []string{"i-running", "i-gone"} {
		require.NoError(t, h.beforeDrain(t.Context(), s, state.Instance{ID: id}))
	}

	require.ErrorContains(t, h.catchUp(t.Context(), s), "the after-terminate hook for i-gone failed")
	failure = nil
	require.NoError(t, h.catchUp(t.Context(), s))
	require.NoError(t, h.catchUp(t.Context(), s))

	require.Equal(t, []string{"i-gone", "i-gone"}, ranFor)
	require.Equal(t, []state.Instance{{ID: "i-running"}}, s.Run().Retiring)
}
