package checks_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/diagnose"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/footprint"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

const (
	podsPerNode = 30
	podsPerApp  = 5
)

// largeAPI serves a cluster in JSON, a page at a time, and refuses a list that asks for everything.
// All pods are in one namespace, and each app has a budget, which is the worst case for matching the two.
type largeAPI struct {
	nodes int
	// blockedApp is the one whose budget needs every pod, or -1.
	blockedApp int
	dryRuns    *atomic.Int64
}

var podEnvironment = strings.Repeat(`{"name":"SOME_SETTING_OF_THE_APP","value":"https://some-service.shop.svc.cluster.local:8443/some/path"},`, 40)

func (a largeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	count, item := 0, func(int) string { return "" }
	switch resource := path.Base(r.URL.Path); {
	case r.URL.Query().Has("watch"):
		seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
		case <-time.After(time.Duration(seconds) * time.Second):
		}
		return
	case r.URL.Path == "/api", r.URL.Path == "/apis":
		_, _ = fmt.Fprint(w, `{}`)
		return
	case r.Method == http.MethodPost:
		a.dryRuns.Add(1)
		_, _ = fmt.Fprint(w, `{}`)
		return
	case path.Dir(r.URL.Path) == "/api/v1/nodes", path.Dir(r.URL.Path) == "/api/v1/namespaces/shop/pods":
		_, _ = fmt.Fprintf(w, `{"metadata":{"name":%q}}`, resource)
		return
	case resource == "kubernetes", resource == "kube-dns", resource == "kube-system", resource == "etcd", resource == "metrics":
		_, _ = fmt.Fprintf(w, `{"spec":{"clusterIP":%q}}`, map[string]string{"kubernetes": "100.64.0.1", "kube-dns": "100.64.0.10"}[resource])
		return
	case resource == "nodes":
		count, item = a.nodes, func(i int) string {
			return fmt.Sprintf(`{"metadata":{"name":"i-%d"},"spec":{"providerID":"aws:///a/i-%[1]d"},"status":{"conditions":[{"type":"Ready","status":"True"}],`+
				`"nodeInfo":{"kubeletVersion":"v1.30.8","architecture":"amd64"},"images":[%s{}]}}`,
				i, strings.Repeat(`{"names":["registry.example/team/app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"]},`, 50))
		}
	case r.URL.Path == "/api/v1/pods":
		count, item = a.nodes*podsPerNode, func(i int) string {
			return fmt.Sprintf(`{"metadata":{"name":"app-%d-%d","uid":"00000000-0000-0000-0000-%012[2]d","namespace":"shop","ownerReferences":[{"kind":"ReplicaSet","name":"app-%[1]d-%[1]d","controller":true}],`+
				`"labels":{"app":"app-%[1]d","pod-template-hash":"%[1]d","team":"shop","tier":"web"}},`+
				`"spec":{"nodeName":"i-%[3]d","containers":[{"name":"app","image":"registry.example/team/app:1","env":[%[4]s{}]}]},`+
				`"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`, i/podsPerApp, i, i%a.nodes, podEnvironment)
		}
	case resource == "deployments":
		count, item = a.nodes*podsPerNode/podsPerApp, func(i int) string {
			return fmt.Sprintf(`{"metadata":{"name":"app-%d","namespace":"shop"},"spec":{"template":{"spec":{"containers":[{"image":"app:1","env":[%s{}]}]}}}}`, i, podEnvironment)
		}
	case resource == "poddisruptionbudgets":
		count, item = a.nodes*podsPerNode/podsPerApp, func(i int) string {
			needs := podsPerApp - 1
			if i == a.blockedApp {
				needs++
			}
			return fmt.Sprintf(`{"metadata":{"name":"app-%d","namespace":"shop"},"spec":{"minAvailable":%d,`+
				`"selector":{"matchLabels":{"app":"app-%[1]d","team":"shop"}}},"status":{"expectedPods":5,"disruptionsAllowed":1}}`, i, needs)
		}
	}
	limit, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil || limit > 500 {
		http.Error(w, "this list is not paged", http.StatusBadRequest)
		return
	}
	start, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	end, next := min(start+limit, count), ""
	if end < count {
		next = strconv.Itoa(end)
	}
	// The dynamic client, unlike a typed one, needs to be told the kind.
	kind := map[string]string{"nodepools": "NodePoolList", "provisioners": "ProvisionerList", "ec2nodeclasses": "EC2NodeClassList", "applications": "ApplicationList"}[path.Base(r.URL.Path)]
	_, _ = fmt.Fprintf(w, `{"kind":%q,"metadata":{"resourceVersion":"1","continue":%q},"items":[`, kind, next)
	for i := start; i < end; i++ {
		_, _ = fmt.Fprint(w, strings.Repeat(",", min(i-start, 1)), item(i))
	}
	_, _ = fmt.Fprint(w, "]}")
}

