package inspect

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHasFile(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodHead {
			t.Errorf("a file was asked for with %s", r.Method)
		}
		w.WriteHeader(map[string]int{"/there": 200, "/gone": 404, "/hidden": 403, "/broken": 502}[r.URL.Path])
	}))
	mirrors := Mirrors{Client: server.Client()}
	for name, want := range map[string]Presence{"/there": Present, "/gone": Absent, "/hidden": Refused} {
		presence, err := mirrors.HasFile(t.Context(), server.URL+name)
		require.NoError(t, err)
		require.Equal(t, want, presence, name)
	}
	_, err := mirrors.HasFile(t.Context(), server.URL+"/broken")
	require.ErrorContains(t, err, "status 502")

	server.Close()
	_, err = mirrors.HasFile(t.Context(), server.URL+"/there?signature=hunter2")
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestHasImageLogsInAsDockerWould(t *testing.T) {
	var registry *httptest.Server
	registry = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch authorization := r.Header.Get("Authorization"); {
		case r.URL.Path == "/token" && authorization == "Basic bG9naW4=" && r.URL.Query().Get("scope") == "repository:k8s/etcd:pull":
			_, _ = fmt.Fprint(w, `{"token":"granted"}`)
		case authorization != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+registry.URL+`/token",service="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path != "/v2/k8s/etcd/manifests/3.5" && r.URL.Path != "/v2/k8s/etcd/manifests/sha256:ab":
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer registry.Close()
	host, config := strings.TrimPrefix(registry.URL, "https://"), t.TempDir()
	t.Setenv("DOCKER_CONFIG", config)
	has := func(image string) Presence {
		presence, err := Mirrors{Client: registry.Client()}.HasImage(t.Context(), host+"/k8s/"+image)
		require.NoError(t, err)
		return presence
	}
	require.Equal(t, Refused, has("etcd:3.5"))

	require.NoError(t, os.WriteFile(filepath.Join(config, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"auth":"bG9naW4="}}}`, host), 0o600))
	require.Equal(t, Present, has("etcd:3.5"))
	require.Equal(t, Present, has("etcd:3.6@sha256:ab"))
	require.Equal(t, Absent, has("etcd:3.6"))
}
