package inspect

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var digest = "sha256:" + strings.Repeat("ab", 32)

type registry struct {
	t      *testing.T
	server *httptest.Server
	host   string
	home   string
}

// newRegistry holds k8s/etcd:3.5 for the login AWS:hunter2. Its scheme is "Bearer", "Basic" as ECR's is, or "" if it is public.
func newRegistry(t *testing.T, scheme string) *registry {
	r := &registry{t: t, home: t.TempDir()}
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE", "PATH"} {
		t.Setenv(variable, r.home)
	}
	r.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		hasLogin, path := user == "AWS" && password == "hunter2", request.URL.Path
		allowed := map[string]bool{"": true, "Basic": hasLogin, "Bearer": request.Header.Get("Authorization") == "Bearer granted"}[scheme]
		switch {
		case path == "/token" && hasLogin && request.URL.Query().Get("scope") == "repository:k8s/etcd:pull":
			_, _ = fmt.Fprint(w, `{"token":"granted"}`)
		case !allowed:
			w.Header().Set("WWW-Authenticate", scheme+` realm="https://`+request.Host+`/token",service="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
		case path == "/v2/":
		case request.Method != http.MethodHead:
			t.Errorf("%s was asked for with %s", path, request.Method)
		case path != "/v2/k8s/etcd/manifests/3.5" && path != "/v2/k8s/etcd/manifests/"+digest:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(r.server.Close)
	r.host = r.server.Listener.Addr().String()
	return r
}

func (r *registry) write(file, content string) {
	require.NoError(r.t, os.WriteFile(filepath.Join(r.home, file), []byte(content), 0o700))
}

func (r *registry) logIn(login string) {
	r.write("config.json", fmt.Sprintf("{\"auths\":{%q:{\"auth\":%q}}}\r\n", r.host, base64.StdEncoding.EncodeToString([]byte(login))))
}

func (r *registry) ask(image string) (Presence, error) {
	return Mirrors{Client: r.server.Client()}.HasImage(r.t.Context(), r.host+"/k8s/"+image)
}

func (r *registry) requireAnswer(want Presence, image string) {
	r.t.Helper()
	presence, err := r.ask(image)
	require.NoError(r.t, err)
	require.Equal(r.t, want, presence, image)
}

func TestHasImageLogsInAsDockerWould(t *testing.T) {
	for _, scheme := range []string{"Bearer", "Basic"} {
		t.Run(scheme, func(t *testing.T) {
			r := newRegistry(t, scheme)
			r.requireAnswer(Refused, "etcd:3.5")
			r.logIn("AWS:expired")
			r.requireAnswer(Refused, "etcd:3.5")

			r.logIn("AWS:hunter2")
			r.requireAnswer(Present, "etcd:3.5")
			r.requireAnswer(Present, "etcd:3.6@"+digest)
			r.requireAnswer(Absent, "etcd:3.6")
		})
	}
}

func TestHasImageRunsACredentialHelper(t *testing.T) {
	r := newRegistry(t, "Basic")
	r.write("config.json", fmt.Sprintf(`{"credHelpers":{%q:"ecr-login"}}`, r.host))
	_, err := r.ask("etcd:3.5")
	require.ErrorContains(t, err, "needs a login, and yours cannot be read")
	require.ErrorContains(t, err, "docker-credential-ecr-login")

	r.write("docker-credential-ecr-login", "#!/bin/sh\necho '{\"Username\":\"AWS\",\"Secret\":\"hunter2\"}'\n")
	r.requireAnswer(Present, "etcd:3.5")
}

func TestAPublicRegistryNeedsNoWorkingDockerConfig(t *testing.T) {
	r := newRegistry(t, "")
	for _, config := range []string{"not JSON", `{"credsStore":"not-installed"}`} {
		r.write("config.json", config)
		r.requireAnswer(Present, "etcd:3.5")
		r.requireAnswer(Absent, "etcd:3.6")
	}
}

func TestAServerThatIsNoRegistryIsAnErrorAndNotAMissingImage(t *testing.T) {
	r := newRegistry(t, "")
	r.server.Config.Handler = http.NotFoundHandler()
	_, err := r.ask("etcd:3.5")
	require.ErrorContains(t, err, "status 404")

	_, err = r.ask("etcd:not a tag")
	require.ErrorContains(t, err, "is not a valid image name")
}

func TestNothingIsSentToARegistryOverPlainHTTP(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	_, err := Mirrors{Client: &http.Client{}}.HasImage(t.Context(), server.Listener.Addr().String()+"/k8s/etcd:3.5")
	require.ErrorContains(t, err, "HTTPS")
	require.Zero(t, requests.Load())
}
