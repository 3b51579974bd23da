package workloads_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

func podOf(name, release, node string) *model.Pod {
	return &model.Pod{
		Name: name, UID: name, Node: node, Since: time.Now(), Images: []string{"shop:" + release},
		Controller: model.KindReplicaSet, Workload: "shop", Labels: map[string]string{model.RevisionLabel: release},
	}
}

// afterLosing has the only ready pod of release 1 go, and then gives the workload these pods for a minute.
func afterLosing(evicted bool, pods ...*model.Pod) []workloads.Failure {
	index := workloads.New(workloads.Policy{IsNew: func(node *model.Node) bool { return node.Name == "new" }, IsLeaving: func(*model.Node) bool { return false }})
	good := podOf("good", "1", "old")
	good.Ready = true
	index.Apply(snapshot.Delta{
		Nodes:     map[string]*model.Node{"old": {Name: "old", Ready: true}, "new": {Name: "new", Ready: true}},
		Workloads: map[model.Owner]*model.Workload{good.Owner(): {Replicas: 1}}, Pods: map[string]*model.Pod{"good": good},
	})
	index.SetGoing(index.Pod("good"), evicted)
	delta := snapshot.Delta{Pods: map[string]*model.Pod{"good": nil}}
	for _, pod := range pods {
		delta.Pods[pod.UID] = pod
	}
	index.Apply(delta)
	time.Sleep(time.Minute)
	index.Apply(snapshot.Delta{})
	return index.Ledger.Failures(time.Hour, false)
}

func TestWhichCrashIsPutDownToTheRoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour)
		crashing := func(release, node string) *model.Pod {
			pod := podOf("crashing", release, node)
			pod.Restarts, pod.Failing.Reason = 5, "CrashLoopBackOff"
			return pod
		}
		require.Len(t, afterLosing(true, crashing("1", "new")), 1, "a successor")
		require.Empty(t, afterLosing(true, podOf("slow", "1", "new"), crashing("2", "new")), "a rollout that was stuck already")
		require.Len(t, afterLosing(false, crashing("1", "new")), 1, "a restart that has met a new node")
		require.Empty(t, afterLosing(false, crashing("1", "old")), "one that fails on an old node")
		require.Empty(t, afterLosing(false, crashing("2", "new")), "a bad release")
	})
}

func TestAWorkloadThatIsDeletedIsOwedNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := workloads.New(workloads.Policy{IsLeaving: func(*model.Node) bool { return true }})
		evicted, other := podOf("evicted", "1", "old"), podOf("other", "1", "old")
		evicted.Ready, other.Ready = true, true
		index.Apply(snapshot.Delta{
			Nodes:     map[string]*model.Node{"old": {Name: "old", Ready: true}},
			Workloads: map[model.Owner]*model.Workload{evicted.Owner(): {Replicas: 2}}, Pods: map[string]*model.Pod{"evicted": evicted, "other": other},
		})
		index.SetGoing(index.Pod("evicted"), true)
		index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"evicted": nil}})
		require.Len(t, index.Ledger.From("old"), 1)

		index.Apply(snapshot.Delta{Workloads: map[model.Owner]*model.Workload{evicted.Owner(): nil}})
		index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"other": nil}})

		require.Empty(t, index.Ledger.Owing())
	})
}

func TestAWorkloadAtItsQuotaGetsItsControllersBackOffToo(t *testing.T) {
	for replicas, patience := range map[int]time.Duration{1: 15 * time.Minute, 5: 15*time.Minute + 1000*time.Second} {
		synctest.Test(t, func(t *testing.T) {
			index := workloads.New(workloads.Policy{IsLeaving: func(*model.Node) bool { return true }})
			only := podOf("only", "1", "old")
			only.Ready = true
			index.Apply(snapshot.Delta{Workloads: map[model.Owner]*model.Workload{only.Owner(): {Replicas: replicas}}, Pods: map[string]*model.Pod{"only": only}})
			index.SetGoing(index.Pod("only"), true)
			index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"only": nil}})

			time.Sleep(patience)
			require.Empty(t, index.Ledger.Failures(15*time.Minute, false))
			time.Sleep(time.Second)
			require.Len(t, index.Ledger.Failures(15*time.Minute, false), 1)
		})
	}
}

func TestASuccessorThatAQuotaHasLetThroughGetsOnlyTheTimeout(t *testing.T) {
	for _, refusedFor := range []time.Duration{0, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			index := workloads.New(workloads.Policy{IsLeaving: func(*model.Node) bool { return true }})
			only := podOf("only", "1", "old")
			only.Ready = true
			index.Apply(snapshot.Delta{Workloads: map[model.Owner]*model.Workload{only.Owner(): {Replicas: 5}}, Pods: map[string]*model.Pod{"only": only}})
			index.SetGoing(index.Pod("only"), true)
			index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"only": nil}})
			time.Sleep(refusedFor)
			index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"hangs": podOf("hangs", "1", "new")}})

			time.Sleep(15 * time.Minute)
			require.Empty(t, index.Ledger.Failures(15*time.Minute, false))
			time.Sleep(time.Second)
			require.Len(t, index.Ledger.Failures(15*time.Minute, false), 1)
		})
	}
}

func TestAReplicaThatSlippedPastAQuotaIsNotOwedForGood(t *testing.T) {
	for extraPods, failures := range []int{1, 0} {
		synctest.Test(t, func(t *testing.T) {
			index := workloads.New(workloads.Policy{IsLeaving: func(*model.Node) bool { return true }})
			first, second, extra := podOf("first", "1", "old"), podOf("second", "1", "old"), podOf("extra", "1", "new")
			first.Ready, second.Ready, extra.Ready = true, true, true
			index.Apply(snapshot.Delta{Workloads: map[model.Owner]*model.Workload{first.Owner(): {Replicas: 5}}, Pods: map[string]*model.Pod{"first": first, "second": second}})
			index.Ledger.Restore(workloads.Earlier{}, func(string) bool { return true })
			if extraPods > 0 {
				index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"extra": extra}})
			}
			index.SetGoing(index.Pod("first"), true)
			index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{"first": nil}})
			require.Empty(t, index.Ledger.Failures(15*time.Minute, false))
			require.Len(t, index.Ledger.Owing(), 1, "its controller gets its time")

			time.Sleep(time.Hour)
			require.Len(t, index.Ledger.Failures(15*time.Minute, false), failures)
			require.Len(t, index.Ledger.Owing(), failures)
		})
	}
}

func TestASuccessorThatNoSchedulerHasSeenSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := workloads.New(workloads.Policy{IsNew: func(*model.Node) bool { return false }, IsLeaving: func(*model.Node) bool { return true }})
		old, successor := podOf("old", "1", "old"), podOf("successor", "1", "")
		old.Ready = true
		index.Apply(snapshot.Delta{
			Nodes:     map[string]*model.Node{"old": {Name: "old", Ready: true}},
			Workloads: map[model.Owner]*model.Workload{old.Owner(): {Replicas: 1}}, Pods: map[string]*model.Pod{old.UID: old},
		})
		index.SetGoing(index.Pod(old.UID), true)
		index.Apply(snapshot.Delta{Pods: map[string]*model.Pod{old.UID: nil, successor.UID: successor}})
		time.Sleep(2 * time.Minute)
		index.Apply(snapshot.Delta{})

		failures := index.Ledger.Failures(time.Minute, false)
		require.Len(t, failures, 1)
		require.Contains(t, failures[0].Cause, "has found no node in 1m0s: no scheduler has looked at it")
	})
}
