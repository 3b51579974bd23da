package upgrade_test

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

var pauseKey = path.Join(path.Dir(sim.JournalKey), "pause.json")

// askForPause stores a request, as another machine would. Call it under Do, or at an effect.
func (b *bench) askForPause() {
	request, _ := json.Marshal(state.PauseRequest{ID: fmt.Sprint(time.Now().UnixNano()), By: "ana", At: time.Now()})
	b.world.PutObject(pauseKey, request)
}

// requireSafeToLeave requires what a pause promises.
func (b *bench) requireSafeToLeave(cause state.PauseCause) {
	b.Helper()
	status := b.status()
	require.NotNil(b, status.Paused, "%+v", status.Stop)
	require.Equal(b, cause, status.Paused.Cause)
	b.requireFitToLeave(cause)
}

// requireFitToLeave is the part of that which is about the cluster.
func (b *bench) requireFitToLeave(cause state.PauseCause) {
	b.Helper()
	status, summary := b.status(), b.world.Summary()
	require.Nil(b, status.Holder)
	for name, group := range summary.Groups {
		require.True(b, group.Bootable, name)
		for _, node := range group.Nodes {
			require.NotContains(b, node, "cordoned", name)
			require.NotContains(b, node, "held", name)
			if strings.HasPrefix(name, "control-plane") {
				require.NotContains(b, node, "no node", name)
			}
		}
	}
	for _, notice := range status.Notices {
		require.NotContains(b, notice, "half published")
	}
	// Before kops 1.37, nothing but the rest of the control plane gives kops's autoscaler its node groups back, or makes
	// the kube-proxy of Karpenter's generated pools safe.
	isUnfinished := func(id string) bool {
		return slices.ContainsFunc(status.Steps, func(step state.Step) bool { return step.ID == id && step.State != state.StepDone })
	}
	hasNoGroups := slices.ContainsFunc(status.Notices, func(notice string) bool { return strings.Contains(notice, "has no node groups") })
	_, hasPool := summary.Groups[sim.PoolName]
	isPoolAhead := hasPool && !isUnfinished("update-control-plane")
	require.Equal(b, (hasNoGroups || isPoolAhead) && isUnfinished("roll-control-plane") && cause != state.PausedByDeadline, status.ScalingPaused, "%v", status.Notices)
}

func TestMatrixOfPauses(t *testing.T) {
	t.Parallel()
	for _, s := range []scenario{
		{"direct", state.Direct, production, nil},
		{"terraform", state.Terraform, small, nil},
		{"two hops", state.Direct, sim.Options{Version: version("1.29.15"), Workers: []int{1}}, twoHops},
		{"kops", state.Direct, sim.Options{Workers: []int{3}}, rolledByKops},
		{"generated pools", state.Direct, withKarpenter(sim.GeneratedPools), nil},
		{"1.37 direct", state.Direct, recentProduction, (*bench).keepsNodeGroups},
		parallelScenario,
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var clean sim.Summary
			effects := s.cleanRun(t, func(b *bench) { clean = b.requireUpgraded(b.request.Target.String()) })
			var inTime, tooLate atomic.Int32
			sampleEffects(t, 24, effects, []string{"pause"}, func(t *testing.T, effect sim.Effect, _ string) {
				s.run(t, func(b *bench) {
					if b.pausesAt(effect) {
						inTime.Add(1)
					} else {
						tooLate.Add(1)
					}
					require.Equal(b, clean, b.requireUpgraded(b.request.Target.String()))
				})
			})
			if !isReplay(t) {
				t.Cleanup(func() { require.Greater(t, inTime.Load(), tooLate.Load(), "most requests come in time for a pause") })
			}
		})
	}
}

