package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// clientAgainst serves one resource with handle. Every other is empty, and never changes.
func clientAgainst(tb testing.TB, resource string, handle http.HandlerFunc) *Client {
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
	return New("test", func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil })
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

func TestWatchFindsWhatItMissed(t *testing.T) {
	pod := func(uid string) string {
		return `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"` + uid + `","uid":"` + uid + `","resourceVersion":"2"}}`
	}
	status := func(fields string) string {
		return `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure",` + fields + `}}`
	}
	for name, c := range map[string]struct {
		interruption, then string
		lists              int32
	}{
		"too old a version":  {status(`"reason":"Expired","code":410`), "d", 2},
		"an error":           {status(`"code":503`), "b c e", 1},
		"a server that ends": {"", "b c e", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var lists, watches atomic.Int32
			seen := make(chan struct{})
			view := clientAgainst(t, "pods", func(w http.ResponseWriter, r *http.Request) {
				switch query := r.URL.Query(); {
				case !query.Has("watch") && lists.Add(1) == 1:
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1"},"items":[%s,%s]}`, pod("a"), pod("b"))
				case !query.Has("watch"):
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"9"},"items":[%s]}`, pod("d"))
				case watches.Add(1) == 1:
					_, _ = fmt.Fprintf(w, `{"type":"DELETED","object":%s}{"type":"ADDED","object":%s}`, pod("a"), pod("c"))
					_ = http.NewResponseController(w).Flush()
					<-seen
					_, _ = fmt.Fprint(w, c.interruption)
				case query.Get("resourceVersion") == "2" && query.Get("timeoutSeconds") == "1":
					_, _ = fmt.Fprintf(w, `{"type":"ADDED","object":%s}`, pod("e"))
					time.Sleep(time.Second)
				default:
					holdOpen(w, r)
				}
			}).Watch(t.Context()).Snapshot()

			await := func(want string) {
				require.EventuallyWithT(t, func(collect *assert.CollectT) {
					pods, err := view.Pods(t.Context(), func(*model.Pod) bool { return true })
					require.NoError(collect, err)
					var names []string
					for _, pod := range pods {
						names = append(names, pod.Name)
					}
					require.Equal(collect, want, strings.Join(names, " "))
				}, time.Minute, 10*time.Millisecond)
			}
			await("b c")
			close(seen)
			await(c.then)
			require.Equal(t, c.lists, lists.Load())
		})
	}
}

func TestSnapshotGivesNothingWithoutEveryResource(t *testing.T) {
	_, err := clientAgainst(t, "poddisruptionbudgets", func(w http.ResponseWriter, _ *http.Request) {
		refuseWith(w, apierrors.NewForbidden(corev1.Resource("budgets"), "", fmt.Errorf("no role")))
	}).Watch(t.Context()).Snapshot().Nodes(t.Context())
	require.ErrorContains(t, err, "watching disruption budgets")
	require.False(t, fault.IsTransient(err))
}
