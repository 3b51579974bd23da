package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

const (
	clusterManifest = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata:\n  name: c\n"
	groupManifest   = "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: web\n  labels:\n    kops.k8s.io/cluster: c\n"
)

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	clean := clusterManifest + "---\n" + groupManifest
	asUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + clean, "UTF-16": asUTF16, "no last newline": strings.TrimSpace(clean),
		"markers and comments": "# prod\n---\n" + clusterManifest + "--- # workers\n\n---\n" + groupManifest + "---\n",
		"with a key":           clean + "---\nkind: SSHCredential\nmetadata: {labels: {kops.k8s.io/cluster: c}}\n",
	} {
		manifests, skipped, err := readManifests([]string{"-"}, strings.NewReader(text), "c")

		require.NoError(t, err, name)
		require.Len(t, manifests, 2, name)
		require.Equal(t, name == "with a key", len(skipped) == 1, name)
		for i, want := range []string{clusterManifest, groupManifest} {
			require.YAMLEq(t, want, string(manifests[i].raw), name)
		}
	}
}

func TestBadManifestsAreNamed(t *testing.T) {
	for text, says := range map[string]string{
		"":                                      "it is empty",
		"# nothing\n":                           "it is empty",
		"kind: [":                               "document 1",
		"kind: Deployment":                      `the kind "Deployment"`,
		"kind: InstanceGroup":                   "does not say which cluster",
		groupManifest + "---\n" + groupManifest: "both the InstanceGroup web",
		strings.Replace(clusterManifest, "name: c", "name: staging", 1):                                 `- belongs to the cluster "staging", not to c`,
		clusterManifest + "---\n" + strings.Replace(groupManifest, "cluster: c", "cluster: staging", 1): `- (document 2) belongs to the cluster "staging"`,
	} {
		_, _, err := readManifests([]string{"-"}, strings.NewReader(text), "c")

		require.ErrorContains(t, err, says)
		require.Equal(t, fault.Usage, fault.KindOf(err))
		require.NotEmpty(t, fault.FixOf(err))
	}
}

func TestAliasesCannotBlowUpAManifest(t *testing.T) {
	repeated := func(times int) string {
		return groupManifest + "spec: {a: &a " + strings.Repeat("x", 1<<20) + ", b: [" + strings.Repeat("*a, ", times) + "]}\n"
	}
	nested := "a0: &a0 [x]\n"
	for i := range 40 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, text := range map[string]string{
		"a long text": repeated(20), "over several documents": repeated(9) + "---\n" + repeated(9), "nested": nested, "in itself": "a: &a [*a]",
	} {
		_, _, err := readManifests([]string{"-"}, strings.NewReader(text), "c")
		require.ErrorContains(t, err, "with its aliases written out", name)
		require.Equal(t, fault.Usage, fault.KindOf(err))
	}
	_, _, err := readManifests([]string{"-"}, strings.NewReader(repeated(2)), "c")
	require.NoError(t, err)
}
