package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) bringsANewEtcd() {
	b.world.Do(func() { b.world.Knobs.NewEtcdFrom = version("1.31.0") })
}

func TestAbortNeverLowersEtcd(t *testing.T) {
	for mode, step := range map[state.Mode]string{state.Direct: "update-control-plane", state.Terraform: "apply-control-plane"} {
		simulate(t, mode, production, func(b *bench) {
			b.bringsANewEtcd()
			b.stopAfter(step)
			published := b.world.Summary().Groups

			status, err := b.abort()

			require.NoError(b, err)
			require.Equal(b, published, b.world.Summary().Groups)
			require.Contains(b, fmt.Sprint(status.Notices), "etcd main may have moved to 3.6.12 already")
			require.NoError(b, b.upgrade())
			b.requireUpgraded("1.31.9")
		})
	}
}

func TestAbortGoesBackUntilTheNewEtcdIsPublished(t *testing.T) {
	for mode, step := range map[state.Mode]string{state.Direct: "set-version", state.Terraform: "update-control-plane"} {
		simulate(t, mode, production, func(b *bench) {
			b.bringsANewEtcd()
			before := b.world.Summary()
			b.stopAfter(step)

			_, err := b.abort()

			require.NoError(b, err)
			require.Equal(b, before, b.world.Summary())
		})
	}
}

func TestAbortThatCannotGoBackFinishesAHalfAppliedUpdate(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		b.bringsANewEtcd()
		b.at("write ManagedFile/nodeupconfig-control-plane-a", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		require.False(b, b.world.Summary().Groups["control-plane-a"].Bootable)

		status, err := b.abort()

		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(status.Notices), "etcd main may have moved")
		require.True(b, b.world.Summary().Groups["control-plane-a"].Bootable)
		require.Zero(b, b.count("terminate"))
	})
}
