package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// inspectorOver answers each path, or path?labelSelector, with a body.
func inspectorOver(t *testing.T, bodies map[string]string) Inspector {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, exists := bodies[strings.TrimSuffix(r.URL.Path+"?"+r.URL.Query().Get("labelSelector"), "?")]
		if !exists {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return New("test", func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil }).Inspector()
}

func TestInspectDeprecatedAPIs(t *testing.T) {
	apis, err := inspectorOver(t, map[string]string{"/metrics": `# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="componentstatuses",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="flow.k8s.io",removed_release="1.32",resource="flowschemas",subresource="",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="flow.k8s.io",removed_release="1.32",resource="flowschemas",subresource="status",version="v1beta3"} 1
`}).DeprecatedAPIs(t.Context())
	require.NoError(t, err)
	require.Equal(t, []inspect.DeprecatedAPI{{Name: "flowschemas.flow.k8s.io/v1beta3", RemovedIn: 32}}, apis)
}

func TestInspectAddressesWithoutKubeDNS(t *testing.T) {
	addresses, err := inspectorOver(t, map[string]string{
		"/api/v1/namespaces/kube-system/pods?k8s-app in (kube-apiserver)": `{"items":[{"metadata":{"name":"kube-apiserver-n","annotations":{"kubernetes.io/config.mirror":"x"}},
			"spec":{"nodeName":"n","containers":[{"args":["--service-cluster-ip-range=10.0.0.0/19","--v=2"]}]}}]}`,
		"/api/v1/namespaces/default/services/kubernetes": `{"spec":{"clusterIP":"10.0.0.1"}}`,
	}).Addresses(t.Context())
	require.NoError(t, err)
	require.Equal(t, inspect.Addresses{API: netip.MustParseAddr("10.0.0.1"), ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/19")}}, addresses)
}

func TestInspectWebhooksThatFailClosed(t *testing.T) {
	const admission, slices = "/apis/admissionregistration.k8s.io/v1/", "/apis/discovery.k8s.io/v1/namespaces/a/endpointslices?kubernetes.io/service-name="
	hooks, err := inspectorOver(t, map[string]string{
		admission + "validatingwebhookconfigurations": `{"items":[{"webhooks":[
			{"name":"open","failurePolicy":"Ignore","clientConfig":{"service":{"namespace":"a","name":"up"}}},
			{"name":"outside","clientConfig":{"url":"https://example.invalid"}},
			{"name":"up","clientConfig":{"service":{"namespace":"a","name":"up"}}}]}]}`,
		admission + "mutatingwebhookconfigurations": `{"items":[{"webhooks":[
			{"name":"gone","clientConfig":{"service":{"namespace":"a","name":"gone"}}},
			{"name":"alias","clientConfig":{"service":{"namespace":"a","name":"alias"}}}]}]}`,
		slices + "up":    `{"items":[{"endpoints":[{"nodeName":"n1","targetRef":{"name":"p1"}},{"nodeName":"n2","conditions":{"ready":false}}]}]}`,
		slices + "gone":  `{}`,
		slices + "alias": `{}`,

		"/api/v1/namespaces/a/services/alias": `{"spec":{"type":"ExternalName"}}`,
	}).Webhooks(t.Context())
	require.NoError(t, err)
	backends := map[string][]inspect.Backend{}
	for _, hook := range hooks {
		backends[hook.Name] = hook.Backends
	}
	require.Equal(t, map[string][]inspect.Backend{"up": {{Pod: "p1", Node: "n1"}}, "gone": nil, "alias": {{}}}, backends)
}

func TestInspectWhatADrainWouldMeet(t *testing.T) {
	inspector := inspectorOver(t, map[string]string{
		"/api/v1/pods": `{"items":[
			{"metadata":{"name":"static","annotations":{"kubernetes.io/config.mirror":"x"}},"spec":{"nodeName":"n","volumes":[{"emptyDir":{"medium":"Memory"}}]}},
			{"metadata":{"name":"bare"},"spec":{"nodeName":"n","volumes":[{"emptyDir":{}},{"persistentVolumeClaim":{"claimName":"data"}}]}}]}`,
		"/api/v1/persistentvolumes": `{"items":[{"spec":{"local":{},"claimRef":{"name":"data"}}},{"spec":{"csi":{},"claimRef":{"name":"ebs"}}}]}`,
		"/apis/policy/v1/poddisruptionbudgets": `{"items":[{"metadata":{"generation":2},
			"status":{"observedGeneration":1,"conditions":[{"type":"DisruptionAllowed","reason":"SyncFailed","message":"no scale"}]}}]}`,
	})
	pods, err := inspector.Pods(t.Context())
	require.NoError(t, err)
	require.Equal(t, []model.Pod{
		{Name: "static", Workload: "static", Node: "n", Static: true},
		{Name: "bare", Workload: "bare", Node: "n", Claims: []string{"data"}, DiskScratch: true},
	}, pods)

	volumes, err := inspector.Volumes(t.Context())
	require.NoError(t, err)
	require.Equal(t, []model.Volume{{Claim: model.Ref{Name: "data"}, Local: true}, {Claim: model.Ref{Name: "ebs"}}}, volumes)

	budgets, err := inspector.PDBs(t.Context())
	require.NoError(t, err)
	require.Equal(t, "no scale", budgets[0].SyncFailure)
	require.False(t, budgets[0].Observed)
	require.False(t, budgets[0].Selector.Matches(pods[0].Labels), "a budget with no selector covers nothing")
}
