package roller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestWhatCannotBeMadeAgain(t *testing.T) {
	for name, c := range map[string]struct {
		app   podsim.App
		check string
	}{
		"a local volume": {podsim.App{Kind: model.KindStatefulSet, Local: true}, "local-data"},
		"a hostPath":     {podsim.App{Kind: model.KindStatefulSet, Pod: model.Pod{HostData: true}}, "local-data"},
		"a bare pod":     {podsim.App{Kind: podsim.Bare}, "bare-pods"},
	} {
		app := c.app
		app.Name, app.Replicas, app.Pod.Node = "only", 1, "i-00002"

		for _, appearsAt := range []string{"instances", "detach", "cordon"} {
			inBubble(t, name+" that is there by the first "+appearsAt+" keeps its node", func(t *testing.T) {
				w := oneGroup(3, web)
				w.at(appearsAt, 1, func() { w.pods.Deploy(app) })
				_, err := w.roll(t.Context(), auto)
				require.ErrorContains(t, err, "node i-00002 of a cannot be drained")
				require.Contains(t, fault.FixOf(err), "--skip-check "+c.check)
				require.Equal(t, []string{"i-00002"}, w.old())
				require.Equal(t, 1, w.pods.Ready("only"))
			})
		}

		inBubble(t, name+" goes with consent", func(t *testing.T) {
			w := oneGroup(3, app)
			w.options.SkipChecks = []string{c.check}
			w.intercept = func(string) error {
				w.pods.DeleteLostClaims("only")
				return nil
			}
			w.mustRoll(t, auto)
		})
	}

	once := podsim.App{Name: "migrate", Kind: model.KindJob, NoRetry: true, Replicas: 1, Runs: 5 * time.Hour, Pod: on("i-00000")}

	inBubble(t, "a Job that cannot retry has the run pause, and the next one finish", func(t *testing.T) {
		w := oneGroup(3, once)
		_, err := w.roll(t.Context(), auto)
		var paused *roller.Paused
		require.ErrorAs(t, err, &paused)
		require.Equal(t, state.PausedForJob, paused.Cause)
		require.False(t, paused.IsFailure)
		require.Contains(t, paused.Fix, "--job-timeout")
		require.Equal(t, []string{"i-00000"}, w.old())
		w.wait(once.Runs)
		w.mustRoll(t, auto)
		require.Empty(t, w.pods.Destroyed)
	})

	inBubble(t, "unless the user has given --job-timeout", func(t *testing.T) {
		w := oneGroup(3, once)
		w.options.JobTimeoutIsGiven = true
		w.mustRoll(t, auto)
		require.Equal(t, []string{"migrate"}, w.pods.Destroyed)
	})

	inBubble(t, "the node with a Job goes last, also if it was the canary's", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1}, &pool{name: "b", desired: 3})
		w.deploy(podsim.App{Name: "report", Kind: model.KindJob, Replicas: 1, Runs: 70 * time.Minute, Pod: on("i-00000")})
		w.wantsCanaries, w.groups[0].image = true, "gpu"
		_, err := w.roll(t.Context(), 1)
		require.NoError(t, err)
		require.Equal(t, []string{"b", "b", "b", "a"}, w.did("cordon", false))
		require.Zero(t, w.pods.JobsKilled)
	})
}
