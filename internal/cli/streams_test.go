package cli

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) {
	return 0, &os.PathError{Op: "write", Path: "/dev/stdout", Err: w.err}
}

func TestFailedWriteFailsAndClosedPipeIsQuiet(t *testing.T) {
	isolate(t)
	runInto := func(out io.Writer, args string) (int, string) {
		var stderr bytes.Buffer
		code := Run(strings.Fields(args), nil, Streams{Out: out, Err: &stderr})
		return code, stderr.String()
	}
	for _, args := range []string{"completion bash", "--help", "--version"} {
		code, stderr := runInto(failingWriter{syscall.ENOSPC}, args)
		require.Equal(t, 1, code, args)
		require.Contains(t, stderr, "could not be written to standard output: write /dev/stdout: no space left on device", args)

		code, stderr = runInto(failingWriter{syscall.EPIPE}, args)
		require.Zero(t, code, args)
		require.Empty(t, stderr, args)
	}
	code, _ := runInto(failingWriter{syscall.ENOSPC}, "plan --to x --output json")
	require.Equal(t, 2, code, "a command's own failure keeps its exit code")
}

func TestFullTemporaryDirectoryGetsOneError(t *testing.T) {
	// In a process of its own, a limit on the size of files makes writes fail as a full disk does.
	if os.Getenv("DISK_IS_FULL") == "" {
		child := exec.CommandContext(t.Context(), "/bin/sh", "-c", `ulimit -f 0; DISK_IS_FULL=1 exec "$0" -test.run="$1"`, os.Args[0], t.Name())
		said, err := child.CombinedOutput()
		require.NoError(t, err, string(said))
		return
	}
	isolate(t)
	code, _, planned := run(nil, "plan", "--to", "1.33.9")
	_, _, paused := run(nil, "pause")

	require.Equal(t, 2, code)
	require.Regexp(t, `^Error: temporary files cannot be written: [^\n]+set TMPDIR to another directory.\n$`, planned)
	require.Contains(t, paused, "no usable AWS credentials", "pause needs no room")
}

func TestTypedFlagThatIsNotUsedGetsAWarning(t *testing.T) {
	isolate(t)
	t.Setenv("KOPS_SAFE_UPGRADE_SOAK", "1m")
	t.Setenv("KOPS_SAFE_UPGRADE_PARALLEL", "1")
	_, _, stderr := run(nil, "-y", "status", "--parallel=2", "--kops", "kops", "--config", configFile(t, "prune: true"))
	require.Contains(t, stderr, "--yes is ignored: status does not use it.")
	require.Contains(t, stderr, "--parallel is ignored: status does not use it.")
	require.Equal(t, 2, strings.Count(stderr, "is ignored"), "variables and the file serve other commands too")

	_, _, stderr = run(nil, "--to", "1.33.9", "--format", "markdown")
	require.Contains(t, stderr, "--format is ignored: an upgrade does not use it.")

	_, _, stderr = run(nil, "rehearse", "--to", "1.33.9", "--hook", "before-drain=true")
	require.Contains(t, stderr, "--hook is ignored: rehearse does not use it.")
}

func TestHelpShowsNoValueOfAVariable(t *testing.T) {
	isolate(t)
	for _, name := range []string{"notify", "prometheus", "gate", "hook", "terraform-backend-config"} {
		t.Setenv(specOf(name).variable(), "https://planted-secret")
	}
	for _, args := range [][]string{{"--help"}, {"resume", "--help"}} {
		_, help, _ := run(nil, args...)
		require.Contains(t, help, "--notify")
		require.NotContains(t, help, "planted-secret")
	}
}
