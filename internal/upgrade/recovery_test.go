package upgrade_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// The world reports a breach if a process changes the cluster after another has.
func TestRacingRunsNeverBothAct(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Millisecond, 3 * time.Second, 40 * time.Second} {
		simulate(t, state.Direct, production, func(b *bench) {
			// Both have read the journal, and found the cluster free, before either takes it.
			var racers, approved sync.WaitGroup
			approved.Add(2)
			errs := make([]error, 2)
			for i := range errs {
				service, request := b.on(b.world.NewProcess())
				request.Approve = func(upgrade.Plan) error {
					approved.Done()
					approved.Wait()
					time.Sleep(time.Duration(i) * delay)
					return nil
				}
				racers.Go(func() { _, errs[i] = service.Upgrade(b.Context(), request) })
			}
			racers.Wait()
			if errs[0] != nil {
				errs[0], errs[1] = errs[1], errs[0]
			}
			require.NoError(b, errs[0])
			b.requireStop(fault.Locked, errs[1], "another run")
			b.requireUpgraded("1.31.9")
		})
	}
}

func TestSecondRunNamesTheHolder(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		first, done := b.world.NewProcess(), make(chan error)
		go func() { done <- b.upgradeOn(b.Context(), first) }()
		time.Sleep(30 * time.Second)

		require.Equal(b, "running", b.status().State)
		b.requireStop(fault.Locked, b.upgrade(), first.Name())
		_, err := b.abort()
		b.requireStop(fault.Locked, err, first.Name())
		require.NoError(b, <-done)
	})
}

func TestTakeoverComesAfterAMinuteOfSilence(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.at("set version", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		killed := time.Now()

		var tookOver time.Time
		b.onEffect(func(sim.Effect) sim.Fault {
			if tookOver.IsZero() {
				tookOver = time.Now()
			}
			return ""
		})
		require.NoError(b, b.upgrade())
		require.InDelta(b, 62, tookOver.Sub(killed).Seconds(), 2)
	})
}

func TestStatusTellsADeadRunFromALiveOne(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.at("stop autoscaler", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		time.Sleep(2 * time.Minute)
		status := b.status()
		require.Equal(b, "failed", status.State)
		require.True(b, status.ScalingPaused)
		require.Contains(b, status.Notices[0], "SCALING IS PAUSED")
	})
}

func TestRunThatCannotRenewHasStoppedBeforeAnotherTakesOver(t *testing.T) {
	// The roll of a large group makes changes for minutes without a journal write of its own.
	inBothModes(t, sim.Options{Workers: []int{10}}, func(b *bench) {
		first, cutOff, done := b.world.NewProcess(), make(chan struct{}), make(chan error, 1)
		b.before("detach", func() {
			first.CutOff()
			close(cutOff)
		})
		go func() { done <- b.upgradeOn(b.Context(), first) }()
		<-cutOff
		time.Sleep(time.Second)

		require.NoError(b, b.upgrade())
		require.ErrorIs(b, <-done, state.ErrLeaseLost)
		b.requireUpgraded("1.31.9")
	})
}

func TestUnlockStopsALiveRunBeforeItFreesTheLease(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{10}, BootTime: time.Minute}, func(b *bench) {
		done := make(chan error, 1)
		go func() { done <- b.upgrade() }()
		time.Sleep(2 * time.Minute)

		service, _ := b.on(b.world.NewProcess())
		status, err := service.Unlock(b.Context(), func(string) error { return nil })
		require.NoError(b, err)
		require.Nil(b, status.Holder)
		require.Len(b, done, 1)
		require.ErrorIs(b, <-done, state.ErrLeaseLost)
		require.NoError(b, b.upgrade())
	})
}

func TestStoreThatIgnoresConditionsIsRefused(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.Unconditional = true })
		b.requireStop(fault.Usage, b.upgrade(), "ignores conditional writes")
		require.Zero(b, b.count(sim.JournalWrite))
	})
}

