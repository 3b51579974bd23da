package upgrade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestEstimateRespectsWhatCapsAGroup(t *testing.T) {
	surge := func(n int) model.RollingUpdate { return model.RollingUpdate{MaxSurge: new(intstr.FromInt(n))} }
	for name, c := range map[string]struct {
		settings model.RollingUpdate
		hasHooks bool
		hops     int
		// These are minutes for forty workers: 3.5 a round, and with kops 0.5 a node as well.
		byKops, auto, quarter int
	}{
		"no cap":           {hops: 1, byKops: 160, auto: 140, quarter: 14},
		"two hops":         {hops: 2, byKops: 320, auto: 280, quarter: 28},
		"maxSurge 1":       {settings: surge(1), hops: 1, byKops: 160, auto: 140, quarter: 140},
		"maxSurge 10":      {settings: surge(10), hops: 1, byKops: 34, auto: 14, quarter: 14},
		"maxSurge 20":      {settings: surge(20), hops: 1, byKops: 27, auto: 14, quarter: 14},
		"termination hook": {hasHooks: true, hops: 1, byKops: 160, auto: 140, quarter: 140},
		"no surge":         {settings: surge(0), hops: 1, byKops: 160, auto: 140, quarter: 140},
	} {
		group := model.GroupView{Group: model.Group{Role: model.Worker, RollingUpdate: c.settings}, ScalingGroup: model.ScalingGroup{Desired: 40}}
		groups := []GroupPlan{{Role: model.Worker, Replacements: 40 * c.hops, view: group, hasHooks: c.hasHooks}}
		for parallel, minutes := range map[string]int{"": c.byKops, "auto": c.auto, "25%": c.quarter} {
			pace := plannedPaces(groups, parallel)[1]
			require.Equal(t, time.Duration(minutes)*time.Minute, time.Duration(pace.Planned)*pace.Allowance.Duration, "%s, with %q", name, parallel)
		}
	}
}
