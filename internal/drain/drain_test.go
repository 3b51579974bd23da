package drain_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// scene is an old node with both replicas of a Deployment, and a new node. The test says all that happens.
type scene struct {
	*testing.T
	*drain.Drain
	index                *workloads.Index
	balanced, lastTarget bool
}

func (s *scene) Node() *model.Node         { return s.index.Nodes["old"] }
func (*scene) IsArriving() bool            { return false }
func (s *scene) IsBalanced() bool          { return s.balanced }
func (s *scene) IsLastTarget() bool        { return s.lastTarget }
func (*scene) HasServiceConnections() bool { return false }
func (*scene) IsHeld() bool                { return false }

func replica(name, node string, ready bool) *model.Pod {
	return &model.Pod{
		Name: name, UID: name, Node: node, Ready: ready, Since: time.Now(),
		Controller: model.KindReplicaSet, Workload: "web", Labels: map[string]string{model.RevisionLabel: "1"},
	}
}

func askingToStay(name string) *model.Pod {
	pod := replica(name, "old", true)
	pod.Workload, pod.NotSafeToEvict = name, true
	return pod
}

func play(t *testing.T, name string, test func(*scene)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			isNew := func(node *model.Node) bool { return node.Name == "new" }
			s := &scene{T: t, index: workloads.New(workloads.Policy{IsNew: isNew, IsLeaving: func(*model.Node) bool { return false }, Hold: workloads.Hold})}
			a, b := replica("a", "old", true), replica("b", "old", true)
			s.index.Apply(snapshot.Delta{
				Nodes:     map[string]*model.Node{"old": {Name: "old", Ready: true}, "new": {Name: "new", Ready: true}},
				Workloads: map[model.Owner]*model.Workload{a.Owner(): {Replicas: 2, MaxUnavailable: 1}},
				Pods:      map[string]*model.Pod{"a": a, "b": b},
			})
			s.Drain = drain.New(drain.Rules{Timeout: 15 * time.Minute, JobTimeout: 10 * time.Minute, ReadyTimeout: 15 * time.Minute}, s.index, s)
			s.wants(drain.Cordon)
			s.Cordoned(true)
			test(s)
		})
	})
}

func (s *scene) wants(action drain.Action) drain.Step {
	s.Helper()
	step := s.Next()
	require.Equal(s, action, step.Action, s.Describe())
	return step
}

func (s *scene) set(uid string, pod *model.Pod) {
	s.index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{uid: pod}})
}

func (s *scene) pass(period time.Duration) {
	time.Sleep(period)
	s.index.Apply(snapshot.Delta{})
}

// evicts requires that one pod is due, and has it go.
func (s *scene) evicts(name string) {
	s.Helper()
	pods := s.wants(drain.Evict).Pods
	require.Len(s, pods, 1)
	require.Equal(s, name, pods[0].Name)
	s.Evicted(pods[0], nil)
	s.set(name, nil)
}

// moves is evicts, with a successor that works.
func (s *scene) moves(name string) {
	s.Helper()
	s.evicts(name)
	s.set(name+"2", replica(name+"2", "new", true))
	s.pass(workloads.Hold)
}

// refusesFor requires that each look finds an eviction due, and refuses it.
func (s *scene) refusesFor(period time.Duration) {
	s.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); s.pass(drain.RetryAfter) {
		for _, p := range s.wants(drain.Evict).Pods {
			s.Evicted(p, model.ErrEvictionRefused)
		}
	}
}

