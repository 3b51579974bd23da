//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var countedWrite = regexp.MustCompile(`(?m)^apiserver_request_total\{.*verb="(POST|PUT|PATCH|APPLY|DELETE|DELETECOLLECTION)".*$`)

// kubernetesWrites is the API server's own count of requests to write, refused ones and dry runs included.
func kubernetesWrites(t *testing.T, l *lab.Lab) []string {
	t.Helper()
	metrics, err := l.Kubernetes.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	require.NoError(t, err)
	// The API server renews a lease of its own every few seconds.
	return slices.DeleteFunc(countedWrite.FindAllString(string(metrics), -1), func(line string) bool {
		return strings.Contains(line, `resource="leases"`) && strings.Contains(line, `verb="PUT"`)
	})
}

// requireNoKubernetesWrites runs look in a quiet cluster, and then shows that a write would have been seen.
func requireNoKubernetesWrites(t *testing.T, l *lab.Lab, look func()) {
	t.Helper()
	var before []string
	awaitCondition(t, "the controllers to fall quiet", func() bool {
		before = kubernetesWrites(t, l)
		time.Sleep(5 * time.Second)
		return slices.Equal(before, kubernetesWrites(t, l))
	})
	look()
	require.Equal(t, before, kubernetesWrites(t, l))

	control := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "control"}}
	_, err := l.Kubernetes.CoreV1().ConfigMaps("default").Create(t.Context(), control, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
	require.NotEqual(t, before, kubernetesWrites(t, l))
}

// documented returns the nth block of a language in docs/permissions.md.
func documented(t *testing.T, language string, n int) []byte {
	t.Helper()
	page, err := os.ReadFile("../docs/permissions.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(page, -1)
	require.Greater(t, len(blocks), n)
	return blocks[n][1]
}

func grant(t *testing.T, l *lab.Lab, user string, clusterRole []byte) {
	t.Helper()
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict(clusterRole, &role))
	rbac := l.Kubernetes.RbacV1()
	_, err := rbac.ClusterRoles().Create(t.Context(), &role, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func TestUpgradeUnderTheDocumentedRoles(t *testing.T) {
	t.Parallel()
	slow(t)
	l := startLab(t, lab.Options{
		ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}},
	})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	kubeconfig, err := clientcmd.LoadFromFile(l.Kubeconfig)
	require.NoError(t, err)
	for _, user := range kubeconfig.AuthInfos {
		user.Impersonate = "upgrader"
	}
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*kubeconfig, file))
	sre, upgrade := newOperator(t, l).with("KUBECONFIG="+file), []string{"--to", "1.33.9", "--use-kubeconfig", "--parallel=2", "--yes"}

	sre.run(3, upgrade...).says(`User "upgrader" cannot list`)
	grant(t, l, "upgrader", documented(t, "yaml", 0))
	grant(t, l, "upgrader", documented(t, "yaml", 1))
	sre.run(0, upgrade...)

	requireUpgraded(t, l, "1.33.9")
}

// relay passes requests on to one of the lab's servers, and keeps the name that describe gives each.
func relay(t *testing.T, to string, transport http.RoundTripper, describe func(*http.Request) string) (address string, seen func() []string) {
	t.Helper()
	target, err := url.Parse(to)
	require.NoError(t, err)
	var mu sync.Mutex
	names := map[string]bool{}
	server := httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		mu.Lock()
		defer mu.Unlock()
		names[describe(r.Out)] = true
	}})
	t.Cleanup(server.Close)
	return server.URL, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(maps.Keys(names))
	}
}

var signedFor = regexp.MustCompile(`/([^/]+)/aws4_request`)

// iamAction names a request as a policy would.
func iamAction(r *http.Request) string {
	service := signedFor.FindStringSubmatch(r.Header.Get("Authorization"))[1]
	if service == "s3" {
		return map[bool]string{true: "s3:GetObject", false: "s3:" + r.Method}[r.Method == http.MethodGet || r.Method == http.MethodHead]
	}
	if _, action, named := strings.Cut(r.Header.Get("X-Amz-Target"), "."); named {
		return service + ":" + action
	}
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	form, _ := url.ParseQuery(string(body))
	return service + ":" + form.Get("Action")
}

// asDocumentedReader returns an operator with the ClusterRole of docs/permissions.md, which the API server enforces.
// moto enforces nothing, so the function that comes with it compares each call to AWS with that page's policy.
func asDocumentedReader(t *testing.T, o *operator) (*operator, func()) {
	t.Helper()
	grant(t, o.lab, "reader", documented(t, "yaml", 0))

	config := rest.CopyConfig(o.lab.RESTConfig)
	config.Impersonate.UserName = "reader"
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	api, methods := relay(t, config.Host, transport, func(r *http.Request) string { return r.Method })
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"clusters: [{name: lab, cluster: {server: %q}}]\ncontexts: [{name: %s, context: {cluster: lab}}]\n", api, lab.ClusterName), 0o600))

	const endpoint = "AWS_ENDPOINT_URL="
	moto := o.env[slices.IndexFunc(o.env, func(variable string) bool { return strings.HasPrefix(variable, endpoint) })]
	aws, actions := relay(t, strings.TrimPrefix(moto, endpoint), &http.Transport{}, iamAction)

	return o.with("KUBECONFIG="+kubeconfig, endpoint+aws), func() {
		require.Equal(t, []string{http.MethodGet}, methods())
		var policy struct{ Statement []struct{ Action []string } }
		require.NoError(t, json.Unmarshal(documented(t, "json", 0), &policy))
		called := actions()
		t.Log(called)
		require.Contains(t, called, "iam:GetRolePolicy")
		for _, statement := range policy.Statement {
			for _, pattern := range statement.Action {
				require.Regexp(t, `^\w+:(Describe|Get|List)`, pattern)
				called = slices.DeleteFunc(called, func(action string) bool {
					allowed, _ := path.Match(pattern, action)
					return allowed
				})
			}
		}
		require.Empty(t, called, "calls that the documented policy does not allow")
	}
}

func putObject(t *testing.T, l *lab.Lab, key, body string) {
	t.Helper()
	_, err := l.AWS.S3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(lab.Bucket), Key: &key, Body: strings.NewReader(body)})
	require.NoError(t, err)
}
