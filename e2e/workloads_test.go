//go:build e2e

package e2e

import (
	_ "embed"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var (
	//go:embed testdata/applications.yaml
	applications string
	//go:embed testdata/irreplaceable.yaml
	irreplaceable string
)

func readyReplicas(t *testing.T, l *lab.Lab) map[string]int {
	t.Helper()
	pods, err := l.Kubernetes.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	ready := map[string]int{}
	for _, pod := range pods.Items {
		if isReady(&pod) {
			ready[pod.Labels["app"]]++
		}
	}
	return ready
}

func TestApplicationsThatCrashOnNewNodesGetTheirNodesBack(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "batch", Size: 2}, {Name: "web", Size: 2}}})
	apply(t, l, applications)
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 2}))
	kubectl(t, l, "rollout", "status", "statefulset/db")
	replicas := map[string]int{"blog": 1, "wiki": 1, "api": 2, "db": 3, "shop": 4}
	require.Equal(t, replicas, readyReplicas(t, l))
	sre, old, leastReady := newOperator(t, l), liveInstances(l, lab.Worker), watchReadiness(t, l)
	mend := l.BreakImage(lab.BrokenImage{Image: "app:1"})

	upgrade := sre.start("--to", "1.33.9", "--yes").says("Draining ")
	upgrade.says("has not recovered from a drain").exits(1)

	t.Log(upgrade.stdout.String(), upgrade.stderr.String())
	require.Equal(t, replicas, readyReplicas(t, l))
	require.Subset(t, liveInstances(l, lab.Worker), old)
	require.NotContains(t, kubectl(t, l, "get", "nodes"), "SchedulingDisabled")
	moved := 0
	for app, least := range leastReady() {
		if wanted, isOurs := replicas[app]; isOurs {
			moved++
			require.Equal(t, wanted-1, least, app)
			require.Regexp(t, fmt.Sprintf(`default/%s \(its pod \S+ fails on .*?ready again\)`, app), upgrade.stderr.String())
		}
	}
	require.NotZero(t, moved)

	mend()
	sre.run(0, "resume", "--yes")
	requireUpgraded(t, l, "1.33.9")
	require.Equal(t, replicas, readyReplicas(t, l))
}

func TestWhatCannotBeMadeAgainNeedsConsent(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 2}}})
	apply(t, l, irreplaceable)
	kubectl(t, l, "wait", "--for=jsonpath={.status.ready}=1", "job/migrate")
	kubectl(t, l, "rollout", "status", "statefulset/cache")
	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage)
	sre := newOperator(t, l)

	requireNoWrites(t, l, func() {
		require.ElementsMatch(t, []string{"bare-pods", "local-data"}, sre.run(3, "roll", "--yes", "--output=json").json().withResult("fail"))
	})

	began := time.Now()
	sre.run(5, "roll", "--yes", "--skip-check=bare-pods", "--skip-check=local-data").says("Job default/migrate could fail for good")
	t.Log("paused after", time.Since(began))
	require.Equal(t, "1/", kubectl(t, l, "get", "job/migrate", "--output=jsonpath={.status.ready}/{.status.failed}"))

	sre.run(0, "resume", "--yes", "--job-timeout=1s")
	requireUpgraded(t, l, "1.32.8")
}
