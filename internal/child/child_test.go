package child

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// family is a script whose background child holds a pipe open. The pipe ends only when that grandchild is dead.
func family(t *testing.T) (script string, awaitStart, awaitDeath func()) {
	t.Helper()
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	script = filepath.Join(dir, "it's a script")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\nsleep 3600 >"+pipe+" 2>&1 &\nwait\n"), 0o700))
	var reader *os.File
	return script, func() {
			var err error
			reader, err = os.Open(pipe)
			require.NoError(t, err)
		}, func() {
			_, err := io.ReadAll(reader)
			require.NoError(t, err)
			require.NoError(t, reader.Close())
		}
}

func TestCancellingKillsGrandchildren(t *testing.T) {
	script, awaitStart, awaitDeath := family(t)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		_, err := Run(ctx, Command{Path: script})
		result <- err
	}()
	awaitStart()
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	awaitDeath()
}

func TestWatchedProgramHasAGroupOfItsOwnAndTakesItsChildrenWithIt(t *testing.T) {
	for system, startsAGroup := range map[string]bool{"as on Linux": true, "as on macOS": false} {
		t.Run(system, func(t *testing.T) {
			script, awaitStart, awaitDeath := family(t)
			watched, err := Watched(script, t.TempDir(), false)
			require.NoError(t, err)
			cmd := exec.Command(watched, "-chdir=a b")
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: startsAGroup}
			require.NoError(t, cmd.Start())
			awaitStart()
			group, err := syscall.Getpgid(cmd.Process.Pid)
			require.NoError(t, errors.Join(err, cmd.Process.Kill()))
			require.Equal(t, cmd.Process.Pid, group)
			require.Error(t, cmd.Wait())
			awaitDeath()
		})
	}
}

func TestOutputIsKeptApartAndBounded(t *testing.T) {
	var lines []string
	stdout, err := Run(t.Context(), Command{
		Path: "/bin/sh", Args: []string{"-c", `echo "$1"; printf 'one\n%s\nlast' "$2" >&2; exit 3`, "sh", "$(text)", strings.Repeat("x", 2*maxLine)},
		OnStderr: func(line string) { lines = append(lines, line) },
	})
	require.EqualError(t, err, "exit status 3")
	require.Equal(t, "$(text)\n", string(stdout))
	require.Equal(t, []string{"one", strings.Repeat("x", maxLine), "last"}, lines)
}

func TestChildrenDieWhenTheHeartbeatStops(t *testing.T) {
	script, awaitStart, awaitDeath := family(t)
	watchdog, err := watchdogCommand(time.Second)
	require.NoError(t, err)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	heartbeat, err := watchdog.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, watchdog.Start())
	stopBeating := make(chan struct{})
	go func() {
		for ticks := time.Tick(10 * time.Millisecond); ; <-ticks {
			select {
			case <-stopBeating:
				return
			default:
				_, _ = heartbeat.Write([]byte{0})
			}
		}
	}()
	child := exec.Command(script)
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watchdog.Process.Pid}
	require.NoError(t, child.Start())
	awaitStart()

	close(stopBeating)
	require.True(t, WasKilled(child.Wait()))
	require.True(t, WasKilled(watchdog.Wait()))
	awaitDeath()
}

func TestAWatchdogThatStartsAsAnOrphanEndsItsGroup(t *testing.T) {
	watchdog, err := watchdogCommand(0)
	require.NoError(t, err)
	// Our own parent stands for one that has gone.
	watchdog.Args[2], watchdog.SysProcAttr = strconv.Itoa(os.Getppid()), &syscall.SysProcAttr{Setpgid: true}
	_, err = watchdog.StdinPipe()
	require.NoError(t, err)

	require.True(t, WasKilled(watchdog.Run()))
}
