package quorum

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// lagging is a cluster that goes on looking healthy whatever is terminated, as a real one does for some seconds.
type lagging struct {
	model.Cluster
	forward error
}

func newLagging(groups []string, etcd ...string) lagging {
	var cluster lagging
	for _, name := range groups {
		cluster.Groups = append(cluster.Groups, model.Group{Name: name, Role: model.ControlPlane, Etcd: etcd})
	}
	return cluster
}

func (c lagging) observe(_ context.Context, groups []model.Group) (model.View, error) {
	var views []model.GroupView
	var nodes []model.Node
	for _, group := range groups {
		views = append(views, model.GroupView{Group: group, ScalingGroup: model.ScalingGroup{Instances: []model.Instance{{ID: group.Name}}}})
		nodes = append(nodes, model.Node{Name: group.Name, InstanceID: group.Name, Ready: true})
	}
	return model.NewView(views, nodes), nil
}

func (c lagging) StaticPods(_ context.Context, components []string) (pods []model.Pod, _ error) {
	for _, group := range c.Groups {
		for _, component := range components {
			pods = append(pods, model.Pod{Labels: map[string]string{"k8s-app": component}, Node: group.Name, Ready: true})
		}
	}
	return pods, nil
}

func (c lagging) CheckEtcdOn(context.Context, string, []string) error { return c.forward }
func (lagging) CheckEtcd(context.Context) error                       { return nil }
func (lagging) EtcdHealthAt(context.Context, string) (model.EtcdHealth, error) {
	return model.EtcdHealthy, nil
}

func TestOnlyOneOfSeveralRequestsPasses(t *testing.T) {
	cluster := newLagging([]string{"a", "b", "c"}, "main")
	gate := NewGate(cluster.Cluster, cluster, cluster.observe)
	var terminated atomic.Int32
	var requests sync.WaitGroup
	for _, group := range cluster.Groups {
		requests.Go(func() {
			_, _ = gate.Guard(t.Context(), group, group.Name, func() error {
				terminated.Add(1)
				return errors.New("the reply was lost")
			})
		})
	}
	requests.Wait()
	require.EqualValues(t, 1, terminated.Load())
}

func TestTheOnlyMemberNeedsNoAPI(t *testing.T) {
	cluster := newLagging([]string{"a"}, "main")
	down := func(context.Context, []model.Group) (model.View, error) {
		return model.View{}, errors.New("the API is down")
	}
	blocked, err := NewGate(cluster.Cluster, cluster, down).Check(t.Context(), cluster.Groups[0])
	require.NoError(t, err)
	require.Empty(t, blocked)
}

func TestAClusterThatWasNotAskedIsKnownOnlyByItsPods(t *testing.T) {
	for _, c := range []struct {
		etcd    string
		forward error
		podOnly bool
	}{{"leases", nil, false}, {"leases", model.ErrNoPortForward, true}, {"cilium", nil, true}, {"events", model.ErrNoPortForward, false}} {
		cluster := newLagging([]string{"a", "b", "c"}, "main", c.etcd)
		cluster.forward = c.forward
		view, _ := cluster.observe(t.Context(), cluster.Groups)
		report, err := Inspect(t.Context(), cluster, view, "")
		require.NoError(t, err)
		require.Equal(t, Report{PodOnly: c.podOnly}, report, "%+v", c)
	}
}
