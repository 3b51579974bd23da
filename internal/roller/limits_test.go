package roller

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestLimits(t *testing.T) {
	number := func(text string) *intstr.IntOrString { return new(intstr.Parse(text)) }
	behindBalancer := model.LoadBalancers{TargetGroups: []string{"arn"}}
	for name, c := range map[string]struct {
		group     model.Group
		balancers model.LoadBalancers
		hasHooks  bool
		// auto is for --parallel auto, and given for a number or a share.
		auto, given Limits
	}{
		"no settings":      {auto: Limits{Surge: 1}, given: Limits{Surge: 10}},
		"maxSurge":         {group: rolling(number("25%"), nil), auto: Limits{Surge: 3}, given: Limits{Surge: 3}},
		"maxUnavailable":   {group: rolling(nil, number("2")), auto: Limits{Surge: 1, Unavailable: 2, InPlace: true}, given: Limits{Surge: 3}},
		"both":             {group: rolling(number("2"), number("5%")), auto: Limits{Surge: 2, Unavailable: 1, InPlace: true}, given: Limits{Surge: 2}},
		"no surge":         {group: rolling(number("0"), nil), auto: Limits{Unavailable: 1, InPlace: true}, given: Limits{Unavailable: 1, InPlace: true}},
		"0% and a share":   {group: rolling(number("0%"), number("35%")), auto: Limits{Unavailable: 3, InPlace: true}, given: Limits{Unavailable: 3, InPlace: true}},
		"a hook":           {hasHooks: true, auto: Limits{Surge: 1, InPlace: true}, given: Limits{Surge: 1, InPlace: true}},
		"a hook and surge": {group: rolling(number("3"), nil), hasHooks: true, auto: Limits{Surge: 3, InPlace: true}, given: Limits{Surge: 3, InPlace: true}},
		"a load balancer":  {balancers: behindBalancer, auto: Limits{Surge: 1}, given: Limits{Surge: 2}},
		"bastions":         {group: model.Group{Role: model.Bastion}, auto: Limits{Surge: 1}, given: Limits{Surge: 1}},
		"Karpenter":        {group: model.Group{Karpenter: true}, auto: Limits{Unavailable: 1, InPlace: true}, given: Limits{Unavailable: 1, InPlace: true}},
		"the control plane": {
			group: model.Group{Role: model.ControlPlane, RollingUpdate: rolling(number("5"), number("5")).RollingUpdate},
			auto:  Limits{Unavailable: 1, InPlace: true}, given: Limits{Unavailable: 1, InPlace: true},
		},
	} {
		c.group.Role = cmp.Or(c.group.Role, model.Worker)
		group := model.GroupView{Group: c.group, ScalingGroup: model.ScalingGroup{Desired: 10, LoadBalancers: c.balancers}}
		for text, want := range map[string]Limits{"auto": c.auto, "50%": c.given} {
			parallel, err := model.ParseParallel(text)
			require.NoError(t, err)
			limits, err := LimitsFor(group, c.hasHooks, parallel)
			require.NoError(t, err)
			require.Equal(t, want, limits, "%s, with %s", name, text)
		}
	}
	for _, bad := range []string{"-1", "lots"} {
		_, err := LimitsFor(model.GroupView{Group: rolling(number(bad), nil)}, false, model.Parallel{})
		require.ErrorContains(t, err, "rollingUpdate.maxSurge")
	}
}

func rolling(surge, unavailable *intstr.IntOrString) model.Group {
	return model.Group{RollingUpdate: model.RollingUpdate{MaxSurge: surge, MaxUnavailable: unavailable}}
}

func TestOneBadLookEndsAStreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var health streak
		var lengths []time.Duration
		for _, healthy := range []bool{true, true, false, true, true} {
			lengths = append(lengths, health.lasts(healthy))
			time.Sleep(time.Second)
		}
		require.Equal(t, []time.Duration{0, time.Second, 0, 0, time.Second}, lengths)
	})
}
