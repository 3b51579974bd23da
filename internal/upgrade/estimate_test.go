package upgrade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

func TestEstimateHeedsWhatCapsAGroup(t *testing.T) {
	surge := func(n int) model.RollingUpdate { return model.RollingUpdate{MaxSurge: new(intstr.FromInt(n))} }
	for name, c := range map[string]struct {
		settings model.RollingUpdate
		attached live.Attachments
		hops     int
		// These are minutes for forty workers: 3.5 a round, and with kops 0.5 a node as well.
		serial, parallel int
	}{
		"no cap":           {hops: 1, serial: 160, parallel: 14},
		"two hops":         {hops: 2, serial: 320, parallel: 28},
		"maxSurge 1":       {settings: surge(1), hops: 1, serial: 160, parallel: 140},
		"maxSurge 10":      {settings: surge(10), hops: 1, serial: 34, parallel: 14},
		"termination hook": {attached: live.Attachments{TerminationHooks: []string{"flush"}}, hops: 1, serial: 160, parallel: 140},
		"left to kops":     {settings: surge(0), attached: live.Attachments{ClassicBalancers: true}, hops: 1, serial: 160, parallel: 160},
	} {
		group := model.GroupView{Group: model.Group{Role: model.Worker, RollingUpdate: c.settings}, ScalingGroup: model.ScalingGroup{Desired: 40}}
		groups := []GroupPlan{{Role: model.Worker, Replacements: 40 * c.hops, caps: capsOf(group, c.attached)}}
		for parallel, minutes := range map[string]int{"": c.serial, "25%": c.parallel} {
			pace := plannedPaces(groups, parallel)[1]
			require.Equal(t, time.Duration(minutes)*time.Minute, time.Duration(pace.Planned)*pace.Allowance.Duration, "%s, with %q", name, parallel)
		}
	}
}
