package child

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// The pause lets the watchdogs end the programs that still write there.
const janitorScript = `trap '' HUP INT TERM; read -r dismissed || { sleep 1; rm -rf -- "$@"; }`

// RemoveIfKilled has the paths removed if this process ends, however it does, before it has called dismiss.
func RemoveIfKilled(paths ...string) (dismiss func(), err error) {
	janitor := exec.Command("/bin/sh", append([]string{"-c", janitorScript, "kops-safe-upgrade-janitor"}, paths...)...)
	janitor.Env = []string{"PATH=" + os.Getenv("PATH")}
	janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := janitor.StdinPipe()
	if err == nil {
		err = janitor.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the process that removes temporary files: %w", err)
	}
	return func() {
		// If it is gone already, there is nothing to dismiss.
		_, _ = fmt.Fprintln(input)
		_ = janitor.Wait()
	}, nil
}
