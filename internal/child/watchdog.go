package child

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// A watchdog is this very program, started under another name in a child's process group. It kills that group when its
// input ends, which the kernel sees to however we die; when our heartbeat on that input stops, as it does when we are
// suspended and can no longer renew the lease; or when its own parent has gone.
const watchdogName = "kops-safe-upgrade-watchdog"

const (
	heartbeatEvery = time.Second
	// maxSilence is no more than the lease allows a child to outlive it.
	maxSilence = 15 * time.Second
)

// init takes over before main, so that any program which links this package can serve as its watchdog, janitor and launcher.
func init() {
	if os.Args[0] == watchdogName && len(os.Args) == 3 {
		silence, _ := time.ParseDuration(os.Args[1])
		parent, _ := strconv.Atoi(os.Args[2])
		watch(os.Stdin, silence, parent)
	}
	if os.Args[0] == janitorName {
		removeUnlessDismissed(os.Args[1:])
	}
	if isLauncher(os.Args[0]) {
		launch()
	}
}

// silenceFor is zero, for no limit, if the child changes nothing: Ctrl-Z should not break a plan.
func silenceFor(readOnly bool) time.Duration {
	if readOnly {
		return 0
	}
	return maxSilence
}

// watchdogCommand tells it who its parent is, since that may have died before it can look.
func watchdogCommand(silence time.Duration) (*exec.Cmd, error) {
	self, err := os.Executable()
	return &exec.Cmd{Path: self, Args: []string{watchdogName, silence.String(), strconv.Itoa(os.Getpid())}, Env: []string{}}, err
}

// watch never returns.
func watch(heartbeat io.Reader, silence time.Duration, parent int) {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	beats := make(chan error)
	go func() {
		for buffer := make([]byte, 64); ; {
			_, err := heartbeat.Read(buffer)
			beats <- err
		}
	}()
	lastBeat := time.Now()
	var err error
	for ticks := time.Tick(heartbeatEvery / 4); err == nil && os.Getppid() == parent && (silence == 0 || time.Since(lastBeat) < silence); {
		select {
		case err = <-beats:
			lastBeat = time.Now()
		case <-ticks:
		}
	}
	_ = syscall.Kill(0, syscall.SIGKILL)
	os.Exit(1)
}

// beat feeds a watchdog until the connection to it ends.
func beat(watchdog io.WriteCloser) {
	defer func() { _ = watchdog.Close() }()
	for {
		if _, err := watchdog.Write([]byte{0}); err != nil {
			return
		}
		time.Sleep(heartbeatEvery)
	}
}

// group is a process group that a watchdog leads. Being in one keeps a child from seeing the terminal's Ctrl-C,
// so that we choose when it stops.
type group struct {
	id       int
	watchdog *exec.Cmd
}

func newGroup(silence time.Duration) (*group, error) {
	watchdog, err := watchdogCommand(silence)
	if err != nil {
		return nil, err
	}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	go beat(pipe)
	return &group{id: watchdog.Process.Pid, watchdog: watchdog}, nil
}

func (g *group) kill() error { return syscall.Kill(-g.id, syscall.SIGKILL) }

// end kills whatever the child left running.
func (g *group) end() {
	_ = g.kill()
	_ = g.watchdog.Wait() // It never ends in any other way.
}