// pausesAt asks for a pause at an effect, and resumes a day later. It is false if the run was too near its end.
func (b *bench) pausesAt(effect sim.Effect) bool {
	var askedAt time.Time
	var late []sim.Effect
	b.onEffect(func(e sim.Effect) sim.Fault {
		if e == effect {
			askedAt = time.Now()
			b.askForPause()
		}
		// A request is read every two seconds, and a round takes one.
		if !askedAt.IsZero() && time.Since(askedAt) > 3*time.Second && (e.Name == "cordon" && !b.byKops || e.Name == "detach") {
			late = append(late, e)
		}
		return ""
	})
	err := b.upgrade()
	b.onEffect(nil)
	require.Empty(b, late, "no node is begun after the request")
	if err == nil {
		return false
	}
	b.requireStop(fault.Waiting, err, "paused, since ana asked")
	b.requireSafeToLeave(state.PausedOnRequest)
	require.Equal(b, "ana", b.status().Paused.By)
	before := b.world.Summary()
	time.Sleep(24 * time.Hour)
	for name, group := range b.world.Summary().Groups {
		require.Equal(b, before.Groups[name].Replaced, group.Replaced, "nothing goes on in %s while the run is paused", name)
	}
	b.finish(0)
	return true
}

func TestPauseCommand(t *testing.T) {
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, Workers: []int{2}}, func(b *bench) {
		other, _ := b.on(b.world.NewProcess())
		status, err := other.Pause(b.Context())
		require.NoError(b, err)
		require.Nil(b, status.PauseRequested, "no run is live")

		ended := make(chan error)
		go func() { ended <- b.upgrade() }()
		for b.count("terminate") == 0 {
			time.Sleep(time.Second)
		}
		status, err = other.Pause(b.Context())
		require.NoError(b, err)
		require.Equal(b, other.Holder, status.PauseRequested.By, "the earlier request has not stopped this run")

		b.requireStop(fault.Waiting, <-ended, "roll-control-plane: paused, since "+other.Holder+" asked")
		require.Equal(b, 1, b.count("terminate"))
		b.requireSafeToLeave(state.PausedOnRequest)
		b.finish(0)
		require.Nil(b, b.status().Paused)
	})
}

func TestPauseEndsTheWaitForAPipeline(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		b.request.ExternalWait = 5 * time.Hour
		began := time.Now()
		time.AfterFunc(time.Hour, func() { b.world.Do(b.askForPause) })
		b.requireStop(fault.Waiting, b.upgrade(), "paused, since ana asked")
		require.Less(b, time.Since(began), time.Hour+time.Minute)
		b.request.ExternalWait = 0
		b.finish(0)
	})
}

func TestPauseUncordonsWhatACrashLeftHalfDrained(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		b.stopAfter("verify-node-config")
		b.at("cordon", 2, sim.CrashAfter)
		require.Error(b, b.upgrade())
		b.onEffect(func(e sim.Effect) sim.Fault {
			b.askForPause()
			b.world.Knobs.Fault = nil
			return ""
		})
		b.requireStop(fault.Waiting, b.upgrade(), "paused")
		b.requireSafeToLeave(state.PausedOnRequest)
		b.finish(0)
	})
}

func TestNightlyWindowsFinishAnUpgrade(t *testing.T) {
	large := sim.Options{ControlPlane: 3, Workers: []int{12, 6}, BootTime: 3 * time.Minute}
	for _, s := range []scenario{
		{"one a group", state.Direct, large, nil},
		{"in parallel", state.Terraform, large, inParallel("10%")},
		{"in place", state.Direct, large, func(b *bench) { b.world.Do(func() { b.world.Knobs.NoSurge = true }) }},
		{"by kops", state.Direct, large, rolledByKops},
	} {
		t.Run(s.name, func(t *testing.T) {
			s.run(t, func(b *bench) {
				nights := 0
				for err := fault.As(fault.Waiting, nil); err != nil; time.Sleep(24 * time.Hour) {
					nights++
					require.Less(b, nights, 12)
					b.request.Until = time.Now().Add(20 * time.Minute)
					if err = b.upgrade(); err != nil {
						b.requireStop(fault.Waiting, err, "--until")
						b.requireSafeToLeave(state.PausedByDeadline)
						require.LessOrEqual(b, time.Since(b.request.Until), time.Duration(0), "night %d ends in time", nights)
						require.Less(b, time.Until(b.request.Until), 10*time.Minute, "and uses its window")
					}
				}
				require.GreaterOrEqual(b, nights, 3)
				b.requireUpgraded("1.31.9")
			})
		})
	}
}

