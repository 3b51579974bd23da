//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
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
	// A dry run stores nothing, and the API server renews a lease of its own every few seconds.
	return slices.DeleteFunc(countedWrite.FindAllString(string(metrics), -1), func(line string) bool {
		return strings.Contains(line, `dry_run="All"`) || strings.Contains(line, `resource="leases"`) && strings.Contains(line, `verb="PUT"`)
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

	control := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "control-"}}
	_, err := l.Kubernetes.CoreV1().ConfigMaps("default").Create(t.Context(), control, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NotEqual(t, before, kubernetesWrites(t, l))
}

func permissionsPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/permissions.md")
	require.NoError(t, err)
	return string(page)
}

// blocksOf returns a page's blocks in one language.
func blocksOf(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// policyOf fills in the lab's buckets, as a reader of the page would.
func policyOf(t *testing.T, blocks ...string) lab.Policy {
	t.Helper()
	var documents []string
	for _, block := range blocks {
		for _, bucket := range []string{lab.Bucket, lab.DiscoveryBucket} {
			documents = append(documents, strings.NewReplacer("BUCKET", bucket, "TERRAFORM_STATE", "terraform-state").Replace(block))
		}
	}
	policy, err := lab.ParsePolicy(documents...)
	require.NoError(t, err)
	return policy
}

// These are called only on clusters, or by changes, that no scenario has.
func TestDocumentedPolicyCoversWhatNoScenarioCalls(t *testing.T) {
	policy := policyOf(t, blocksOf(permissionsPage(t), "json")...)
	for action, resource := range map[string]string{
		"s3:ListBucketVersions": "arn:aws:s3:::" + lab.Bucket, "s3:DeleteObjectVersion": "arn:aws:s3:::" + lab.Bucket + "/addons/a.yaml",
		"s3:GetObject": "arn:aws-us-gov:s3:::" + lab.Bucket + "/config", "dynamodb:PutItem": "arn:aws-cn:dynamodb:cn-north-1:1:table/TERRAFORM_LOCKS",
		"ec2:RevokeSecurityGroupEgress": "*", "autoscaling:DetachLoadBalancers": "*", "ec2:GetInstanceTypesFromInstanceRequirements": "*",
	} {
		require.True(t, policy.Allows(action, resource), action)
	}
	require.False(t, policy.Allows("s3:GetObject", "arn:aws:s3:::another/config"))
}

// grant binds the nth role of the page to a user.
func grant(t *testing.T, l *lab.Lab, user string, n int) {
	t.Helper()
	manifest := blocksOf(permissionsPage(t), "yaml")[n]
	var role metav1.PartialObjectMetadata
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &role))
	apply(t, l, manifest)
	kind := strings.ToLower(role.Kind)
	kubectl(t, l, "create", kind+"binding", role.Name, "--"+kind+"="+role.Name, "--user="+user, "--namespace="+cmp.Or(role.Namespace, "default"))
}

func TestUpgradeUnderTheDocumentedRoles(t *testing.T) {
	t.Parallel()
	slow(t)
	l := startLab(t, lab.Options{
		ControlPlaneNodes: 3, OutsideVPC: true, ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}},
	})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	kubeconfig, err := clientcmd.LoadFromFile(l.Kubeconfig)
	require.NoError(t, err)
	for _, user := range kubeconfig.AuthInfos {
		user.Impersonate = "upgrader"
	}
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*kubeconfig, file))
	sre, upgrade := newOperator(t, l).with("KUBECONFIG="+file), []string{"--to", "1.33.9", "--use-kubeconfig", "--yes"}

	sre.run(3, upgrade...).says(`User "upgrader" cannot list`)
	grant(t, l, "upgrader", 0)
	grant(t, l, "upgrader", 2)
	sre.run(3, upgrade...).says("Allow pods/portforward in kube-system")
	grant(t, l, "upgrader", 1)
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

// asDocumentedReader returns an operator with the ClusterRole of docs/permissions.md, which the API server enforces.
// The function that comes with it requires that every request was a GET.
func asDocumentedReader(t *testing.T, o *operator) (*operator, func()) {
	t.Helper()
	grant(t, o.lab, "reader", 0)

	config := rest.CopyConfig(o.lab.RESTConfig)
	config.Impersonate.UserName = "reader"
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	api, methods := relay(t, config.Host, transport, func(r *http.Request) string {
		if r.URL.Query().Get("dryRun") == metav1.DryRunAll {
			return http.MethodGet
		}
		return r.Method
	})
	return o.with("KUBECONFIG=" + kubeconfigFor(t, api)), func() { require.Equal(t, []string{http.MethodGet}, methods()) }
}

// kubeconfigFor writes one whose context has the lab's name, and leads to a server with no credentials.
func kubeconfigFor(t *testing.T, server string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil,
		"clusters: [{name: lab, cluster: {server: %q}}]\ncontexts: [{name: %s, context: {cluster: lab}}]\n", server, lab.ClusterName), 0o600))
	return file
}

func putObject(t *testing.T, l *lab.Lab, key, body string) {
	t.Helper()
	_, err := l.AWS.S3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(lab.Bucket), Key: &key, Body: strings.NewReader(body)})
	require.NoError(t, err)
}
