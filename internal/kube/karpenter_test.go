package kube

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// servingLists answers each path, with its continue token, by a list of that body. Any other resource is not installed.
func servingLists(t *testing.T, lists map[string]string) *Client {
	return clientOf(t, func(reply http.ResponseWriter, request *http.Request) {
		list, served := lists[request.URL.Path+request.URL.Query().Get("continue")]
		if !served {
			reply.WriteHeader(http.StatusNotFound)
			return
		}
		_, _ = fmt.Fprintf(reply, `{"apiVersion":"any/v1","kind":"AnyList",%s}`, list)
	})
}

func TestEachPoolIsListedOnce(t *testing.T) {
	const spec = `{"limits":{"cpu":9007199254740993},"template":{"spec":{"nodeClassRef":{"name":"used"}}}}`
	client := servingLists(t, map[string]string{
		"/apis/karpenter.sh/v1/nodepools":          `"metadata":{"continue":"+"},"items":[{"metadata":{"name":"a"},"spec":` + spec + `}]`,
		"/apis/karpenter.sh/v1/nodepools+":         `"items":[{"metadata":{"name":"b","labels":{"argocd.argoproj.io/instance":"infra"}},"spec":{}}]`,
		"/apis/karpenter.sh/v1beta1/nodepools":     `"items":[{"metadata":{"name":"a"},"spec":{}}]`,
		"/apis/karpenter.sh/v1alpha5/provisioners": `"items":[{"metadata":{"name":"c"},"spec":{}}]`,
		"/apis/karpenter.k8s.aws/v1/ec2nodeclasses": `"items":[{"metadata":{"name":"unused"},"spec":{}},
			{"metadata":{"name":"used","labels":{"addon.kops.k8s.io/name":"karpenter.sh"}},"spec":{"userData":"boot"}}]`,
	})

	pools, err := client.Pools(t.Context())
	require.NoError(t, err)
	require.Len(t, pools, 3)
	require.Equal(t, model.Pool{Kind: model.NodePool, Name: "a", Class: "used", Spec: []byte(spec)}, pools[0])
	require.Contains(t, pools[1].Manager.Suspend, "argocd app set infra")
	require.Equal(t, model.Provisioner, pools[2].Kind)

	classes, err := client.NodeClasses(t.Context())
	require.NoError(t, err)
	require.Equal(t, []model.NodeClass{model.NewNodeClass("used", []byte("boot"), true)}, classes)
}

func TestAClusterWithoutKarpenterHasNoPools(t *testing.T) {
	client := servingLists(t, nil)
	pools, err := client.Pools(t.Context())
	require.NoError(t, err)
	require.Empty(t, pools)
	require.NoError(t, client.SetPoolField(t.Context(), model.NodePool, "gone", "limits.cpu", "0"))
}

func TestOneFieldOfAPoolIsPatched(t *testing.T) {
	for value, sent := range map[string]string{`"0"`: `"0"`, "": "null"} {
		var got string
		client := clientOf(t, func(reply http.ResponseWriter, request *http.Request) {
			patch, _ := io.ReadAll(request.Body)
			got = fmt.Sprintln(request.Method, request.URL.Path, request.URL.Query().Get("fieldManager"), request.Header.Get("Content-Type"), string(patch))
			_, _ = io.WriteString(reply, `{"apiVersion":"karpenter.sh/v1beta1","kind":"NodePool"}`)
		})
		require.NoError(t, client.SetPoolField(t.Context(), model.BetaNodePool, "p", "limits.cpu", value))
		require.Equal(t, `PATCH /apis/karpenter.sh/v1beta1/nodepools/p kops-safe-upgrade application/merge-patch+json {"spec":{"limits":{"cpu":`+sent+"}}}\n", got)
	}
}

func TestSelfHealingApplicationsAreFound(t *testing.T) {
	heals, err := servingLists(t, map[string]string{"/apis/argoproj.io/v1alpha1/applications": `"items":[
		{"metadata":{"name":"on","namespace":"argo"},"spec":{"syncPolicy":{"automated":{"selfHeal":true}}}},
		{"metadata":{"name":"off","namespace":"argo"},"spec":{"syncPolicy":{"automated":{"selfHeal":true,"enabled":false}}}},
		{"metadata":{"name":"unsure","namespace":"argo"},"spec":{"ignoreDifferences":[{}],"syncPolicy":{"automated":{"selfHeal":true}}}}]`,
	}).Inspector().SelfHealing(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[string]bool{"on": true, "argo/on": true, "off": false, "argo/off": false}, heals)
}