func TestDeadlineLeavesNoAutoscalerUnableToScaleUp(t *testing.T) {
	for _, slow := range []sim.Options{production, {ControlPlane: 3, Workers: []int{2}, Karpenter: sim.GeneratedPools}} {
		slow.BootTime = 12 * time.Minute
		simulate(t, state.Direct, slow, func(b *bench) {
			before := b.world.Summary()
			b.request.Until = time.Now().Add(20 * time.Minute)
			b.requireStop(fault.Waiting, b.upgrade(), "replacing the whole control plane")
			require.Equal(b, before, b.world.Summary())

			// The allowance fits, and the machines turn out to be slower than that.
			b.request.Until = time.Now().Add(30 * time.Minute)
			b.requireStop(fault.Waiting, b.upgrade(), "-nodes: paused")
			b.requireSafeToLeave(state.PausedByDeadline)
		})
	}
}

func TestTheWholeControlPlaneIncludesItsWaits(t *testing.T) {
	for name, wait := range map[string]func(*state.Options){
		"bake":     func(o *state.Options) { o.Bake.Duration = time.Hour },
		"interval": func(o *state.Options) { o.ControlPlaneInterval.Duration = 20 * time.Minute },
	} {
		simulate(t, state.Direct, production, func(b *bench) {
			b.options, b.request.Until = wait, time.Now().Add(time.Hour)
			plan, err := b.plan()
			require.NoError(b, err)
			require.Zero(b, plan.Window.Fitting, name)
			b.requireStop(fault.Waiting, b.upgrade(), "replacing the whole control plane")
			require.Zero(b, b.count("terminate"), name)
		})
	}
}

func TestPauseTriesAgainToRestoreScaleUp(t *testing.T) {
	simulate(t, state.Terraform, production, func(b *bench) {
		b.options = func(o *state.Options) { o.PauseAutoscalers = state.PauseEarly }
		b.onEffect(func(e sim.Effect) sim.Fault {
			if e == nth("terminate", 1) {
				b.askForPause()
			}
			if e == nth("restore autoscaler", 1) {
				return sim.Unavailable
			}
			return ""
		})
		b.requireStop(fault.Waiting, b.upgrade(), "paused, since ana asked")
		b.requireSafeToLeave(state.PausedOnRequest)
	})
}

func TestPauseIsObeyedAlthoughTheFirstLookFailed(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.world.Do(func() { b.world.PutObject(pauseKey, []byte("cannot be read")) })
		b.onEffect(func(sim.Effect) sim.Fault {
			b.askForPause()
			b.world.Knobs.Fault = nil
			return ""
		})
		b.requireStop(fault.Waiting, b.upgrade(), "paused, since ana asked")
	})
}

func TestPlanSaysHowMuchFits(t *testing.T) {
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, Workers: []int{20}}, func(b *bench) {
		fitting := func(window time.Duration) int {
			b.request.Until = time.Now().Add(window)
			plan, err := b.plan()
			require.NoError(b, err)
			require.Equal(b, 23, plan.Window.Replacements)
			return plan.Window.Fitting
		}
		// By the allowances: 30 s a step, 8 minutes a control-plane node, 4 for the first worker, and 3.5 for each other.
		require.Equal(b, []int{0, 2, 11, 23}, []int{fitting(5 * time.Minute), fitting(20 * time.Minute), fitting(time.Hour), fitting(3 * time.Hour)})

		b.request.Until = time.Now().Add(5 * time.Minute)
		b.requireStop(fault.Waiting, b.upgrade(), "replacing a control-plane node takes about 9m30s")
		require.Equal(b, model.Version{Major: 1, Minor: 30, Patch: 8}, b.world.Summary().Spec)
	})
}
