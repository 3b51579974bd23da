package kopsclient

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// scripted is a kops that runs a script, in which "log" writes a line as kops does.
func scripted(t *testing.T, script string) (*Client, *observer.ObservedLogs) {
	t.Helper()
	dir := t.TempDir()
	const prelude = "#!/bin/sh\ncd \"${0%/*}\"\nlog() { echo \"W0101 10:00:00.000000       1 file.go:1] $1\" >&2; }\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kops"), []byte(prelude+script), 0o700))
	core, warnings := observer.New(zap.WarnLevel)
	return &Client{config: Config{Binary: filepath.Join(dir, "kops"), Scratch: dir, Log: zap.New(core)}}, warnings
}

var quietly = RollOptions{OnProgress: func(string) {}}

const deniedRound = `log 'Tasks: 90 done / 95 total; 1 can run'
log 'error running task "LaunchTemplate/a" (9m59s remaining to succeed): operation error EC2: CreateLaunchTemplateVersion, https response error StatusCode: 403, api error UnauthorizedOperation: User: me is not authorized'
log 'No progress made, sleeping before retrying 1 task(s)'
`

func TestDenialIsShownAtOnceAndEndsKopssRetries(t *testing.T) {
	kops, warnings := scripted(t, deniedRound+deniedRound+deniedRound+"sleep 600")
	err := kops.Update(t.Context(), model.Scope{})
	require.EqualError(t, err, "kops update: AWS denies access: EC2: CreateLaunchTemplateVersion: UnauthorizedOperation: User: me is not authorized")
	require.False(t, fault.IsTransient(err))
	require.Equal(t, 1, warnings.FilterMessage(err.Error()).Len())
}

func TestDenialThatPassesDoesNotStopKops(t *testing.T) {
	const waitingRound = "log 'Tasks: 91 done / 95 total; 1 can run'; log 'No progress made, sleeping before retrying 1 task(s)'\n"
	kops, _ := scripted(t, deniedRound+waitingRound+waitingRound+waitingRound)
	require.NoError(t, kops.Update(t.Context(), model.Scope{}))
}

func TestRollWhoseAdminCertificateHasExpiredIsRetried(t *testing.T) {
	kops, _ := scripted(t, `log 'Cluster did not validate, will retry in "30s": error listing nodes: Unauthorized.'
		echo 'Error: cluster did not validate within a duration of "15m0s"' >&2; exit 1`)
	require.True(t, fault.IsTransient(kops.Roll(t.Context(), "nodes", quietly)))
}

func TestValidationThatEndsInAnOutageIsRetried(t *testing.T) {
	for last, transient := range map[string]bool{
		"Cluster did not validate within deadline: error listing nodes: i/o timeout.": true,
		`Cluster did not pass validation within deadline: node "a" is not ready.`:     false,
	} {
		kops, _ := scripted(t, "log '"+last+"'; echo 'Error: cluster did not validate within a duration of 15m' >&2; exit 1")
		require.Equal(t, transient, fault.IsTransient(kops.Roll(t.Context(), "nodes", quietly)), last)
	}
}

func TestKopsThatWasKilledIsRetried(t *testing.T) {
	kops, _ := scripted(t, "kill -s KILL $$")
	require.True(t, fault.IsTransient(kops.Update(t.Context(), model.Scope{})))
}

func TestReadGetsASecondSession(t *testing.T) {
	kops, _ := scripted(t, `test -e tried && echo '{}' && exit; touch tried; echo 'Error: api error ExpiredToken' >&2; exit 1`)
	_, err := kops.Validate(t.Context())
	require.NoError(t, err)
}

func TestOnlyAFinishedDrainCountsAsOne(t *testing.T) {
	for script, want := range map[string]bool{
		`case "$*" in *--post-drain-delay=8760h*) log 'Waiting for 8760h0m0s for pods to stabilize after draining.'; sleep 600; esac`: true,
		`echo 'No rolling-update required.'`: false,
	} {
		kops, _ := scripted(t, script)
		drained, err := kops.DrainGroup(t.Context(), "control-plane", quietly)
		require.NoError(t, err)
		require.Equal(t, want, drained, script)
	}
}

func TestARollNamesWhatKopsDetaches(t *testing.T) {
	kops, _ := scripted(t, `log 'Detaching instance "i-0a", node "n", in group "web".'; log 'Detaching instance "i-0b", in group "web".'; log 'Stopping instance "i-0c"'`)
	var detached []string
	options := quietly
	options.OnDetach = func(id string) error {
		detached = append(detached, id)
		return nil
	}
	require.NoError(t, kops.Roll(t.Context(), "nodes", options))
	require.Equal(t, []string{"i-0a", "i-0b"}, detached)
}
