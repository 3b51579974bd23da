package cli

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/prometheus"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const twoContexts = `
current-context: staging
clusters:
- {name: staging, cluster: {server: "https://127.0.0.1:1"}}
- {name: sso, cluster: {server: "https://127.0.0.1:2"}}
contexts:
- {name: staging, context: {cluster: staging}}
- {name: prod-sso, context: {cluster: sso, user: me}}
users:
- {name: me, user: {token: abc}}
`

// newShell reaches the cluster "prod" through the context prod-sso.
func newShell(t *testing.T) *shell {
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(file, []byte(twoContexts), 0o600))
	t.Setenv("KUBECONFIG", file)
	c := &connection{invocation: &invocation{scratch: t.TempDir(), log: zap.NewNop(), redact: strings.Clone}}
	c.service.Cluster.Name = "prod"
	return &shell{connection: c, options: state.Options{Context: "prod-sso"}}
}

func TestCommandsGetAKubeconfigOfTheirOwn(t *testing.T) {
	sh, copied := newShell(t), filepath.Join(t.TempDir(), "copy")
	require.NoError(t, sh.runHook(t.Context(), `cp "$KUBECONFIG" `+copied+` && echo spoilt >"$KUBECONFIG"`, model.HookContext{}))

	users, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	require.Equal(t, twoContexts, string(users))
	left, err := os.ReadDir(sh.scratch)
	require.NoError(t, err)
	require.Empty(t, left)

	current, err := kube.FromKubeconfigFile(copied)(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"https://127.0.0.1:2", "abc"}, []string{current.Host, current.BearerToken})
	t.Setenv("KUBECONFIG", copied)
	for context, server := range map[string]string{"prod": "https://127.0.0.1:2", "staging": "https://127.0.0.1:1"} {
		named, err := kube.FromUserKubeconfig(context, "")(t.Context())
		require.NoError(t, err)
		require.Equal(t, server, named.Host)
	}
	_, err = kube.FromUserKubeconfig("absent", "")(t.Context())
	require.ErrorContains(t, err, `no context "absent"`)
}

func TestGateCommands(t *testing.T) {
	sh := newShell(t)
	sh.settings.gates.commands = []string{"true", "echo checking; echo 'lag is 9s'; echo; exit 3", "false", "no-such-program"}
	answers := model.AskGates(t.Context(), sh.gates(nil))
	require.Equal(t, []string{"--gate number 2 is closed: lag is 9s", "--gate number 3 is closed: exit status 1"}, answers.Closed)
	require.Len(t, answers.Unreachable, 1)
	require.Regexp(t, "number 4 cannot be checked: .*no-such-program.*not found", answers.Unreachable[0])
}

func TestGateQueries(t *testing.T) {
	const servicePath = "/api/v1/namespaces/monitoring/services/prometheus:web/proxy/prom"
	success := func(data string) string { return `{"status":"success","data":` + data + `}` }
	replies := map[string]string{
		"quiet":   success(`{"resultType":"vector","result":[]}`),
		"firing":  success(`{"resultType":"vector","result":[{"metric":{"alertname":"Errors"},"value":[1,"0"]}]}`),
		"range":   success(`{"resultType":"matrix","result":[{"metric":{"job":"a"},"values":[[1,"0"]]}]}`),
		"scalar":  success(`{"resultType":"scalar","result":[1,"0"]}`),
		"partial": `{"status":"success","warnings":["a store is down"],"data":{"resultType":"vector","result":[]}}`,
		"hinted":  `{"status":"success","warnings":["PromQL info: metric might not be a counter"],"data":{"resultType":"vector","result":[]}}`,
		"both":    `{"status":"success","warnings":["PromQL info: a hint","PromQL warning: no bucket"],"data":{"resultType":"vector","result":[]}}`,
		"login":   "<html>Sign in</html>",
		"endless": strings.Repeat(" ", 9<<20),
	}
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		wanted := map[string]string{"/api/v1/query": "Bearer for-prometheus", servicePath + "/api/v1/query": "Bearer renewed"}[request.URL.Path]
		if wanted == "" || request.Header.Get("Authorization") != wanted {
			reply.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(reply, replies[request.FormValue("query")])
	}))
	defer server.Close()
	tokens := []string{"expired", "renewed"}
	api := kube.New("prod", func(context.Context) (*rest.Config, error) {
		token := tokens[0]
		tokens = tokens[1:]
		return &rest.Config{Host: server.URL, BearerToken: token}, nil
	})

	for _, text := range []string{server.URL + "/", "monitoring/prometheus:web/prom"} {
		address, err := prometheus.ParseAddress(text)
		require.NoError(t, err)
		settings := gateSettings{prometheus: address, token: "for-prometheus"}
		for query, want := range map[string]string{"quiet": "", "hinted": "", "firing": `it returns 1 series, such as {alertname="Errors"}`, "range": `it returns 1 series, such as {job="a"}`} {
			closed, err := settings.askPrometheus(t.Context(), api, query)
			require.NoError(t, err, text)
			require.Equal(t, want, closed)
		}
		for query, want := range map[string]string{"scalar": "not series", "partial": "a store is down", "both": "partial: PromQL warning", "login": "bad_response", "endless": "too large"} {
			_, err := settings.askPrometheus(t.Context(), api, query)
			require.ErrorContains(t, err, want, text)
		}
	}
	for _, text := range []string{"prometheus:9090", "monitoring/prometheus", "a/b:1/../../secrets", "ftp://x"} {
		_, err := prometheus.ParseAddress(text)
		require.Error(t, err, text)
	}
}
