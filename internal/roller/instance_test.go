package roller

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// firstServerOf returns an instance of the first of some groups, which have one each and may not surge.
func firstServerOf(views ...model.GroupView) *instance {
	f := &fleet{Engine: &Engine{}, ofServers: true, targets: model.Targets{}}
	for _, view := range views {
		view.Desired = 1
		f.groups = append(f.groups, &group{GroupView: view, fleet: f})
	}
	return &instance{Instance: model.Instance{ID: "i-1"}, group: f.groups[0], fleet: f}
}

func serversIn(role model.Role, targetGroups ...string) model.GroupView {
	return model.GroupView{Group: model.Group{Role: role}, ScalingGroup: model.ScalingGroup{LoadBalancers: model.LoadBalancers{TargetGroups: targetGroups}}}
}

func TestAnAPIServerNodeIsNoPeerOfAControlPlaneNode(t *testing.T) {
	require.True(t, firstServerOf(serversIn(model.ControlPlane), serversIn(model.APIServer)).isOnlyOne())
	require.False(t, firstServerOf(serversIn(model.ControlPlane), serversIn(model.ControlPlane)).isOnlyOne())
}

func TestAServerStaysInALoadBalancerOnlyIfAnotherTargetCanCome(t *testing.T) {
	m := firstServerOf(serversIn(model.ControlPlane, "api", "its own"), serversIn(model.ControlPlane, "api"))
	m.fleet.targets.Set("its own", m.ID, model.TargetHealthy)
	m.fleet.targets.Set("api", m.ID, model.TargetHealthy)
	require.True(t, m.isLastTarget())

	m.fleet.targets.Set("api", "i-2", model.TargetHealthy)
	require.False(t, m.isLastTarget())
}
