package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// A janitor is this very program, started under another name. It removes files if its input ends with nothing said.
const janitorName = "kops-safe-upgrade-janitor"

// RemoveIfKilled has the paths removed if this process ends, however it does, before it has called dismiss.
func RemoveIfKilled(paths ...string) (dismiss func(), err error) {
	self, errSelf := os.Executable()
	janitor := &exec.Cmd{Path: self, Args: append([]string{janitorName}, paths...), Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	input, errInput := janitor.StdinPipe()
	if err := errors.Join(errSelf, errInput, janitor.Start()); err != nil {
		return nil, fmt.Errorf("starting the process that removes temporary files: %w", err)
	}
	return func() {
		// If it is gone already, there is nothing to dismiss.
		_, _ = fmt.Fprintln(input)
		_ = janitor.Wait()
	}, nil
}

// removeUnlessDismissed never returns.
func removeUnlessDismissed(paths []string) {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		// This lets the watchdogs end the programs that still write there.
		time.Sleep(time.Second)
		for _, path := range paths {
			_ = os.RemoveAll(path) // Nobody is left to tell.
		}
	}
	os.Exit(0)
}
