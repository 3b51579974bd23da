package child

import (
	"io"
	"os/exec"
	"syscall"
)

// group is a process group led by a watchdog: a shell that kills the whole group when our end of its pipe closes.
// The kernel closes that however we die, on Linux and macOS alike. Being in a group of its own also keeps a
// child from seeing the terminal's Ctrl-C, so that we choose when it stops.
type group struct {
	id       int
	watchdog *exec.Cmd
	pipe     io.Closer
}

func newGroup() (*group, error) {
	watchdog := exec.Command("/bin/sh", "-c", "read -r _; kill -s KILL 0")
	watchdog.Env = []string{}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	return &group{id: watchdog.Process.Pid, watchdog: watchdog, pipe: pipe}, nil
}

func (g *group) kill() error { return syscall.Kill(-g.id, syscall.SIGKILL) }

// end kills whatever the child left running.
func (g *group) end() {
	_ = g.pipe.Close()
	_ = g.watchdog.Wait() // It always ends by killing itself.
}