func TestUnreadableJournalIsNeverOverwritten(t *testing.T) {
	for says, body := range map[string]string{
		"unexpected end":     `{"formatVersion": 1, "run": {`,
		"no formatVersion":   `{}`,
		"it has format 4":    `{"formatVersion": 4}`,
		"unknown field":      `{"formatVersion": 1, "later": true}`,
		"it holds no run":    `{"formatVersion": 1}`,
		"no valid id":        `{"formatVersion": 1, "run": {"id": "../../x"}}`,
		"larger than 16 MiB": strings.Repeat(" ", 17<<20),
	} {
		simulate(t, state.Direct, small, func(b *bench) {
			b.world.Do(func() { b.world.PutObject(sim.JournalKey, []byte(body)) })
			b.requireNoWrites(func() {
				b.requireStop(fault.Usage, b.upgrade(), says)
				_, err := b.abort()
				b.requireStop(fault.Usage, err, says)
			})
		})
	}
}

func TestResumeRefusesAnotherTargetKopsOrEnvironment(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.environment = map[string]string{"KOPS_FEATURE_FLAGS": "-ImageDigest"}
		b.options = func(o *state.Options) { o.DrainTimeout.Duration = time.Minute }
		b.stopAfter("set-version")
		b.options = nil

		b.requireNoWrites(func() {
			b.request.Target = target("1.31.10")
			b.requireStop(fault.Usage, b.upgrade(), "an upgrade to 1.31.9 is unfinished")
			b.request.Target = target("1.31")

			b.world.Do(func() { b.world.Knobs.KopsRelease = "1.32.4" })
			b.requireStop(fault.Usage, b.upgrade(), "started with kops 1.32.0")
			b.world.Do(func() { b.world.Knobs.KopsRelease = "1.32.0" })

			b.environment = nil
			b.requireStop(fault.Usage, b.upgrade(), "KOPS_FEATURE_FLAGS (was -ImageDigest)")

			b.mode = state.Terraform
			b.requireStop(fault.Usage, b.upgrade(), "started without terraform")
			b.mode = state.Direct
		})

		b.request = upgrade.Request{OnlyResume: true, AcceptChanges: true}
		require.NoError(b, b.upgrade())
		reading, err := b.world.NewProcess().Journal().Read(b.Context())
		require.NoError(b, err)
		require.Equal(b, time.Minute, reading.Run.Options.DrainTimeout.Duration, "recorded options are reused")
	})
}

func TestResumeDoesNotJustTrustTheJournal(t *testing.T) {
	inBothModes(t, small, func(b *bench) {
		b.stopAfter("settle-addons")
		b.world.Do(func() { b.world.SetSpecVersion(version("1.30.8")) })
		b.requireStop(fault.Blocked, b.upgrade(), "spec.kubernetesVersion changed from 1.31.9 to 1.30.8")

		b.request.AcceptChanges = true
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestOtherWritersStopTheRunBeforeItsNextChange(t *testing.T) {
	for says, write := range map[string]func(*sim.World){
		"spec.note changed":                   func(w *sim.World) { w.EditSpec("password=hunter2") },
		"the launch template of nodes-a went": func(w *sim.World) { w.TouchTemplate("nodes-a") },
	} {
		inBothModes(t, production, func(b *bench) {
			b.before("cordon", func() { write(b.world) })
			err := b.upgrade()
			b.requireStop(fault.Blocked, err, says)
			require.NotContains(b, err.Error(), "hunter2")
			require.Equal(b, 1, b.count("terminate"))

			b.request.AcceptChanges = true
			require.NoError(b, b.upgrade())
			b.requireUpgraded("1.31.9")
		})
	}
}

func TestInterruptLetsAnUpdateFinish(t *testing.T) {
	for mode, write := range map[state.Mode]string{state.Direct: "write ManagedFile/nodeupconfig-nodes-a", state.Terraform: "write aws_launch_template.nodes-a-sim-k8s-local"} {
		simulate(t, mode, production, func(b *bench) {
			ctx, interrupt := context.WithCancel(b.Context())
			defer interrupt()
			b.before(write, interrupt)
			b.requireStop(fault.Interrupted, b.upgradeOn(ctx, b.world.NewProcess()), "interrupted")

			summary := b.world.Summary()
			require.Equal(b, "1.31.9", summary.Groups["nodes-b"].Config.String())
			require.True(b, summary.Groups["nodes-b"].Bootable)
			require.EqualValues(b, 2, summary.AutoscalerReplicas, "new workers would boot safely, so scale-up is back")
			require.False(b, summary.StateLocked)
			require.Nil(b, b.status().Holder)
			require.NoError(b, b.upgrade())
		})
	}
}

func TestOutagesAreWaitedOutButNotForEver(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.before("stop autoscaler", func() { b.world.Outage(10 * time.Minute) })
		require.NoError(b, b.upgrade())
	})
	simulate(t, state.Direct, production, func(b *bench) {
		b.before("set version", func() { b.world.Outage(1000 * time.Hour) })
		began := time.Now()
		b.requireStop(fault.Failed, b.upgrade(), "does not answer")
		require.Less(b, time.Since(began), time.Hour)
	})
}

func TestPermanentErrorsAreNotRetried(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.at("set version", 1, sim.Denied)
		b.requireStop(fault.Failed, b.upgrade(), "access denied")
		require.Zero(b, b.count("set version"))
	})
}

