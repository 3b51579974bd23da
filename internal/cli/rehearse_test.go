package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRehearseRefusesBadInputBeforeItReadsAnything(t *testing.T) {
	isolate(t)
	file := filepath.Join(t.TempDir(), "kube-apiserver")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for args, says := range map[string]string{
		"rehearse": "no version is named",
		"rehearse --to 1.33.9 --binaries /no/such":  "--binaries: open /no/such: no such file",
		"rehearse --to 1.33.9 --binaries " + file:   "not a directory",
		"rehearse --to 1.33.9 --spec manifests.yml": "only plan takes --spec",
	} {
		code, stdout, stderr := run(nil, strings.Fields(args)...)
		require.Equal(t, 2, code, args)
		require.Empty(t, stdout, args)
		require.Regexp(t, `^Error: [^\n]+\. [^\n]+\n$`, stderr, args)
		require.Contains(t, stderr, says, args)
	}
	for _, dir := range []string{"TMPDIR", "HOME"} {
		left, err := os.ReadDir(os.Getenv(dir))
		require.NoError(t, err)
		require.Empty(t, left)
	}
}