func (a largeAPI) client(t testing.TB, cluster string) *kube.Client {
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	return kube.New(cluster, func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil })
}

// planner makes a plan through the real service, checks and Kubernetes client. kops and AWS answer from memory.
func planner(t testing.TB, api largeAPI) func() (*upgrade.Plan, error) {
	account := newLargeAccount(api.nodes)
	client := api.client(t, account.cluster.Name)
	service := upgrade.Service{
		Cluster: account.cluster, Journal: state.NewStore(noJournal{}, account.cluster.Name), Log: zap.NewNop(),
		Connect: func(context.Context, state.Options) (steps.Clients, error) {
			return steps.Clients{
				Kops: account, Store: account, Cloud: account, Kube: client, Roller: steps.RollerClients{Cloud: unhooked{}},
				Inspector: checks.Inspector{Kops: largeKops{account}, Kube: client.Inspector(), Cloud: account, Mirrors: account, Launch: launchable{}},
			}, nil
		},
	}
	target, err := model.ParseTarget("1.31.9")
	require.NoError(t, err)
	return func() (*upgrade.Plan, error) {
		return service.Plan(t.Context(), upgrade.Request{Target: &target, Override: func(*state.Options) {}})
	}
}

func TestAPlanReadsEveryPageAndReadsAsAChangeRequest(t *testing.T) {
	api := largeAPI{nodes: 100, blockedApp: 599, dryRuns: new(atomic.Int64)}
	plan, err := planner(t, api)()
	require.EqualValues(t, api.nodes*podsPerNode/podsPerApp, api.dryRuns.Load(), "one for each workload")
	require.ErrorContains(t, err, "blocked by disruption-budgets (the PodDisruptionBudget shop/app-599 can never allow an eviction: minAvailable is 5, of 5 pods)")
	for _, finding := range plan.Checks {
		require.NotEqual(t, checks.Unknown, finding.Result, "%s: %s", finding.ID, finding.Message)
	}
	require.Positive(t, plan.EstimatedMinutes)
	text := output.PlanText(*plan, false)
	for _, line := range []string{
		`FAIL +disruption-budgets +the PodDisruptionBudget shop/app-599`,
		`Fix: Run .kubectl --namespace shop patch poddisruptionbudget app-599`,
		`\d+ checks passed`,
		`nodes-0 +node +49 +1.30.8 → 1.31.9 +49: i-1, i-2, i-3, …`,
		`Machine images\n +control-plane +ami-old → ami-new`,
		`update coredns +coredns v1 → v2\n  add extra +extra none → v1\n  drop retired\n\n`,
		`^BLOCKED by 1 check`,
		`Point of no return: For .abort., when the first control-plane node boots 1.31.9`,
	} {
		require.Regexp(t, line, text)
	}
}

func BenchmarkPlan(b *testing.B) {
	atEachSize(b, func(b *testing.B, api largeAPI) {
		plan := planner(b, api)
		measure(b, func() {
			made, err := plan()
			require.NoError(b, err)
			require.NotEmpty(b, output.PlanText(*made, false))
		})
	})
}

// BenchmarkDiagnosis is the other reader of every pod. It takes one look at a healthy cluster.
func BenchmarkDiagnosis(b *testing.B) {
	atEachSize(b, func(b *testing.B, api largeAPI) {
		client := api.client(b, "")
		doctor := diagnose.New(client, client, nil)
		measure(b, func() {
			findings, err := doctor.Examine(b.Context())
			require.NoError(b, err)
			require.Empty(b, findings)
		})
	})
}

func atEachSize(b *testing.B, run func(*testing.B, largeAPI)) {
	for _, nodes := range []int{500, 5000} {
		b.Run(fmt.Sprintf("nodes=%d/pods=%d", nodes, nodes*podsPerNode), func(b *testing.B) { run(b, largeAPI{nodes: nodes, blockedApp: -1, dryRuns: new(atomic.Int64)}) })
	}
}

// measure reports the most memory that the process held. That, and the time, include the stand-in API server.
func measure(b *testing.B, work func()) {
	debug.FreeOSMemory()
	done, peak := make(chan struct{}), make(chan uint64)
	go func() { peak <- peakMemory(done) }()
	started := footprint.ProcessorTime()
	for b.Loop() {
		work()
	}
	close(done)
	b.ReportMetric((footprint.ProcessorTime()-started).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(<-peak)/1e6, "peak-MB")
}

func peakMemory(done <-chan struct{}) (peak uint64) {
	for {
		peak = max(peak, footprint.Memory())
		select {
		case <-done:
			return peak
		case <-time.After(5 * time.Millisecond):
		}
	}
}
