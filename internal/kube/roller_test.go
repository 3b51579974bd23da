package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/footprint"
)

// rollerAgainst serves one resource with handle. Every other is empty, and never changes.
func rollerAgainst(tb testing.TB, resource string, handle http.HandlerFunc) *Roller {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case path.Base(r.URL.Path) == resource:
			handle(w, r)
		case r.URL.Query().Has("watch"):
			holdOpen(w, r)
		default:
			_, _ = fmt.Fprint(w, `{"metadata":{"resourceVersion":"1"}}`)
		}
	}))
	tb.Cleanup(server.Close)
	return New("test", func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil }).Roller()
}

func holdOpen(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func refuseWith(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status)
}

func TestFeedFindsWhatItMissed(t *testing.T) {
	pod := func(uid string) string {
		return `{"kind":"Pod","apiVersion":"v1","metadata":{"uid":"` + uid + `","resourceVersion":"2"}}`
	}
	for name, interruption := range map[string]string{
		"expired": `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`,
		"outage":  `{"kind":"Status","apiVersion":"v1","status":"Failure","code":503}`,
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			seen := make(chan struct{})
			feed := rollerAgainst(t, "pods", func(w http.ResponseWriter, r *http.Request) {
				switch requests.Add(1) {
				case 1:
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1"},"items":[%s,%s]}`, pod("a"), pod("b"))
				case 2:
					_, _ = fmt.Fprintf(w, `{"type":"DELETED","object":%s}{"type":"ADDED","object":%s}`, pod("a"), pod("c"))
					_ = http.NewResponseController(w).Flush()
					<-seen
					_, _ = fmt.Fprintf(w, `{"type":"ERROR","object":%s}`, interruption)
				case 3:
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"9"},"items":[%s]}`, pod("d"))
				default:
					holdOpen(w, r)
				}
			}).Follow(t.Context())
			defer feed.Close()

			pods := map[live.UID]bool{}
			followUntil := func(uid live.UID) {
				for !pods[uid] {
					delta, err := feed.Next(time.Second)
					require.True(t, err == nil || fault.IsTransient(err), "%v", err)
					for uid, pod := range delta.Pods {
						if pods[uid] = true; pod == nil {
							delete(pods, uid)
						}
					}
				}
			}
			followUntil("c")
			close(seen)
			require.Equal(t, map[live.UID]bool{"b": true, "c": true}, pods)
			followUntil("d")
			require.Equal(t, map[live.UID]bool{"d": true}, pods)
		})
	}
}

func TestFeedGivesNothingWithoutEveryResource(t *testing.T) {
	feed := rollerAgainst(t, "poddisruptionbudgets", func(w http.ResponseWriter, _ *http.Request) {
		refuseWith(w, apierrors.NewForbidden(corev1.Resource("budgets"), "", fmt.Errorf("no role")))
	}).Follow(t.Context())
	defer feed.Close()
	_, err := feed.Next(0)
	require.ErrorContains(t, err, "watching budgets")
	require.False(t, fault.IsTransient(err))
}

func TestEvictTellsRefusalFromDoubt(t *testing.T) {
	evict := func(answer *apierrors.StatusError) error {
		return rollerAgainst(t, "eviction", func(w http.ResponseWriter, _ *http.Request) { refuseWith(w, answer) }).
			Evict(t.Context(), live.Name{Namespace: "default", Name: "db-0"}, "")
	}
	require.NoError(t, evict(apierrors.NewNotFound(corev1.Resource("pods"), "db-0")))
	require.ErrorIs(t, evict(apierrors.NewTooManyRequests("would violate the pod's disruption budget", 0)), model.ErrEvictionRefused)
	err := evict(apierrors.NewServiceUnavailable("etcd"))
	require.True(t, fault.IsTransient(err))
	require.NotErrorIs(t, err, model.ErrEvictionRefused)
}

func decodeForSlimming[T any](t *testing.T, text string) *T {
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &object))
	return &object
}

func TestSlimNodeWaitsForStartupTaints(t *testing.T) {
	for key, ready := range map[string]bool{
		"dedicated": true, "node.kubernetes.io/unschedulable": true,
		"node.kubernetes.io/not-ready": false, "node.cilium.io/agent-not-ready": false, "node.cloudprovider.kubernetes.io/uninitialized": false,
	} {
		node := decodeForSlimming[corev1.Node](t, "{spec: {taints: [{key: "+key+", effect: NoSchedule}]}, status: {conditions: [{type: Ready, status: 'True'}]}}")
		require.Equal(t, ready, slimNode(node).Ready, key)
	}
}

func TestSlimDeploymentAllowsAtLeastOne(t *testing.T) {
	for strategy, allowed := range map[string]int{
		"type: Recreate": 1, "rollingUpdate: {maxUnavailable: 0}": 1, "rollingUpdate: {maxUnavailable: 25%}": 2, "rollingUpdate: {maxUnavailable: 4}": 4,
	} {
		_, workload := slimDeployment(decodeForSlimming[appsv1.Deployment](t, "spec: {replicas: 11, strategy: {"+strategy+"}}"))
		require.Equal(t, &live.Workload{Replicas: 11, MaxUnavailable: allowed}, workload, strategy)
	}
}

func TestSlimPodFindsItsDeployment(t *testing.T) {
	owner := func(labels string) string {
		return slimPod(decodeForSlimming[corev1.Pod](t,
			"metadata: {namespace: shop, labels: {"+labels+"}, ownerReferences: [{kind: ReplicaSet, name: web-5d4f, controller: true}]}")).Owner.String()
	}
	require.Equal(t, "Deployment shop/web", owner("pod-template-hash: 5d4f"))
	require.Equal(t, "ReplicaSet shop/web-5d4f", owner(""))
}

// BenchmarkFeedMemory lists 150,000 pods through the real client. The figure includes the server, which holds one page.
func BenchmarkFeedMemory(b *testing.B) {
	const pods = 150_000
	var peak atomic.Uint64
	measure := func() { peak.Store(max(peak.Load(), footprint.Memory())) }
	roller := rollerAgainst(b, "pods", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			holdOpen(w, r)
			return
		}
		measure()
		from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		page := &corev1.PodList{TypeMeta: metav1.TypeMeta{Kind: "PodList", APIVersion: "v1"}, ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
		for i := range pageSize {
			page.Items = append(page.Items, bulkyPod(from+i))
		}
		if from+pageSize < pods {
			page.Continue = strconv.Itoa(from + pageSize)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(page, w)
	})
	for b.Loop() {
		feed := roller.Follow(b.Context())
		delta, err := feed.Next(0)
		measure()
		feed.Close()
		require.NoError(b, err)
		require.Equal(b, pods, len(delta.Pods))
	}
	b.ReportMetric(float64(peak.Load())/1e6, "peak-MB")
	b.ReportMetric(float64(new(bulkyPod(0)).Size()), "bytes/pod-sent")
}

func bulkyPod(i int) corev1.Pod {
	app := fmt.Sprint("application-", i/20)
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: fmt.Sprint("team-", i/2000), Name: fmt.Sprintf("%s-7c9d8f6b54-%05d", app, i), UID: types.UID(fmt.Sprintf("%036d", i)),
		Labels:          map[string]string{"pod-template-hash": "7c9d8f6b54"},
		OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: app + "-7c9d8f6b54", Controller: new(true)}},
		ManagedFields:   []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(fmt.Sprintf("%4000s", "{}"))}},
	}}
	for _, key := range []string{"name", "instance", "version", "component", "part-of", "managed-by"} {
		pod.Labels["app.kubernetes.io/"+key] = app
	}
	pod.Spec = corev1.PodSpec{NodeName: fmt.Sprintf("i-%017d", i/30), Containers: []corev1.Container{{Name: "app", Image: app}}}
	for n := range 30 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: app})
	}
	return pod
}
