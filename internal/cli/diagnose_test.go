package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDiagnoseRefusesBadFiles(t *testing.T) {
	dir := t.TempDir()
	broken := filepath.Join(dir, "kubeconfig")
	require.NoError(t, os.WriteFile(broken, []byte("users: token-of-mine\n"), 0o600))
	for says, args := range map[string][]string{
		"does not exist":            {"diagnose", "--kubeconfig", filepath.Join(dir, "absent")},
		"not a regular file of":     {"diagnose", "--kubeconfig", dir},
		"is not a kubeconfig":       {"diagnose", "--kubeconfig", broken},
		"--bundle would replace":    {"diagnose", "--kubeconfig", broken, "--bundle", broken},
		"--bundle: ":                {"diagnose", "--kubeconfig", broken, "--bundle", filepath.Join(dir, "absent", "bundle.json")},
		"only diagnose takes --kub": {"status", "--kubeconfig", broken},
	} {
		var stdout, stderr strings.Builder
		require.Equal(t, 2, Run(args, nil, Streams{Out: &stdout, Err: &stderr}), args)
		require.Contains(t, stderr.String(), says)
		require.NotContains(t, stdout.String()+stderr.String(), "token-of-mine")
	}
}
