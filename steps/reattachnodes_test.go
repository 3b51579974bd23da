package steps

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// scalingGroup is one Auto Scaling group, which refuses to outgrow its maximum size.
type scalingGroup struct {
	Restorer
	model.ScalingGroup
	// failsAfter names a write whose reply is lost.
	failsAfter string
	writes     []string
}

func (g *scalingGroup) ScalingGroups(context.Context, []model.Group) (map[string]model.ScalingGroup, error) {
	return map[string]model.ScalingGroup{"web": g.ScalingGroup}, nil
}

func (g *scalingGroup) wrote(what string) error {
	if g.writes = append(g.writes, what); g.Desired > g.MaxSize || what == g.failsAfter {
		return errors.New("failed to " + what)
	}
	return nil
}

func (g *scalingGroup) SetMaxSize(_ context.Context, _ model.Group, size int) error {
	g.MaxSize = size
	return g.wrote(fmt.Sprint("limit to ", size))
}

func (g *scalingGroup) Attach(_ context.Context, _ model.Group, id string) error {
	g.Instances[0].State, g.Desired = model.InService, g.Desired+1
	return g.wrote("attach " + id)
}

func (g *scalingGroup) DetachAndShrink(_ context.Context, _ model.Group, id string) error {
	g.Instances[1].State, g.Desired = model.Detached, g.Desired-1
	return g.wrote("detach " + id)
}

func (g *scalingGroup) Untag(_ context.Context, id string) error { return g.wrote("untag " + id) }

func TestASwapInAFullGroupMakesEachWriteOnceWhereverItIsCut(t *testing.T) {
	writes := []string{"limit to 2", "attach i-old", "detach i-new", "limit to 1", "untag i-old"}
	for _, cut := range writes[:4] {
		synctest.Test(t, func(t *testing.T) {
			group := &scalingGroup{failsAfter: cut, ScalingGroup: model.ScalingGroup{
				Desired: 1, MaxSize: 1, Instances: []model.Instance{{ID: "i-old", State: model.Detached}, {ID: "i-new", State: model.InService}},
			}}
			noView := func(context.Context, []model.Group) (model.View, error) { return model.View{}, nil }
			s, step := newSession(t), swaps{view: noView, cloud: group, restorer: group, detached: &detachments{}, timeout: time.Minute}
			require.NoError(t, s.Record(func(run *state.Run) {
				run.Swap = state.Swap{Group: "web", Old: "i-old", New: "i-new", MaxSize: 1, Desired: 1}
			}))

			require.ErrorContains(t, step.reattach(t.Context(), s), cut)
			require.NoError(t, step.reattach(t.Context(), s))

			require.Equal(t, writes, group.writes)
			require.Zero(t, s.Run().Swap)
		})
	}
}
