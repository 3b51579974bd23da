package upgrade_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func TestFailedAbortRestoresScaleUpAndCanBeGivenUp(t *testing.T) {
	simulate(t, state.Direct, recent, func(b *bench) {
		b.keepsNodeGroups()
		b.options = func(o *state.Options) { o.PauseAutoscalers = state.PauseEarly }
		b.stopAfter("update-control-plane")
		b.world.Do(func() {
			b.world.Knobs.ExtraChanges = model.Changes{{Address: "VPC/x", Action: "delete", Kind: model.Destructive}}
		})
		status, err := b.abort()
		b.requireStop(fault.Blocked, err, "VPC/x")
		require.NotZero(b, b.count("stop autoscaler"))
		require.False(b, status.ScalingPaused)

		b.world.Do(func() { b.world.Knobs.ExtraChanges = nil })
		b.requireStop(fault.Usage, b.upgrade(), "is being aborted")
		b.request.AcceptChanges = true
		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.33.9")
	})
}

func TestAbortRepairsAHalfAppliedUpdate(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.at("write ManagedFile/nodeupconfig-control-plane-a", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		require.False(b, b.world.Summary().Groups["control-plane-a"].Bootable)
		b.world.Do(func() { b.world.LoseInstance("control-plane-a") })

		_, err := b.abort()
		require.NoError(b, err)
		time.Sleep(5 * time.Minute)
		require.Equal(b, []string{"1.30.8"}, b.world.Summary().Groups["control-plane-a"].Nodes)
	})
}

func TestAbortDoesNotGoBackToWhatKopsRefuses(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.KopsRelease = "1.36.2" })
		b.stopAfter("update-control-plane")
		status, err := b.abort()
		require.NoError(b, err)
		require.Contains(b, status.Notices[0], "kops 1.36.2 does not accept Kubernetes 1.30.8")
		require.NoError(b, b.upgrade())
	})
}

func TestAbortBeforeTheControlPlaneMovesPutsEverythingBack(t *testing.T) {
	for _, step := range []string{"snapshot", "set-version", "update-control-plane", "apply-control-plane"} {
		inBothModes(t, production, func(b *bench) {
			if step == "apply-control-plane" && b.mode == state.Direct {
				return
			}
			before := b.world.Summary()
			b.options = func(o *state.Options) { o.PauseAutoscalers = state.PauseEarly }
			b.stopAfter(step)
			time.Sleep(time.Minute)

			status, err := b.abort()
			require.NoError(b, err)
			require.Equal(b, "aborted", status.State)
			if step == "apply-control-plane" {
				require.Contains(b, fmt.Sprint(status.Notices), "already moved, and kops now applies their manifests for 1.30.8 again: cluster-autoscaler, kops-controller")
			}
			time.Sleep(time.Minute)
			require.Equal(b, before, b.world.Summary())

			require.NoError(b, b.upgrade(), "a new run can follow")
		})
	}
}

func TestAbortCanBeKilledAnywhere(t *testing.T) {
	for mode, step := range map[state.Mode]string{state.Direct: "update-control-plane", state.Terraform: "apply-control-plane"} {
		var effects []sim.Effect
		simulate(t, mode, small, func(b *bench) {
			b.stopAfter(step)
			begun := len(b.world.Effects())
			_, err := b.abort()
			require.NoError(b, err)
			effects = b.world.Effects()[begun:]
		})
		for _, effect := range effects {
			simulate(t, mode, small, func(b *bench) {
				before := b.world.Summary()
				b.stopAfter(step)
				b.at(effect.Name, effect.N, sim.CrashAfter)
				_, _ = b.abort() // It fails, unless the effect is its last.
				_, err := b.abort()
				require.NoError(b, err, effect)
				time.Sleep(time.Minute)
				require.Equal(b, before, b.world.Summary(), effect)
			})
		}
	}
}

func TestAbortAfterTheControlPlaneMovesRestoresOnlyWhatItCan(t *testing.T) {
	inBothModes(t, production, func(b *bench) {
		b.at("cordon", 4, sim.CrashAfter)
		require.Error(b, b.upgrade())
		require.Contains(b, b.world.Summary().Groups["nodes-a"].Nodes, "1.30.8 detached cordoned tainted held kept")

		status, err := b.abort()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(status.Notices), "so the spec stays at that version")
		require.Contains(b, fmt.Sprint(status.Notices), "To finish, 3 nodes must be replaced")
		summary := b.world.Summary()
		require.Equal(b, []string{"1.30.8", "1.30.8 detached", "1.31.9"}, summary.Groups["nodes-a"].Nodes)
		require.Equal(b, "1.31.9", summary.Spec.String())

		require.NoError(b, b.upgrade())
		b.requireUpgraded("1.31.9")
	})
}

func TestAbortDoesNotGoBackUnderABootingControlPlane(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.stopAfter("update-control-plane")
		b.world.Do(func() { b.world.LoseInstance("control-plane-a") })
		status, err := b.abort()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(status.Notices), "rollback --control-plane")
		require.Contains(b, fmt.Sprint(status.Notices), "has no node groups")
	})
}

func TestAbortBetweenHopsSaysWhatIsLeft(t *testing.T) {
	simulate(t, state.Direct, behind, func(b *bench) {
		twoHops(b)
		b.stopAfter("snapshot@1.31.9")
		status, err := b.abort()
		require.NoError(b, err)
		require.Regexp(b, "has reached 1.30.13.*has no node groups", fmt.Sprint(status.Notices))
	})
}

func TestExternalAbortBeforeTheApplyRendersTheOldFiles(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		before := b.world.Summary()
		b.requireStop(fault.Waiting, b.upgrade(), "apply-control-plane")
		rendered := b.checkout
		service, request := b.on(b.world.NewProcess())
		process := b.world.NewProcess()
		service.Connect = func(_ context.Context, o state.Options) (steps.Clients, error) {
			return process.Clients(o.Mode, rendered), nil
		}
		_, err := service.Abort(b.Context(), request)
		require.NoError(b, err)

		b.checkout = rendered
		b.pipelineApplies(-1)
		require.Equal(b, before, b.world.Summary(), "what is in the checkout is safe to merge")
	})
}