func TestDrain(t *testing.T) {
	play(t, "waits for each successor, and then for a live look", func(s *scene) {
		s.evicts("a")
		s.set("a2", replica("a2", "new", true))
		s.wants(drain.Wait)
		s.pass(workloads.Hold)
		s.evicts("b")
		s.set("b2", replica("b2", "new", false))
		s.pass(time.Hour)
		s.wants(drain.Wait)
		require.Equal(s, drain.Moving, s.Stage())
		s.set("b2", replica("b2", "new", true))
		s.wants(drain.Confirm)
		s.Looked(drain.Look{})
		s.wants(drain.Terminate)
	})

	play(t, "goes back to waiting if a successor fails at the last moment", func(s *scene) {
		s.moves("a")
		s.moves("b")
		s.wants(drain.Confirm)
		s.set("b2", replica("b2", "new", false))
		s.wants(drain.Wait)
		require.Equal(s, drain.Moving, s.Stage())
	})

	play(t, "believes the live look over the snapshot", func(s *scene) {
		s.moves("a")
		s.moves("b")
		s.wants(drain.Confirm)
		s.Looked(drain.Look{Pods: []model.Pod{{Namespace: "ops", Name: "late", UID: "late", Node: "old"}}})
		s.wants(drain.Wait)
		require.Equal(s, "it still runs ops/late", s.Describe())
	})

	play(t, "asks again after a refusal, until its timeout", func(s *scene) {
		for range 3 {
			s.Evicted(s.wants(drain.Evict).Pods[0], model.ErrEvictionRefused)
			s.Evicted(s.wants(drain.Evict).Pods[0], model.ErrEvictionRefused)
			s.wants(drain.Wait)
			s.pass(5*time.Minute + time.Second)
		}
		require.Contains(s, s.wants(drain.SetAside).Obstacle.Reason, "after 15m0s it still runs /a")
	})

	play(t, "sees a budget that can never allow an eviction, although a try is due at every look", func(s *scene) {
		never := &model.PDB{Ref: model.Ref{Name: "web"}, Selector: labels.Everything(), MaxUnavailable: new(intstr.FromInt(0)), Observed: true, Healthy: 2, Desired: 2, Expected: 2}
		s.index.Apply(snapshot.Delta{PDBs: map[model.Ref]*model.PDB{never.Ref: never}})
		s.refusesFor(time.Minute + time.Second)
		require.Contains(s, s.wants(drain.SetAside).Obstacle.Fix, "relax the budget")
		require.False(s, s.index.Pod("a").IsGoing() || s.index.Pod("b").IsGoing(), "what was never asked for is not lost")
	})

	play(t, "leaves a long grace period out of its timeout, although a try is due at every look", func(s *scene) {
		slow := replica("slow", "old", false)
		slow.Workload, slow.GracePeriod, slow.DeleteBy = "queue", time.Hour, time.Now().Add(time.Hour)
		s.set("slow", slow)
		s.refusesFor(14 * time.Minute)
		s.set("slow", nil)
		s.refusesFor(14 * time.Minute)
		s.pass(2 * time.Minute)
		s.wants(drain.SetAside)
	})

	play(t, "leaves the wait for successors out of the time that a late pod has", func(s *scene) {
		s.moves("a")
		s.evicts("b")
		s.set("b2", replica("b2", "new", false))
		s.wants(drain.Wait)
		s.pass(20 * time.Minute)
		s.set("b2", replica("b2", "new", true))
		late := replica("late", "old", true)
		late.Workload = "report"
		s.wants(drain.Confirm)
		s.set("late", late)
		s.Looked(drain.Look{Pods: []model.Pod{*late}})
		s.Evicted(s.wants(drain.Evict).Pods[0], nil)
		s.wants(drain.Wait)
		s.pass(16 * time.Minute)
		s.wants(drain.SetAside)
	})

	play(t, "leaves only the time that a Job really took out of its timeout", func(s *scene) {
		s.set("report", askingToStay("report"))
		s.refusesFor(2 * time.Minute)
		s.set("report", nil)
		s.refusesFor(14 * time.Minute)
		s.pass(2 * time.Minute)
		s.wants(drain.SetAside)
	})

	play(t, "warns of a pod that comes after the time for Jobs is over", func(s *scene) {
		s.refusesFor(11 * time.Minute)
		s.set("report", askingToStay("report"))
		require.Equal(s, []string{"Pod /report has not ended within --job-timeout 10m0s, and is evicted."}, s.wants(drain.Evict).Remarks)
		require.Empty(s, s.Next().Remarks)
	})

	play(t, "names a webhook that is down once, and as the thing to fix", func(s *scene) {
		for range 2 {
			s.Evicted(s.wants(drain.Evict).Pods[0], fmt.Errorf("%w: drain.example.test", model.ErrEvictionUnchecked))
		}
		s.pass(16 * time.Minute)
		obstacle := s.wants(drain.SetAside).Obstacle
		require.Equal(s, 1, strings.Count(obstacle.Reason, "drain.example.test"), obstacle.Reason)
		require.Contains(s, obstacle.Fix, "webhook")
	})

	play(t, "evicts nothing from a node with a bare pod", func(s *scene) {
		s.set("debug", &model.Pod{Name: "debug", UID: "debug", Node: "old", Ready: true})
		require.Contains(s, s.wants(drain.SetAside).Obstacle.Fix, "--skip-check bare-pods")
	})

	play(t, "leaves its load balancers before the first eviction", func(s *scene) {
		s.balanced = true
		s.wants(drain.Deregister)
		s.Deregistered(false)
		s.wants(drain.Deregister)
		s.Deregistered(false)
		s.wants(drain.Wait)
		s.pass(drain.RetryAfter)
		s.wants(drain.Deregister)
		s.Deregistered(true)
		s.evicts("a")
	})

	play(t, "or, as their last target, once another serves", func(s *scene) {
		s.balanced, s.lastTarget = true, true
		s.moves("a")
		s.moves("b")
		s.wants(drain.Wait)
		s.lastTarget = false
		s.wants(drain.Deregister)
	})
}
