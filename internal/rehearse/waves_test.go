package rehearse

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestAWaveTakesTheRoomOfTheOneBefore(t *testing.T) {
	var w waves
	w.begin("a", "canary")
	w.close()
	w.begin("b", "b1")
	w.finish("a")
	w.begin("a", "a2")
	w.finish("a")
	w.begin("a", "a3")
	w.finish("a")
	w.finish("b")
	w.begin("b", "b2")
	w.begin("a", "a4")

	require.Equal(t, []Wave{
		{Groups: []string{"a"}, Nodes: []string{"canary"}}, {Groups: []string{"b", "a"}, Nodes: []string{"b1", "a2"}},
		{Groups: []string{"a", "b"}, Nodes: []string{"a3", "b2"}}, {Groups: []string{"a"}, Nodes: []string{"a4"}},
	}, w.list)
}

func TestAQuickNodeAddsNoWave(t *testing.T) {
	var w waves
	w.begin("a", "slow")
	for _, quick := range []string{"a2", "a3", "a4"} {
		w.begin("a", quick)
		w.finish("a")
	}
	require.Len(t, w.list, 2)
}

func TestTheEstimateHasThePausesThatTheCopySkips(t *testing.T) {
	minutes := func(n time.Duration) state.Duration { return state.Duration{Duration: n * time.Minute} }
	r := rehearsal{result: &Result{Waves: []Wave{{ControlPlane: true}, {}, {}}}, Subject: Subject{
		Hops:       []Hop{{}, {Hop: model.Hop{RollsWorkers: true}}},
		Allowances: Allowances{Steps: time.Minute, ServerWave: 8 * time.Minute, WorkerWave: 4 * time.Minute},
		Options:    state.Options{Soak: minutes(100), ControlPlaneInterval: minutes(20), NodeInterval: minutes(1000)},
	}}
	require.Equal(t, (1+8+20+2*(4+1000)+100)*time.Minute, r.estimate())
}
