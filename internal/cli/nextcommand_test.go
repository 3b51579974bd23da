package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// nextAfter returns the flags that the next command has beyond those of every resume, for a run that has only taken its snapshot.
func nextAfter(t *testing.T, args ...string) string {
	t.Helper()
	return nextFor(t, upgrade.Status{Cluster: "c.example.com", Mode: state.Direct, Steps: []state.Step{
		{ID: "snapshot", Hop: "1.31.9", State: state.StepDone}, {ID: "roll-nodes", Hop: "1.31.9", State: state.StepPending},
	}}, args...)
}

func nextFor(t *testing.T, status upgrade.Status, args ...string) (next string) {
	t.Helper()
	app := &cli.App{Flags: flagsFor(cmdResume), DisableSliceFlagSeparator: true, Action: func(flags *cli.Context) error {
		r := &reader{flags: flags}
		r.config, r.err = applyConfig(flags)
		next = (&invocation{arguments: sortArguments(args), flags: flags, config: r.config, settings: r.settings()}).nextCommand(status)
		return r.err
	}}
	require.NoError(t, app.Run(append([]string{program}, args...)))
	return strings.TrimPrefix(next, program+" resume --yes --name c.example.com --state s3://store")
}

func TestNextCommandPassesAGateOnlyOnceItIsReached(t *testing.T) {
	isolate(t)
	require.Empty(t, nextAfter(t, "--stop-after=snapshot"))
	require.Equal(t, " --stop-after roll-nodes", nextAfter(t, "--stop-after=roll-nodes"))

	path := configFile(t, "stop-after: snapshot\n")
	require.Equal(t, " --config "+path+" --stop-after=", nextAfter(t, "--config", path))
	require.Equal(t, " --config "+path+" --stop-after=", nextAfter(t, "--config", path, "--stop-after="))

	t.Setenv("KOPS_SAFE_UPGRADE_STOP_AFTER", "snapshot@1.31.9")
	require.Equal(t, " --stop-after=", nextAfter(t))
	_, read := optionsFrom(t, state.Options{}, "--config", path, "--stop-after=")
	require.Empty(t, read.request.StopAfter)
}

func TestNextCommandKeepsWhatBeatTheFileOrAVariable(t *testing.T) {
	isolate(t)
	path := configFile(t, "parallel: 25%\nsoak: 5m\nprune: true\nvia: 1.30.1\naccept-changes: false\nhook: after-nodes=true\n")
	t.Setenv("KOPS_SAFE_UPGRADE_DRAIN_TIMEOUT", "1m")
	t.Setenv("KOPS_SAFE_UPGRADE_NODE_INTERVAL", "1m")
	require.Equal(t, " --config "+path, nextAfter(t, "--config", path, "--validation-timeout=1h"))
	require.Equal(t, " --config "+path+" --via=1.30.13 --parallel=0 --prune=false --drain-timeout=1h", nextAfter(t, "--config", path,
		"--parallel=0", "--prune=false", "--drain-timeout=1h", "--via=1.30.13", "--accept-changes", "--hook=after-nodes=secret"))
}

func TestNextCommandAsksForTheKopsThatTheRunWasGiven(t *testing.T) {
	isolate(t)
	options, _ := optionsFrom(t, upgrade.DefaultOptions(), "--kops", "/opt/kops-1.32")
	require.True(t, options.KopsIsNamed)

	status := upgrade.Status{Cluster: "c.example.com", Mode: state.Direct, NamedKops: "1.32.0"}
	require.Equal(t, " --kops PATH_OF_KOPS_1.32.0", nextFor(t, status))
	require.Equal(t, " --kops ./kops", nextFor(t, status, "--kops", "./kops"))
}
