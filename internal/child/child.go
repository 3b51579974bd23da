// Package child runs other programs so that none outlives us.
package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

const (
	maxStdout = 64 << 20
	maxLine   = 16 << 10
)

// Command is a program to run. Its arguments never pass through a shell.
type Command struct {
	Path string
	Args []string
	Env  []string
	// ReadOnly lets it run on while we are suspended. Any other command is then killed, since we no longer renew the lease.
	ReadOnly bool
	// OnStderr receives each line that the program writes to standard error.
	OnStderr func(line string)
}

// Run runs the command and returns its standard output, which is valid even if it failed.
// When ctx ends, the program and all that it started are killed.
func Run(ctx context.Context, command Command) ([]byte, error) {
	group, err := newGroup(silenceFor(command.ReadOnly))
	if err != nil {
		return nil, fmt.Errorf("starting a watchdog for %s: %w", command.Path, err)
	}
	defer group.end()

	stdout, stderr := &limitedBuffer{}, &LineWriter{OnLine: command.OnStderr}
	cmd := exec.CommandContext(ctx, command.Path, command.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = command.Env, stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group.id}
	cmd.Cancel = group.kill
	cmd.WaitDelay = 2 * time.Second
	err = cmd.Run()
	stderr.Flush()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if stdout.overflowed {
		return nil, errTooMuchOutput
	}
	return stdout.buffer.Bytes(), err
}

// WasKilled reports whether a program ended by SIGKILL, as it does when its watchdog misses our heartbeat.
func WasKilled(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

var errTooMuchOutput = errors.New("it printed more than 64 MiB")

type limitedBuffer struct {
	buffer     bytes.Buffer
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > maxStdout {
		b.overflowed = true
		return 0, errTooMuchOutput
	}
	return b.buffer.Write(p)
}

// LineWriter hands on what is written to it a line at a time, and cuts very long lines short.
type LineWriter struct {
	OnLine func(line string)
	line   []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		w.line = append(w.line, text[:min(len(text), maxLine-len(w.line))]...)
		if ended {
			w.Flush()
		}
	}
	return len(p), nil
}

// Flush hands on a last line that has no newline.
func (w *LineWriter) Flush() {
	if len(w.line) > 0 && w.OnLine != nil {
		w.OnLine(string(w.line))
	}
	w.line = w.line[:0]
}
