package roller

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

func answering(with *answer) func(context.Context) answer {
	return func(context.Context) answer { return *with }
}

func TestGatesAreAskedInOrderAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alert, health answer
		gs := &gates{list: []*gate{
			{what: "your gates", isUnhurried: true, ask: answering(&alert)},
			{what: "a healthy cluster", timeout: time.Minute, fix: "Mend it.", ask: answering(&health)},
		}}
		askAfter := func(wait time.Duration) error {
			time.Sleep(wait)
			stop, outage := gs.ask(t.Context())
			require.NoError(t, outage)
			return stop
		}
		require.NoError(t, askAfter(0))
		require.Nil(t, gs.closed)

		health.wait = "dns is down"
		require.NoError(t, askAfter(0))
		alert.wait = "an alert"
		require.NoError(t, askAfter(time.Hour))
		require.Equal(t, "your gates", gs.closed.what)

		alert.wait = ""
		require.NoError(t, askAfter(time.Hour), "the user's time counts against no later gate")
		stop := askAfter(time.Minute + time.Second)
		require.ErrorContains(t, stop, "waiting 1m0s for a healthy cluster: dns is down")
		require.Equal(t, "Mend it.", fault.FixOf(stop))

		alert.stop = fault.Transient(errors.New("throttled"))
		stop, outage := gs.ask(t.Context())
		require.NoError(t, stop)
		require.ErrorContains(t, outage, "throttled")
	})
}

func indexOf(pod *model.Pod, nodes ...*model.Node) *workloads.Index {
	index, delta := workloads.New(workloads.Policy{}), snapshot.NewDelta()
	for _, node := range nodes {
		delta.Nodes[node.Name] = node
	}
	if pod != nil {
		delta.Pods[pod.UID] = pod
	}
	index.Apply(delta)
	return index
}

func TestServersGate(t *testing.T) {
	up, down := &model.Node{Name: "a", ServesAPI: true, Ready: true}, &model.Node{Name: "b", ServesAPI: true}
	require.Zero(t, serversGate{index: indexOf(nil, up), wanted: 1}.ask(t.Context()))
	require.Equal(t, "control-plane node b is not Ready", serversGate{index: indexOf(nil, up, down), wanted: 2}.ask(t.Context()).wait)
	require.Equal(t, "the control plane has 1 of 3 nodes", serversGate{index: indexOf(nil, up), wanted: 3}.ask(t.Context()).wait)
}

func TestCriticalPodsGate(t *testing.T) {
	nodes := []*model.Node{{Name: "server", ServesAPI: true, Ready: true}, {Name: "suspect", ServesAPI: true, Ready: true}, {Name: "worker", Ready: true}, {Name: "down"}}
	for name, c := range map[string]struct {
		node   string
		kind   model.Kind
		gate   criticalPodsGate
		closes bool
	}{
		"on a worker":              {"worker", model.KindStatefulSet, criticalPodsGate{}, true},
		"with no node":             {"", model.KindStatefulSet, criticalPodsGate{}, true},
		"on a node that is down":   {"down", model.KindStatefulSet, criticalPodsGate{}, false},
		"a worker's own":           {"worker", model.KindDaemonSet, criticalPodsGate{}, false},
		"the control plane's own":  {"server", model.KindDaemonSet, criticalPodsGate{onlyServers: true}, true},
		"a suspect machine's own":  {"suspect", model.KindDaemonSet, criticalPodsGate{onlyServers: true}, false},
		"on a worker, in a rescue": {"worker", model.KindStatefulSet, criticalPodsGate{onlyServers: true}, false},
		"waived":                   {"worker", model.KindStatefulSet, criticalPodsGate{waived: []string{"StatefulSet kube-system/dns"}}, false},
	} {
		c.gate.suspects = func(node string) bool { return node == "suspect" }
		c.gate.index = indexOf(&model.Pod{Namespace: "kube-system", Name: "dns-0", Workload: "dns", Critical: true, Node: c.node, Controller: c.kind}, nodes...)
		require.Equal(t, c.closes, c.gate.ask(t.Context()).wait != "", name)
	}
}
