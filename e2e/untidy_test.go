//go:build e2e

package e2e

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

//go:embed testdata/untidy.yaml
var untidyWorkloads string

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// watchReadiness follows all pods. The function that it returns gives, for each app that has lost a ready pod, the
// fewest that it was left with.
func watchReadiness(t *testing.T, l *lab.Lab) (leastReady func() map[string]int) {
	t.Helper()
	var mu sync.Mutex
	ready, least := map[string]map[types.UID]bool{}, map[string]int{}
	note := func(pod *corev1.Pod, isReady bool) {
		mu.Lock()
		defer mu.Unlock()
		app := pod.Labels["app"]
		if ready[app] == nil {
			ready[app] = map[types.UID]bool{}
		}
		if isReady {
			ready[app][pod.UID] = true
		} else if ready[app][pod.UID] {
			delete(ready[app], pod.UID)
			if before, known := least[app]; !known || len(ready[app]) < before {
				least[app] = len(ready[app])
			}
		}
	}
	informer := informers.NewSharedInformerFactory(l.Kubernetes, 0).Core().V1().Pods().Informer()
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(pod any) { note(pod.(*corev1.Pod), isReady(pod.(*corev1.Pod))) },
		UpdateFunc: func(was, is any) {
			before, now := was.(*corev1.Pod), is.(*corev1.Pod)
			note(now, isReady(now))
			if before.UID != now.UID {
				note(before, false)
			}
		},
		DeleteFunc: func(pod any) {
			if missed, ok := pod.(cache.DeletedFinalStateUnknown); ok {
				pod = missed.Obj
			}
			note(pod.(*corev1.Pod), false)
		},
	})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
	require.True(t, cache.WaitForCacheSync(t.Context().Done(), handler.HasSynced))
	return func() map[string]int {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(least)
	}
}

// makeUntidy returns once each workload is as well as it will ever be.
func makeUntidy(t *testing.T, l *lab.Lab) {
	t.Helper()
	l.BreakImage(lab.BrokenImage{Image: "crasher", ExitCode: 1, Log: "panic: no database", Everywhere: true})
	apply(t, l, untidyWorkloads)
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
	for _, wait := range [][]string{
		{"deployment/stuck", "--for=jsonpath={.status.readyReplicas}=2"},
		{"statefulset/db", "--for=jsonpath={.status.readyReplicas}=2"},
		{"deployment/capped", "--for=jsonpath={.status.readyReplicas}=3", "--namespace=capped"},
		{"job/backup", "--for=jsonpath={.status.ready}=1"},
	} {
		kubectl(t, l, append([]string{"wait", "--timeout=5m"}, wait...)...)
	}
	kubectl(t, l, "patch", "deployment/stuck", "--patch", `{"spec":{"template":{"spec":{"nodeSelector":{"no":"such-node"}}}}}`)

	require.NoError(t, l.SetCapacity(t.Context(), "scarce", false))
	require.NoError(t, l.ScaleUp(t.Context(), "scarce"))
}

func TestStrictUntidyCluster(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startStrict(t, lab.Options{
		PodDelay: 3 * time.Second, Workers: []lab.WorkerGroup{{Name: "batch", Size: 4}, {Name: "scarce", Size: 0}, {Name: "web", Size: 4}},
	})
	makeUntidy(t, l)
	jobPods, err := l.Kubernetes.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: "app=backup"})
	require.NoError(t, err)
	predicted := newOperator(t, l).run(0, rehearseWithLabPrograms(t, oneHop, "--output=json")...).rehearsal()
	require.Contains(t, predicted.NotRehearsed, "Groups were rehearsed with the nodes that they have: scarce has 0 of 1 nodes.")
	require.Contains(t, strings.Join(predicted.NotRehearsed, " "), "Job default/backup")
	job, old, leastReady := jobPods.Items[0], liveInstances(l, lab.Worker), watchReadiness(t, l)

	upgrade := newOperator(t, l).start("--to", "1.33.9", "--yes")
	// The run advises this, which spares the test a back-off of up to 17 minutes for each pod of capped.
	go func() {
		for !upgrade.hasExited() {
			time.Sleep(10 * time.Second)
			_ = l.Command(t.Context(), append(l.Env(), "KUBECONFIG="+l.Kubeconfig), "kubectl", "annotate", "replicasets", "--all", "--overwrite",
				"--namespace=capped", "tried="+time.Now().Format(time.TimeOnly)).Run()
		}
	}()
	upgrade.says("for pod default/" + job.Name + " to end")
	awaitCondition(t, "every other old worker to go", func() bool {
		left := slices.DeleteFunc(liveInstances(l, lab.Worker), func(i lab.Instance) bool { return !slices.Contains(old, i) })
		return upgrade.hasExited() || len(left) == 1 && left[0].ID == job.Spec.NodeName
	})
	kubectl(t, l, "patch", "pod/"+job.Name, "--subresource=status", "--patch", `{"status":{"phase":"Succeeded"}}`)
	upgrade.exits(0)

	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")
	require.Contains(t, upgrade.stdout.String(), "scarce has 0 of 1 instances")
	require.Equal(t, "1/", kubectl(t, l, "get", "job/backup", "--output=jsonpath={.status.succeeded}/{.status.failed}"))
	least := leastReady()
	for app, floor := range map[string]int{"shop": 3, "stuck": 1, "db": 1, "capped": 2} {
		require.Contains(t, least, app, "its pods have moved")
		require.GreaterOrEqual(t, least[app], floor, app)
	}
	requirePredicted(t, predicted, least, "shop", "stuck", "db", "capped")
}
