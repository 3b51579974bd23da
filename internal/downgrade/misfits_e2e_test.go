//go:build e2e

package downgrade_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/downgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

func withServer(t *testing.T, minor int, use func(*rest.Config)) {
	version := model.Version{Major: 1, Minor: minor}
	dirs, err := lab.Binaries(version.String())
	require.NoError(t, err)
	source, err := programs.InDirectories(t.Context(), dirs)
	require.NoError(t, err)
	const config = "APIServerConfig: {KubeAPIServer: {allowPrivileged: true, serviceClusterIPRange: 100.64.0.0/13}}"
	server := downgrade.Server{Source: source, Dir: t.TempDir(), Boot: model.Boot{Version: version, Config: []byte(config)}, Log: zap.NewNop()}
	require.NoError(t, server.With(t.Context(), func(_ context.Context, config *rest.Config) error {
		use(config)
		return nil
	}))
}

func create(t *testing.T, config *rest.Config, documents [][]byte) {
	groups, err := restmapper.GetAPIGroupResources(discovery.NewDiscoveryClientForConfigOrDie(config))
	require.NoError(t, err)
	mapper, client := restmapper.NewDiscoveryRESTMapper(groups), dynamic.NewForConfigOrDie(config)
	for _, document := range documents {
		var object unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal(document, &object))
		mapping, err := mapper.RESTMapping(object.GroupVersionKind().GroupKind(), object.GroupVersionKind().Version)
		require.NoError(t, err)
		_, err = client.Resource(mapping.Resource).Namespace(object.GetNamespace()).Create(t.Context(), &object, metav1.CreateOptions{FieldValidation: "Strict"})
		require.NoError(t, err, "%s", document)
	}
}

func documentsIn(t *testing.T, name string) [][]byte {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return bytes.Split(content, []byte("\n---\n"))
}

var expectation = regexp.MustCompile(`(?m)^# From 1\.(\d+): (.*)$`)

// Each server of these pairs has the ordinary objects, and those that only it accepts. The one before must name just the latter.
func TestEachPairNamesItsMisfitsAndNoOther(t *testing.T) {
	for minor := 30; minor <= 34; minor++ {
		t.Run(fmt.Sprint("from 1.", minor), func(t *testing.T) {
			t.Parallel()
			documents, want := documentsIn(t, "ordinary.yaml"), []string{}
			for _, document := range documentsIn(t, "newer.yaml") {
				if match := expectation.FindSubmatch(document); string(match[1]) == strconv.Itoa(minor) {
					documents, want = append(documents, document), append(want, string(match[2]))
				}
			}
			require.NotEmpty(t, want)
			withServer(t, minor, func(cluster *rest.Config) {
				create(t, cluster, documents)
				withServer(t, minor-1, func(older *rest.Config) {
					misfits, err := downgrade.Misfits(t.Context(), refusingSecrets(t, cluster), older)
					require.NoError(t, err)
					got := []string{}
					for _, misfit := range misfits {
						got = append(got, misfit.String())
					}
					slices.Sort(got)
					slices.Sort(want)
					require.Equal(t, want, got)
				})
			})
		})
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func refusingSecrets(t *testing.T, config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet || strings.Contains(r.URL.Path, "/secrets") {
				t.Errorf("the cluster was asked %s %s", r.Method, r.URL.Path)
			}
			return next.RoundTrip(r)
		})
	})
	return config
}
