package tfrunner

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// scripted is a terraform whose apply runs a script, and whose other commands succeed and are listed in the file "calls".
func scripted(t *testing.T, apply string) (*Runner, string) {
	t.Helper()
	dir := t.TempDir()
	script := `#!/bin/sh
echo "$1" >>calls
case $1 in
version) echo '{"terraform_version":"1.9.0"}' ;;
show) echo '{"format_version":"1.2"}' ;;
apply) ` + apply + ` ;;
esac
`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "terraform"), []byte(script), 0o700))
	runner, err := New(Config{Layout: Layout{Dir: dir, Out: dir}, Binary: filepath.Join(dir, "terraform"), Scratch: t.TempDir(), Log: zap.NewNop()})
	require.NoError(t, err)
	return runner, dir
}

func TestOnlyTroubleOnTheWayToAWSIsRetried(t *testing.T) {
	for apply, transient := range map[string]bool{
		"kill -s KILL $$": true,
		"echo 'operation error EC2: DescribeVpcs, request send failed' >&2; exit 1":    true,
		"echo 'api error ExpiredToken' >&2; exit 1":                                    true,
		"echo 'api error AccessDenied: no; and StatusCode: 503 elsewhere' >&2; exit 1": false,
		"echo 'local-exec provisioner error: connection refused' >&2; exit 1":          false,
	} {
		runner, _ := scripted(t, apply)
		err := runner.Apply(t.Context(), &Plan{file: "plan"})
		require.Error(t, err)
		require.Equal(t, transient, fault.IsTransient(err), "%v", err)
	}
}

func TestOnlyOurOwnErroredStateIsPushed(t *testing.T) {
	runner, dir := scripted(t, "touch errored.tfstate; exit 1")
	require.Error(t, runner.Apply(t.Context(), &Plan{file: "plan"}))

	later, err := New(runner.config)
	require.NoError(t, err)
	_, err = later.Plan(t.Context(), true)
	require.Contains(t, fault.FixOf(err), "terraform state push")

	_, err = runner.Plan(t.Context(), true)
	require.NoError(t, err)
	require.NoFileExists(t, filepath.Join(dir, "errored.tfstate"))
	calls, err := os.ReadFile(filepath.Join(dir, "calls"))
	require.NoError(t, err)
	require.Contains(t, string(calls), "state\n")
}
