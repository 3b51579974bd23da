package upgrade_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestListedHasTheNextVersionAndAnUnfinishedRun(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		list := func(recommended ...model.Version) upgrade.Listed {
			b.world.Do(func() { b.world.Knobs.Recommended = recommended })
			service, _ := b.on(b.world.NewProcess())
			return service.Listed(b.Context(), func(context.Context) (model.Version, error) { return version("1.32.0"), nil })
		}
		require.Equal(b, version("1.30.14"), list(version("1.31.9"), version("1.30.14")).Next)
		require.Equal(b, version("1.31.9"), list(version("1.32.5"), version("1.31.9"), version("1.30.8")).Next)
		require.Zero(b, list(version("1.32.5")).Next, "no minor is skipped")

		b.stopAfter("snapshot")
		shown := output.ListText("s3://sim", upgrade.Listing{Clusters: []upgrade.Listed{list()}})
		require.Regexp(b, `sim.k8s.local +1.30.8 +1.32.0 +- +the upgrade from 1.30.8 to 1.31.9 is waiting`, shown)
		require.Contains(b, shown, "the channel cannot be read")
	})
}
