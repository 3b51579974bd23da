package upgrade_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// checkPlan judges the plan of the last command's checkout.
func (b *bench) checkPlan() (*upgrade.Verdict, error) {
	checkout, process := b.checkout, b.world.NewProcess()
	plan, _, err := b.world.PipelinePlan(checkout)
	require.NoError(b, err)
	service, request := b.on(process)
	b.checkout = checkout
	return service.CheckPlan(b.Context(), plan, func(o state.Options) (steps.Clients, error) {
		// The command has neither kops nor the Kubernetes API.
		all := process.Clients(o.Mode, checkout)
		return steps.Clients{Store: all.Store, Cloud: all.Cloud, Layout: all.Layout}, nil
	}, request)
}

func TestExternalApplyWaitsForThePipelineInBothPhases(t *testing.T) {
	simulate(t, state.External, production, func(b *bench) {
		for _, step := range []string{"apply-control-plane", "apply-nodes"} {
			b.requireStop(fault.Waiting, b.upgrade(), step)
			time.Sleep(72 * time.Hour)
			status := b.status()
			require.Equal(b, "waiting", status.State)
			require.Nil(b, status.Holder)
			require.EqualValues(b, 2, b.world.Summary().AutoscalerReplicas)

			_, err := b.checkPlan()
			require.NoError(b, err)
			// The apply strands this instance, and its first try fails halfway.
			b.world.Do(func() { b.world.ScaleUp(0) })
			b.pipelineApplies(2)
			b.requireStop(fault.Waiting, b.upgrade(), step)
			b.pipelineApplies(-1)
		}
		require.NoError(b, b.upgrade())
		require.Len(b, b.requireUpgraded("1.31.9").Groups["nodes-a"].Nodes, 4)
		require.Zero(b, b.count("stop autoscaler"))
	})
}

func TestExternalApplyThatMissesTheAddonsIsNotDone(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		b.requireStop(fault.Waiting, b.upgrade(), "apply-control-plane")
		b.pipelineApplies(3)
		b.requireStop(fault.Waiting, b.upgrade(), "addons-kops-controller")
	})
}

func TestExternalApplyCanBeWaitedFor(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		b.request.ExternalWait = time.Hour
		service, request := b.on(b.world.NewProcess())
		done := make(chan error)
		go func() {
			_, err := service.Upgrade(b.Context(), request)
			done <- err
		}()
		for range 2 {
			time.Sleep(30 * time.Minute)
			b.pipelineApplies(-1)
		}
		require.NoError(b, <-done)
	})
}

func TestCheckPlanCatchesALostHoldBackAndAStaleCheckout(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		b.requireStop(fault.Waiting, b.upgrade(), "apply-control-plane")
		require.NoError(b, b.world.NewProcess().Clients(b.mode, b.checkout).Kops.Render(b.Context(), b.checkout))
		b.options = func(o *state.Options) { o.AllowChanges = []string{"aws_s3_object.nodeupconfig-nodes-a"} }
		b.requireNoWrites(func() {
			verdict, err := b.checkPlan()
			b.requireStop(fault.Blocked, err, "what workers boot from")
			require.Len(b, verdict.Refused, 2)

			require.NoError(b, b.world.Checkout(b.checkout))
			_, err = b.checkPlan()
			b.requireStop(fault.Blocked, err, "not the configuration for Kubernetes 1.31.9")
		})
	})
}

func TestExternalAbortHandsTheOldFilesBack(t *testing.T) {
	simulate(t, state.External, small, func(b *bench) {
		before := b.world.Summary()
		b.requireStop(fault.Waiting, b.upgrade(), "apply-control-plane")
		b.pipelineApplies(-1)

		_, err := b.abort()
		b.requireStop(fault.Waiting, err, "for 1.30.8 is rendered")
		_, err = b.checkPlan()
		require.NoError(b, err)
		b.pipelineApplies(-1)
		b.requireStop(fault.Usage, b.upgrade(), "is being aborted")

		_, err = b.abort()
		require.NoError(b, err)
		time.Sleep(time.Minute)
		require.Equal(b, before, b.world.Summary())
	})
}