func TestTerraformLockIsReleasedOnlyIfItIsOurs(t *testing.T) {
	for name, spoil := range map[string]func(*tfrunner.LockError){
		"another user":      func(lock *tfrunner.LockError) { lock.Who = "atlantis@ci" },
		"another operation": func(lock *tfrunner.LockError) { lock.Operation = tfrunner.OperationPlan },
		"taken earlier":     func(lock *tfrunner.LockError) { lock.Created = lock.Created.Add(-time.Minute) },
		"taken later":       func(lock *tfrunner.LockError) { lock.Created = lock.Created.Add(30 * time.Second) },
	} {
		simulate(t, state.Terraform, small, func(b *bench) {
			b.at("lock state", 2, sim.CrashBefore)
			require.Error(b, b.upgrade())
			lock := &tfrunner.LockError{ID: "theirs", Who: tfrunner.LockOwner(), Operation: tfrunner.OperationApply, Created: time.Now()}
			spoil(lock)
			b.world.Do(func() { b.world.LockState(lock) })

			err := b.upgrade()
			b.requireStop(fault.Failed, err, "cannot prove that the lock is its own")
			require.Contains(b, fault.FixOf(err), "terraform force-unlock theirs")
			require.True(b, b.world.Summary().StateLocked, name)
		})
	}
}

func TestRunSurvivesASpecThatLostItsTimestamp(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("set-version")
		service, _ := b.on(b.world.NewProcess())
		for created, want := range map[time.Time]string{{}: "waiting", time.Now(): "none"} {
			service.Cluster.Created = created
			status, err := service.Status(b.Context())
			require.NoError(b, err)
			require.Equal(b, want, status.State)
		}
	})
}

func TestChecksRunAgainUntilSomethingHasChanged(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("snapshot")
		b.world.Do(func() {
			b.world.Knobs.ExtraChanges = model.Changes{{Address: "VPC/x", Action: "delete", Kind: model.Destructive}}
		})
		b.requireStop(fault.Blocked, b.upgrade(), "preflight: blocked")
		require.Zero(b, b.count("set version"))
	})
}

func TestResumeOfAFinishedRunDoesNotClaimAnotherTarget(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		require.NoError(b, b.upgrade())
		b.request = upgrade.Request{OnlyResume: true, Target: target("1.32.1")}
		b.requireStop(fault.Usage, b.upgrade(), "no unfinished run")
	})
}

func TestJournalThatRefusesAWriteIsNeverBadInput(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.at(sim.JournalWrite, 20, sim.Denied)
		b.requireStop(fault.Failed, b.upgrade(), "access denied")
	})
}
