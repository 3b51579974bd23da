package roller_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

func limitsOf(ofCluster, ofGroup string, attached live.Attachments) (roller.Limits, error) {
	var cluster, group model.RollingUpdate
	if err := errors.Join(yaml.UnmarshalStrict([]byte(ofCluster), &cluster), yaml.UnmarshalStrict([]byte(ofGroup), &group)); err != nil {
		return roller.Limits{}, err
	}
	return roller.LimitsFor(10, group.Or(cluster), attached)
}

func TestLimits(t *testing.T) {
	for _, c := range []struct {
		cluster, group string
		want           roller.Limits
	}{
		{"", "", roller.Limits{Surge: 10}},
		{"maxSurge: 25%", "", roller.Limits{Surge: 3}},
		{"maxSurge: 25%", "maxSurge: 1", roller.Limits{Surge: 1}},
		{"", "maxUnavailable: 0", roller.Limits{Surge: 1}},
		{"", "maxUnavailable: 1%", roller.Limits{Surge: 2}},
		{"", "maxSurge: 0", roller.Limits{Unavailable: 1, InPlace: true}},
		{"maxUnavailable: 39%", "maxSurge: 0%", roller.Limits{Unavailable: 3, InPlace: true}},
		{"drainAndTerminate: false", "drainAndTerminate: true", roller.Limits{Surge: 10}},
	} {
		limits, err := limitsOf(c.cluster, c.group, live.Attachments{})
		require.NoError(t, err)
		require.Equal(t, c.want, limits, "%+v", c)
	}
}

func TestWhatIsLeftToKops(t *testing.T) {
	limits, err := limitsOf("drainAndTerminate: false", "", live.Attachments{})
	require.NoError(t, err)
	require.Contains(t, limits.LeftToKops, "drainAndTerminate")
	limits, err = limitsOf("", "maxSurge: 0", live.Attachments{ClassicBalancers: true})
	require.NoError(t, err)
	require.Contains(t, limits.LeftToKops, "classic load balancer")
}

func TestUnreadableLimitsAreRefused(t *testing.T) {
	for _, setting := range []string{"maxSurge: many", "maxSurge: -1", "maxUnavailable: 5%%"} {
		_, err := limitsOf("", setting, live.Attachments{})
		require.ErrorContains(t, err, "rollingUpdate", setting)
	}
}
