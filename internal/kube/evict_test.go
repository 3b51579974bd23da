package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestEvictTellsRefusalFromDoubt(t *testing.T) {
	evict := func(answer *apierrors.StatusError) error {
		return clientAgainst(t, "eviction", func(w http.ResponseWriter, _ *http.Request) { refuseWith(w, answer) }).
			EvictPod(t.Context(), "default", "db-0", "")
	}
	require.NoError(t, evict(apierrors.NewNotFound(corev1.Resource("pods"), "db-0")))
	require.ErrorIs(t, evict(apierrors.NewTooManyRequests("would violate the pod's disruption budget", 0)), model.ErrEvictionRefused)
	const denied = `admission webhook "drain.example.test" denied the request: the operator will roll it`
	for _, denial := range []*apierrors.StatusError{apierrors.NewInternalError(errors.New(denied)), apierrors.NewBadRequest(denied)} {
		require.ErrorIs(t, evict(denial), model.ErrEvictionDenied)
	}
	err := evict(apierrors.NewInternalError(errors.New(`failed calling webhook "drain.example.test": connection refused`)))
	require.ErrorIs(t, err, model.ErrEvictionRefused)
	require.ErrorIs(t, err, model.ErrEvictionUnchecked)
	require.NotErrorIs(t, err, model.ErrEvictionDenied, "no operator is about to move the pod")
	err = evict(apierrors.NewServiceUnavailable("etcd"))
	require.True(t, fault.IsTransient(err))
	require.NotErrorIs(t, err, model.ErrEvictionRefused)
}

func TestAWebhookThatIsDownKeepsOnlyThePodsThatAreNeeded(t *testing.T) {
	const needsOne = `{"metadata":{"namespace":"ops"},"spec":{"selector":{},"minAvailable":1},"status":{"desiredHealthy":1,"expectedPods":1}}`
	for name, c := range map[string]struct {
		ready, budgets string
		want           error
	}{
		"unready":                  {ready: "False"},
		"ready again":              {ready: "True", want: model.ErrEvictionRefused},
		"unready, but in a budget": {ready: "False", budgets: needsOne, want: model.ErrEvictionRefused},
	} {
		t.Run(name, func(t *testing.T) {
			var deleted atomic.Bool
			api := http.NewServeMux()
			api.HandleFunc("POST /api/v1/namespaces/ops/pods/hook/eviction", func(w http.ResponseWriter, _ *http.Request) {
				refuseWith(w, apierrors.NewInternalError(errors.New(`failed calling webhook "drain.example.test": connection refused`)))
			})
			api.HandleFunc("/api/v1/namespaces/ops/pods/hook", func(w http.ResponseWriter, r *http.Request) {
				deleted.CompareAndSwap(false, r.Method == http.MethodDelete)
				_, _ = fmt.Fprintf(w, `{"metadata":{"namespace":"ops","uid":"1"},"status":{"phase":"Running","conditions":[{"type":"Ready","status":%q}]}}`, c.ready)
			})
			api.HandleFunc("GET /apis/policy/v1/namespaces/ops/poddisruptionbudgets", func(w http.ResponseWriter, _ *http.Request) {
				_, _ = fmt.Fprintf(w, `{"items":[%s]}`, c.budgets)
			})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				api.ServeHTTP(w, r)
			}))
			t.Cleanup(server.Close)
			client := New("test", func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil })

			require.ErrorIs(t, client.RestartUnreadyPod(t.Context(), "ops", "hook", "1"), c.want)
			require.Equal(t, c.want == nil, deleted.Load())
		})
	}
}
