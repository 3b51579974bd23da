package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// clientOf talks to handler, with the token "1", then "2" and so on.
func clientOf(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		reply.Header().Set("Content-Type", "application/json")
		handler(reply, request)
	}))
	t.Cleanup(server.Close)
	issued := 0
	return New("c", func(context.Context) (*rest.Config, error) {
		issued++
		return &rest.Config{Host: server.URL, BearerToken: fmt.Sprint(issued)}, nil
	})
}

func TestExpiredCredentialsAreRenewed(t *testing.T) {
	client := clientOf(t, func(reply http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") == "Bearer 1" {
			reply.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(reply, `{"items":[{"spec":{"providerID":"aws:///us-east-1a/i-1"}}]}`)
	})
	nodes, err := client.Nodes(t.Context())
	require.NoError(t, err)
	require.Equal(t, "i-1", nodes[0].InstanceID)
}

func TestOnlyOutagesAreWorthAnotherTry(t *testing.T) {
	for status, transient := range map[int]bool{500: true, 503: true, 403: false, 401: false} {
		_, err := clientOf(t, func(reply http.ResponseWriter, _ *http.Request) { reply.WriteHeader(status) }).Nodes(t.Context())
		require.Error(t, err)
		require.Equal(t, transient, fault.IsTransient(err), status)
	}
}

func TestScaleDownHoldPutsBackWhatWasThere(t *testing.T) {
	for _, c := range []struct{ annotations, release string }{
		{`{"` + heldAnnotation + `":"absent","` + scaleDownAnnotation + `":"true","x":"y"}`, `{"` + scaleDownAnnotation + `":null,"` + heldAnnotation + `":null}`},
		{`{"` + heldAnnotation + `":"false","` + scaleDownAnnotation + `":"true"}`, `{"` + scaleDownAnnotation + `":"false","` + heldAnnotation + `":null}`},
	} {
		var patch []byte
		client := clientOf(t, func(reply http.ResponseWriter, request *http.Request) {
			patch, _ = io.ReadAll(request.Body)
			_, _ = fmt.Fprintf(reply, `{"metadata":{"resourceVersion":"7","annotations":%s}}`, c.annotations)
		})
		require.NoError(t, client.ReleaseScaleDown(t.Context(), "n"))
		require.JSONEq(t, `{"metadata":{"resourceVersion":"7","annotations":`+c.release+`}}`, string(patch))
	}
}

func TestAPoolsTemplateIsNeverEdited(t *testing.T) {
	client := clientOf(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	require.ErrorContains(t, client.SetPoolField(t.Context(), model.NodePool, "p", "template.spec.taints", "[]"), "refusing")
}

func TestAutoscalersAreKnownByWhatTheyRun(t *testing.T) {
	for image, want := range map[string]model.AutoscalerKind{
		"example.com/autoscaling/cluster-autoscaler:v1.31.0@sha256:ab": model.ClusterAutoscaler,
		"example.com:5000/autoscaling-cluster-autoscaler:v1.31.0":      model.ClusterAutoscaler,
		"example.com/karpenter/controller:1.8.1":                       model.Karpenter,
		"example.com/cpa/cluster-proportional-autoscaler:v1.8.9":       "",
		"example.com/ingress-nginx/controller:v1":                      "",
	} {
		deployment := &appsv1.Deployment{}
		deployment.Spec.Template.Spec.Containers = []corev1.Container{{Image: image}}
		kind, _ := autoscalerKind(deployment)
		require.Equal(t, want, kind, image)
	}
}

func TestManagerIsNamedWithTheCommandThatSuspendsIt(t *testing.T) {
	type labels = map[string]string
	for want, object := range map[string]metav1.ObjectMeta{
		"flux suspend kustomization infra -n flux-system": {Labels: labels{"kustomize.toolkit.fluxcd.io/name": "infra"}},
		"flux suspend helmrelease ca -n scaling":          {Labels: labels{"helm.toolkit.fluxcd.io/name": "ca", "helm.toolkit.fluxcd.io/namespace": "scaling"}},
		"argocd app set team/infra --sync-policy none":    {Annotations: labels{"argocd.argoproj.io/tracking-id": "team_infra:apps/Deployment:a/b"}},
		"argocd app set 'a;b' --sync-policy none":         {Labels: labels{"app.kubernetes.io/instance": "a;b"}, ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "argocd-controller"}}},
		"": {Labels: labels{"app.kubernetes.io/instance": "plain-helm"}},
	} {
		require.Equal(t, want, managerOf(&object).Suspend)
	}
}

func TestNothingIsSentToAClusterThatIsNotVerified(t *testing.T) {
	var methods []string
	unverified := clientOf(t, func(reply http.ResponseWriter, request *http.Request) {
		methods = append(methods, request.Method)
		_, _ = io.WriteString(reply, `{"items":[{"spec":{"providerID":"aws:///us-east-1a/i-other"}}]}`)
	})
	client := NewVerified("c", unverified.credentials, func(_ context.Context, nodes []model.Node) error { return errors.New(nodes[0].InstanceID) })
	require.EqualError(t, client.Scale(t.Context(), "kube-system", "cluster-autoscaler", 0), "i-other")
	require.EqualError(t, client.Cordon(t.Context(), "node"), "i-other")
	require.Equal(t, []string{http.MethodGet, http.MethodGet}, methods)
}

func TestAServerThatHasNotLoadedItsRolesYetIsWaitedFor(t *testing.T) {
	var forbids atomic.Bool
	client := clientOf(t, func(reply http.ResponseWriter, _ *http.Request) {
		if forbids.Load() {
			refuseWith(reply, apierrors.NewForbidden(corev1.Resource("any"), "", errors.New("no role")))
		} else {
			_, _ = fmt.Fprint(reply, `{"items":[]}`)
		}
	})
	_, err := client.Nodes(t.Context())
	require.NoError(t, err)
	forbids.Store(true)

	_, errAllowedBefore := client.Nodes(t.Context())
	_, errNeverAllowed := client.Inspector().DaemonSets(t.Context())

	require.True(t, fault.IsTransient(errAllowedBefore))
	require.ErrorContains(t, errNeverAllowed, "no role")
	require.False(t, fault.IsTransient(errNeverAllowed))
}
