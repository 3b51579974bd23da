package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// startReaper starts the leader of the process group that every child joins. It
// kills the group when its input closes, which also happens if we are killed.
// Unlike a parent-death signal, this reaches grandchildren, such as terraform's
// providers, and works on macOS.
func (l *Lab) startReaper() error {
	reaper := exec.Command("/bin/sh", "-c", "read line; kill -s KILL 0")
	reaper.Env = []string{}
	reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := reaper.StdinPipe()
	if err != nil {
		return err
	}
	if err := reaper.Start(); err != nil {
		return err
	}
	l.processGroup = reaper.Process.Pid
	l.onClose(func() {
		_ = input.Close()
		_ = reaper.Wait() // it kills itself too
	})
	return nil
}

// Command prepares a program to run in env, usually Env with additions. A bare
// name is looked up in env's PATH. The program cannot outlive the lab.
func (l *Lab) Command(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, lookPath(env, program), args...)
	cmd.Env = env
	cmd.Dir = l.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: l.processGroup}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

func lookPath(env []string, program string) string {
	if strings.Contains(program, "/") {
		return program
	}
	var path string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return found
		}
	}
	return "./" + program // fails to start, and is never looked up in our own PATH
}

// Run runs a Command to its end and returns its standard output. Both streams
// go to <program>.log, and an error quotes the last of them.
func (l *Lab) Run(ctx context.Context, env []string, program string, args ...string) (string, error) {
	name := filepath.Base(program)
	log, err := l.openLog(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = log.Close() }()
	line := name + " " + strings.Join(args, " ")
	_, _ = fmt.Fprintf(log, "\n%s $ %s\n", time.Now().Format(time.TimeOnly), line)

	var stdout, stderr bytes.Buffer
	cmd := l.Command(ctx, env, program, args...)
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, log), io.MultiWriter(&stderr, log)
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s\n%s", line, err, tail(stdout.String()), tail(stderr.String()))
	}
	return stdout.String(), nil
}

// Kops runs the real kops in Env.
func (l *Lab) Kops(ctx context.Context, args ...string) (string, error) {
	return l.Run(ctx, l.Env(), "kops", args...)
}

// Terraform runs the real terraform in Env, on TerraformDir.
func (l *Lab) Terraform(ctx context.Context, args ...string) (string, error) {
	if l.TerraformDir == "" {
		return "", errors.New("this lab was not started with Options.Terraform")
	}
	env := append(l.Env(), "TF_CLI_ARGS=-no-color", "TF_INPUT=0")
	return l.Run(ctx, env, "terraform", append([]string{"-chdir=" + l.TerraformDir}, args...)...)
}

// startServer runs a program until ctx ends, and fails the lab if it ends
// sooner. The channel closes when the process is gone.
func (l *Lab) startServer(ctx context.Context, name string, env []string, program string, args ...string) (<-chan struct{}, error) {
	log, err := l.openLog(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := l.Command(ctx, env, program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	gone := make(chan struct{})
	l.background.Go(func() {
		defer close(gone)
		_ = cmd.Wait() // How it ended is in ProcessState.
		if ctx.Err() == nil {
			output, _ := os.ReadFile(log.Name())
			l.fail(fmt.Errorf("%s stopped by itself (%s):\n%s", name, cmd.ProcessState, tail(string(output))))
		}
	})
	return gone, nil
}

func (l *Lab) openLog(name string) (*os.File, error) {
	return os.OpenFile(l.path("logs", name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func tail(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}
